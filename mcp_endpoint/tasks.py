from gateways.core.periodic_tasks import every
from mcp_endpoint.calllog import retention

every(10)(retention.prune_calls)
every(600)(retention.prune_totals)
