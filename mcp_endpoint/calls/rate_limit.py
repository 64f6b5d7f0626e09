"""The pipeline's rate-limit step."""

from gateways.core.errors import ToolFailure
from mcp_endpoint.request import Request
from upstreams.models import Upstream


async def enforce_limits(request: Request, upstream: Upstream | None = None) -> None:
    """Count one call. Built-in tools that reach no Upstream count for the caller alone."""
    caller, gateway = request.caller, request.snapshot.gateway
    upstream_limit = upstream.calls_per_minute if upstream else None
    key_limit = caller.key.calls_per_minute if caller.key else None
    if not (key_limit or gateway.caller_calls_per_minute or upstream_limit):
        return
    from gateways.rate_limits import Limit, rate_limiter

    wanted = [
        ("This key", caller.id, key_limit),
        ("Each caller", f"{gateway.id}/{caller.id}", gateway.caller_calls_per_minute),
        ("This Upstream", upstream.id if upstream else "", upstream_limit),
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
