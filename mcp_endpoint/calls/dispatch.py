"""The end of the pipeline: the call goes to its Upstream."""

import time

from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.relay.forwarding import forward
from upstreams.protocol.results import ToolResult


async def dispatch(call: Invocation) -> ToolResult:
    outgoing, started = call.outgoing, time.monotonic()
    try:
        return await forward(call.request, outgoing, call.sharing, call.redact_question)
    finally:
        if outgoing.sent:
            call.entry.upstream_us = elapsed = int((time.monotonic() - started) * 1e6)
            call.meta["upstreamDurationMs"] = elapsed // 1000
            if outgoing.opened_session:
                call.meta["newSession"] = True
