"""One call's state, which the pipeline's stages share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Self

from msgspec import Raw

from gateways.core.errors import ToolFailure, printable
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.calllog.writer import call_log
from mcp_endpoint.calls.tracing import start_trace
from mcp_endpoint.catalog.toolset import Tool
from mcp_endpoint.relay.forwarding import new_upstream_call
from mcp_endpoint.relay.legacy_questions import RedactQuestion
from mcp_endpoint.request import Request
from mcp_endpoint.wire.responses import SCHEMA_VERSION, RpcFailure, new_trace_id
from upstreams.kinds import Call
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult
from upstreams.relay import ResultSharing


class Invocation:
    """A call, with its result's metadata and its log entry. Leaving the `with` block logs it."""

    outgoing: Call  # what the Upstream is to be sent, once the target is set
    tool: Tool | None = None  # None for a prompt, a resource or a completion
    is_direct = True  # False if a built-in tool such as `run_tool` makes the call
    as_handle = False
    # Whether a legacy client expects the structured result as {"result": ...}.
    wraps_output = False
    # Set by the stages, for what the Upstream asks the client during the call.
    sharing: ResultSharing | None = None
    redact_question: RedactQuestion | None = None

    def __init__(self, request: Request, method: str = "tools/call") -> None:
        self.trace = trace = start_trace(request)
        trace_id = trace.id if trace else new_trace_id()
        if trace:
            request.meta.update(trace.upstream_meta())
        self.request, self.method = request, method
        gateway_id, caller = request.snapshot.gateway.id, request.caller
        self.entry = CallLogEntry(time.time(), trace_id, gateway_id, caller.credential_id)
        self.meta: dict[str, Any] = {"schemaVersion": SCHEMA_VERSION, "traceId": trace_id}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None:
            self.record_failure(error)
            if isinstance(error, RpcFailure) and "reason" in error.data:
                error.data["traceId"] = self.entry.trace_id
        self.entry.duration_us = int((time.monotonic() - self.request.arrived) * 1e6)
        call_log.add(self.entry)
        if self.trace:
            self.trace.finish(self.method, self.entry)

    def set_target(self, upstream: Upstream, name: str, arguments: Raw) -> None:
        """`name` is that of the tool or prompt, or the URI, as the Upstream knows it."""
        self.outgoing = new_upstream_call(self.request, upstream, self.method, name, arguments)
        self.entry.upstream_id = upstream.id

    def set_tool(self, tool: Tool, arguments: Raw) -> None:
        """Make an Upstream's tool the target."""
        self.set_target(tool.upstream, tool.definition.name, arguments)
        self.outgoing.header_marks = tool.header_marks
        self.tool, self.entry.tool, self.wraps_output = tool, tool.name, tool.wraps_output
        self.meta.update(tool.invocation_meta)

    def record_failure(self, error: BaseException) -> None:
        """Put the cause in the log entry, unless it has one already."""
        entry = self.entry
        if entry.outcome != "ok":
            return
        if isinstance(error, ToolFailure):
            entry.outcome, entry.error = error.reason, loggable(error)
        elif isinstance(error, RpcFailure):
            entry.outcome = error.data.get("reason", "invalid_request")
        else:
            cancelled = isinstance(error, asyncio.CancelledError)
            entry.outcome = "cancelled" if cancelled else "gateway_unavailable"


# The rest of the pipeline, as a stage sees it.
Proceed = Callable[[Invocation], Awaitable[ToolResult]]


def loggable(failure: ToolFailure) -> str:
    """The error text for the log. Upstream and validation errors may quote arguments."""
    if (code := failure.details.get("upstreamCode")) is not None:
        return f"The Upstream answered with error {code}."
    return printable(f"{failure.message} {failure.cause}".strip()) if failure.stage else ""
