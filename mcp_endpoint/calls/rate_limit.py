"""The rate-limit stage."""

from gateways.core.errors import ToolFailure
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.relay.forwarding import resumes_parked_call
from mcp_endpoint.request import Request
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult


def is_rate_limited(call: Invocation) -> bool:
    return bool(call.outgoing.upstream.calls_per_minute) or has_caller_limit(call.request)


async def rate_limit(call: Invocation, proceed: Proceed) -> ToolResult:
    # A parked call was counted when it began.
    if not resumes_parked_call(call.request, call.outgoing):
        await enforce_limits(call.request, call.outgoing.upstream)
    return await proceed(call)


def has_caller_limit(request: Request) -> bool:
    key = request.caller.key
    return bool((key and key.calls_per_minute) or request.snapshot.gateway.caller_calls_per_minute)


async def enforce_limits(request: Request, upstream: Upstream | None = None) -> None:
    """Count one call. Built-in tools that reach no Upstream count for the caller alone."""
    if not (upstream or has_caller_limit(request)):
        return
    # Imported on first use, so that a worker without limits never loads the library.
    from gateways.rate_limits import Limit, rate_limiter

    caller, gateway = request.caller, request.snapshot.gateway
    wanted = [
        ("This key", caller.id, caller.key and caller.key.calls_per_minute),
        ("Each caller", f"{gateway.id}/{caller.id}", gateway.caller_calls_per_minute),
        ("This Upstream", upstream.id if upstream else "", upstream and upstream.calls_per_minute),
    ]
    limits = [Limit(subject, key, calls) for subject, key, calls in wanted if calls]
    if refusal := await rate_limiter().admit(limits):
        limit, wait_ms = refusal.limit, refusal.retry_after_ms
        raise ToolFailure(
            "rate_limited",
            f"{limit.subject} is limited to {limit.per_minute} calls a minute. "
            f"Try again in {-(-wait_ms // 1000)} s.",
            retryAfterMs=wait_ms,
        )
