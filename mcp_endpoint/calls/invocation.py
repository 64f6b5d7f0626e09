import asyncio
import time
from typing import Any

from gateways.core.errors import ToolFailure, printable
from mcp_endpoint.calllog.writer import CallLogEntry, call_log
from mcp_endpoint.calls.tracing import start_trace
from mcp_endpoint.request import Request
from mcp_endpoint.wire.responses import SCHEMA_VERSION, RpcFailure, new_trace_id
from upstreams.protocol.versions import INVALID_PARAMS
from upstreams.relay import Privacy


class Invocation:
    """One call on its way, and what its metadata and its log entry will say."""

    __slots__ = ("entry", "meta", "privacy", "request", "trace", "wraps_output")

    def __init__(self, request: Request) -> None:
        self.trace = trace = start_trace(request)
        trace_id = trace.id if trace else new_trace_id()
        if trace:
            request.meta.update(trace.upstream_meta())
        self.request = request
        gateway_id, caller = request.snapshot.gateway.id, request.caller
        self.entry = CallLogEntry(time.time(), trace_id, gateway_id, caller.credential_id)
        self.meta: dict[str, Any] = {"schemaVersion": SCHEMA_VERSION, "traceId": trace_id}
        # Whether a legacy client expects the structured result as {"result": ...}.
        self.wraps_output = False
        self.privacy: Privacy | None = None  # while the result may yet be shared

    def refusal(self, reason: str, message: str) -> RpcFailure:
        return RpcFailure.of_gateway(INVALID_PARAMS, reason, message, self.entry.trace_id)

    def note(self, error: BaseException) -> None:
        """Say in the log entry why the call failed. The first cause stands."""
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

    def log(self) -> None:
        self.entry.duration_us = int((time.monotonic() - self.request.arrived) * 1e6)
        call_log.add(self.entry)
        if self.trace:
            self.trace.finish(self.entry)


def loggable(failure: ToolFailure) -> str:
    """The log holds no arguments, and both an Upstream's and a schema's complaints quote them."""
    if (code := failure.details.get("upstreamCode")) is not None:
        return f"The Upstream answered with error {code}."
    return printable(f"{failure.message} {failure.cause}".strip()) if failure.stage else ""
