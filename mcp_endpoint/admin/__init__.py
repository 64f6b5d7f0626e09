from mcp_endpoint.admin import calls, connect, dashboard, people, playground, rules  # noqa: F401
