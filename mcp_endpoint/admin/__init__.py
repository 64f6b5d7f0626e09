from mcp_endpoint.admin import (
    calls,  # noqa: F401
    connect,  # noqa: F401
    dashboard,  # noqa: F401
    people,  # noqa: F401
    playground,  # noqa: F401
    tool_rules,  # noqa: F401
)
