"""Turns a request's exception into a ToolFailure, which says whether the call may have run."""

from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from gateways.core.errors import MAY_HAVE_RUN, Completion, Stage, ToolFailure
from gateways.core.outbound.http import ResponseTooLarge, connection_cause
from upstreams.mcp.transports.base import MAX_RESPONSE_BYTES, HttpError, Overloaded, StreamEnded
from upstreams.protocol.messages import InvalidMessage, RpcError


@dataclass
class ErrorResponse(Exception):
    error: RpcError


REQUEST_ERRORS = (
    aiohttp.ClientError,
    OSError,
    HttpError,
    ErrorResponse,
    InvalidMessage,
    ResponseTooLarge,
    StreamEnded,
    Overloaded,
)
NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)
REFUSALS = {
    401: ("upstream_rejected_credentials", "The Upstream rejected the gateway's credential."),
    403: ("upstream_permission_denied", "The Upstream does not let the gateway do this."),
}


def failure_for(fault: Exception, *, sent: bool, quote: Callable[[str], str]) -> ToolFailure:
    completion: Completion = "unknown" if sent else "not_dispatched"
    stage: Stage = "call" if sent else "initialize"
    cause, details = "", {}
    if isinstance(fault, HttpError) and fault.status in REFUSALS:
        reason, message = REFUSALS[fault.status]
        completion = completion if fault.is_answer else "not_dispatched"
        cause = f"It answered HTTP {fault.status}."
    elif error := rpc_error(fault):
        reason, details = "upstream_error", {"upstreamCode": error.code}
        message = f"The Upstream answered with error {error.code}: {quote(error.message)}"
    elif isinstance(fault, HttpError):
        reason = "upstream_unavailable" if fault.status in (502, 503, 504) else "upstream_error"
        message = f"The Upstream answered HTTP {fault.status}."
        cause = http_advice(fault.status)
    elif isinstance(fault, InvalidMessage | ResponseTooLarge):
        reason = "unsupported_upstream_result" if sent else "upstream_error"
        stage = "result" if sent else stage
        problem = quote(str(fault)) or f"It is over {MAX_RESPONSE_BYTES >> 20} MiB."
        message = f"The Upstream's reply cannot be relayed. {problem}"
    elif isinstance(fault, Overloaded):
        return too_busy(str(fault))
    elif sent:
        reason, message = "connection_lost", "The connection to the Upstream was lost."
    else:
        reason, message = "upstream_unavailable", "The Upstream cannot be reached."
        stage = "connect" if isinstance(fault, NEVER_CONNECTED) else stage
        cause = quote(connection_cause(fault))
    if completion == "unknown" and reason != "upstream_error":
        message += MAY_HAVE_RUN
    return ToolFailure(reason, message, completion=completion, stage=stage, cause=cause, **details)


def too_busy(cause: str) -> ToolFailure:
    message = "The Upstream has too many calls waiting. Retry shortly."
    return ToolFailure("upstream_unavailable", message, stage="connect", cause=cause)


def rpc_error(fault: Exception) -> RpcError | None:
    if isinstance(fault, HttpError):
        return fault.message.error if fault.message else None
    return fault.error if isinstance(fault, ErrorResponse) else None


def http_advice(status: int) -> str:
    if 300 <= status < 400:
        return "Redirects are not followed: use the final URL, and check for a trailing slash."
    return "Check the endpoint's path, which is often /mcp." if status in (404, 405) else ""
