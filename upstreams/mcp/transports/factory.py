from upstreams.mcp.transports.base import Transport
from upstreams.mcp.transports.old_sse import OldSse
from upstreams.mcp.transports.stdio.transport import Stdio
from upstreams.mcp.transports.streamable_http import StreamableHttp
from upstreams.models import Upstream


def transport_for(upstream: Upstream, account: str) -> Transport:
    name = upstream.settings["transport"]
    if name == "stdio":
        return Stdio(upstream)
    return (OldSse if name == "sse" else StreamableHttp)(upstream, account)
