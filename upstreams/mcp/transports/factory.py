from collections.abc import Callable

from upstreams.mcp.transports.base import Transport
from upstreams.mcp.transports.old_sse import OldSse
from upstreams.mcp.transports.stdio.transport import Stdio
from upstreams.mcp.transports.streamable_http import StreamableHttp
from upstreams.models import Upstream

TRANSPORTS: dict[str, Callable[[Upstream, str], Transport]] = {
    "streamable-http": StreamableHttp,
    "sse": OldSse,
    "stdio": lambda upstream, account: Stdio(upstream),
}


def transport_for(upstream: Upstream, account: str) -> Transport:
    return TRANSPORTS[upstream.settings["transport"]](upstream, account)
