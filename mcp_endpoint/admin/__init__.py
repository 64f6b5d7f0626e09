from mcp_endpoint.admin import calls, connect, dashboard, people, playground  # noqa: F401
