"""Put this folder on a server's PYTHONPATH, and its limits on unread responses are soon reached."""

from gateways.core import response_budget

response_budget.STALL_SECONDS = 3
response_budget.CONGESTED_BYTES = 30 * 2**20
response_budget.CONGESTED_STALL_SECONDS = 0.5
