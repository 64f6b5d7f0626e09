"""The stages between a resolved call and its Upstream.

Tool calls, direct or through a built-in tool, prompts, resource reads and completions all enter
at `run`. A stage is `async def stage(call, proceed)`. It may refuse the call, answer it by itself,
or await `proceed(call)` and change the result.
"""

from collections.abc import Awaitable, Callable

from mcp_endpoint.calls.cache import is_cached, use_cache
from mcp_endpoint.calls.capture import capture, may_be_captured
from mcp_endpoint.calls.dispatch import dispatch
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.calls.rate_limit import is_rate_limited, rate_limit
from mcp_endpoint.calls.redact import is_redacted, redact
from mcp_endpoint.calls.resource_links import may_have_ambiguous_links, rewrite_links
from upstreams.protocol.results import ToolResult

Stage = Callable[[Invocation, Proceed], Awaitable[ToolResult]]

# Each stage, and when it applies. A call goes down this list to `dispatch`, and its result comes
# back up: so a result is redacted before it is cached, and cached before it becomes a handle.
STAGES: list[tuple[Stage, Callable[[Invocation], bool]]] = [
    (rate_limit, is_rate_limited),
    (capture, may_be_captured),
    (use_cache, is_cached),
    (redact, is_redacted),
    (rewrite_links, may_have_ambiguous_links),
]


def run(call: Invocation) -> Awaitable[ToolResult]:
    """Run a call whose target is set through the stages that apply to it. Raises ToolFailure."""
    chains, agent_key = call.request.snapshot.stage_chains, call.request.caller.key
    # Besides the snapshot, this is all that a condition in STAGES may depend on. A stage checks
    # anything else, such as the caller or the arguments, by itself.
    case = (
        call.tool.name if call.tool else call.entry.upstream_id,
        call.method,
        call.as_handle,
        bool(agent_key and agent_key.calls_per_minute),
    )
    if case not in chains:
        chains[case] = compose([stage for stage, applies in STAGES if applies(call)])
    chain: Proceed = chains[case]
    return chain(call)


def compose(stages: list[Stage]) -> Proceed:
    if not stages:
        return dispatch
    first, rest = stages[0], compose(stages[1:])
    return lambda call: first(call, rest)
