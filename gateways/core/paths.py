"""The URL paths of the control plane and the MCP endpoint."""

import re

CONTROL_PLANE = "/iris/v1/context-gateway"
DATA_PLANE = "/iris/data/v1/context-gateway"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
GATEWAY_ID = "gw_[0-9a-f]{32}"
MCP_PATH = re.compile(rf"{DATA_PLANE}/gateways/([^/]+)/mcp/?")


def mcp_path(gateway_id: str) -> str:
    return f"{DATA_PLANE}/gateways/{gateway_id}/mcp"
