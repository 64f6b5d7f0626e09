from upstreams.admin import (
    lists,  # noqa: F401
    reviews,  # noqa: F401
    settings,  # noqa: F401
    tools,  # noqa: F401
)
from upstreams.mcp import admin  # noqa: F401
