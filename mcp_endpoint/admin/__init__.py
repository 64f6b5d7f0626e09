"""The console pages about calls: the dashboard, the log, the playground and connecting."""

from mcp_endpoint.admin import calls, connect, dashboard, people, playground  # noqa: F401
