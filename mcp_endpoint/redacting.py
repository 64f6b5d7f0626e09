"""The pipeline's redaction step: before a result is cached, held or returned."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from msgspec import Raw

from gateways.errors import ToolFailure
from handles.channel import Job
from handles.errors import HandleError
from handles.holding import workers
from upstreams.results import TRUE, Fetch, ToolResult

# Bytes times paths. More than this would hold up the event loop.
MAX_INLINE_WORK = 32 * 1024
QUESTION_MEMBERS = ("resultType", "inputRequests", "requestState")


async def redacted(paths: Sequence[str], caller_id: str, fetch: Fetch) -> ToolResult:
    from upstreams.redaction import NotRedactable, redact

    try:
        result = await fetch()
    except ToolFailure as failure:
        if (code := failure.details.get("upstreamCode")) is not None:  # its text may quote data
            failure.message = f"The Upstream answered with error {code}; its text is withheld."
        raise
    if not result.is_final:
        return ToolResult(members_named(result, QUESTION_MEMBERS))
    content, structured = (
        result.members.get(name, b"") for name in ("content", "structuredContent")
    )
    try:
        if result.size * len(paths) <= MAX_INLINE_WORK:
            content, structured = redact(paths, bytes(content), bytes(structured))
        else:
            job = Job("redact", {"paths": paths})
            content, structured, _ = await workers.run(caller_id, job, content, structured)
    except (NotRedactable, HandleError, RecursionError, OSError):
        outcome = "reported an error" if result.is_error else "ran"
        raise ToolFailure(
            "unsupported_upstream_result",
            f"The tool {outcome}, but its result is withheld: redaction rules apply to it, and "
            "it is not all JSON or is too large for them.",
            completion="dispatched",
            stage="result",
        ) from None
    members = {"content": Raw(content)} | ({"isError": TRUE} if result.is_error else {})
    if structured:
        members["structuredContent"] = Raw(structured)
    following = result.continuation and partial(redacted, paths, caller_id, result.continuation)
    return replace(result, members=members, meta={}, continuation=following)


def members_named(result: ToolResult, names: Sequence[str]) -> dict[str, Raw]:
    """An Upstream may add any member to a result, and paths look into none of those."""
    return {name: result.members[name] for name in names if name in result.members}
