"""The pipeline's redaction step: before a result is cached, held or returned."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import msgspec
from msgspec import Raw

from gateways.core.errors import ToolFailure
from gateways.core.fairness import Requester
from gateways.core.json_text import raw
from handles.errors import HandleError
from handles.storage import workers
from handles.workers.channel import Job
from mcp_endpoint.catalog.toolset import Tool
from upstreams.kinds import Call
from upstreams.models import Upstream
from upstreams.protocol.results import TRUE, Fetch, ToolResult
from upstreams.redaction.paths import compile_paths
from upstreams.redaction.results import NotRedactable, redact_bodies
from upstreams.redaction_matches import record_matches

# Bytes times paths. More than this would hold up the event loop.
MAX_INLINE_WORK = 32 * 1024
QUESTION_MEMBERS = ("resultType", "inputRequests", "requestState")
# Of the result of a prompt, a resource or a completion.
CONTENT_MEMBERS = (*QUESTION_MEMBERS, "description", "messages", "contents", "completion")

Members = dict[str, Raw]


async def redacted(tool: Tool, requester: Requester, fetch: Fetch) -> ToolResult:
    paths, result = tool.policy.redact, await without_error_text(fetch)
    if not result.is_final:
        question = members_named(result, QUESTION_MEMBERS)
        return ToolResult(await redacted_content(paths, requester, question))
    bodies = (bytes(result.members.get(name, b"")) for name in ("content", "structuredContent"))
    if not (answer := await run_job("result", paths, requester, *bodies)):
        raise withheld("The tool reported an error" if result.is_error else "The tool ran")
    content, structured, matched = answer
    record_matches(tool.upstream, tool.definition.name, msgspec.json.decode(matched))
    members = {"content": Raw(content)} | ({"isError": TRUE} if result.is_error else {})
    if structured:
        members["structuredContent"] = Raw(structured)
    following = result.continuation and partial(redacted, tool, requester, result.continuation)
    return replace(result, members=members, meta={}, continuation=following)


async def redacted_offering(paths: Sequence[str], requester: Requester, fetch: Fetch) -> ToolResult:
    """A prompt or a resource may hold the same data as the results of its Upstream's tools."""
    members = members_named(await without_error_text(fetch), CONTENT_MEMBERS)
    return ToolResult(await redacted_content(paths, requester, members))


async def redacted_content(paths: Sequence[str], requester: Requester, members: Members) -> Members:
    """For a prompt, a resource or a question. Raises ToolFailure."""
    if not (answer := await run_job("content", paths, requester, bytes(raw(members)))):
        raise withheld("The Upstream answered")
    return msgspec.json.decode(answer[0], type=Members)


def paths_for(call: Call) -> Sequence[str]:
    """A tool has its own. Prompts and resources get those of all their Upstream's tools."""
    if call.method != "tools/call":
        return call.upstream.redaction_paths
    return call.upstream.policy_of(call.name).redact


def is_redacted_name(upstream: Upstream, name: str | None) -> bool:
    """Whether a path ends with it, so that the values which complete it are hidden ones."""
    if not (name and upstream.redaction_paths):
        return False
    paths = compile_paths(upstream.redaction_paths)
    return name.lower() in paths.last_names(paths.root)


async def without_error_text(fetch: Fetch) -> ToolResult:
    try:
        return await fetch()
    except ToolFailure as failure:
        if (code := failure.details.get("upstreamCode")) is not None:  # its text may quote data
            failure.message = f"The Upstream answered with error {code}; its text is withheld."
        raise


async def run_job(
    kind: Literal["result", "content"], paths: Sequence[str], requester: Requester, *bodies: bytes
) -> list[bytes] | None:
    """Here or in a worker process, by size. None if the paths cannot be applied."""
    try:
        if sum(map(len, bodies)) * len(paths) <= MAX_INLINE_WORK:
            return redact_bodies(kind, paths, *bodies)
        job = Job("redact", {"kind": kind, "paths": paths})
        return await workers.run(requester, job, *bodies)
    except (NotRedactable, HandleError, OSError):
        return None


def withheld(outcome: str) -> ToolFailure:
    return ToolFailure(
        "unsupported_upstream_result",
        f"{outcome}, but its result is withheld: redaction rules apply to it, and "
        "it is not all JSON or is too large for them.",
        completion="dispatched",
        stage="result",
    )


def members_named(result: ToolResult, names: Sequence[str]) -> Members:
    """An Upstream may add any member to a result, and paths look into none of those."""
    return {name: result.members[name] for name in names if name in result.members}
