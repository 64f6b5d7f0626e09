"""The redaction stage: blanks the policy's paths before a result is cached, held or returned."""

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
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.catalog.toolset import Tool
from upstreams.models import Upstream
from upstreams.protocol.results import TRUE, ToolResult
from upstreams.redaction.paths import compile_paths
from upstreams.redaction.results import NotRedactable, redact_bodies
from upstreams.redaction_matches import record_matches

# Bytes times paths. More than this would hold up the event loop.
MAX_INLINE_WORK = 32 * 1024
QUESTION_MEMBERS = ("resultType", "inputRequests", "requestState")
# Of the result of a prompt, a resource or a completion.
CONTENT_MEMBERS = (*QUESTION_MEMBERS, "description", "messages", "contents", "completion")

Members = dict[str, Raw]


def is_redacted(call: Invocation) -> bool:
    return bool(paths_for(call))


def paths_for(call: Invocation) -> Sequence[str]:
    """A tool has its own. Prompts and resources may hold any tool's data, so they get all."""
    return call.tool.policy.redact if call.tool else call.outgoing.upstream.redaction_paths


async def redact(call: Invocation, proceed: Proceed) -> ToolResult:
    tool, paths, requester = call.tool, paths_for(call), call.request.requester
    call.redact_question = partial(redact_members, paths, requester)
    try:
        result = await proceed(call)
    except ToolFailure as failure:
        if (code := failure.details.get("upstreamCode")) is not None:  # its text may quote data
            failure.message = f"The Upstream answered with error {code}; its text is withheld."
        raise
    if tool and result.is_final:
        return await redact_tool_result(call, tool, result)
    # An Upstream may add any member to a result, and paths look into none of those.
    names = QUESTION_MEMBERS if tool else CONTENT_MEMBERS
    known = {name: result.members[name] for name in names if name in result.members}
    return ToolResult(await redact_members(paths, requester, known))


async def redact_tool_result(call: Invocation, tool: Tool, result: ToolResult) -> ToolResult:
    paths, requester = paths_for(call), call.request.requester
    bodies = (bytes(result.members.get(name, b"")) for name in ("content", "structuredContent"))
    if not (answer := await run_job("result", paths, requester, *bodies)):
        raise withheld("The tool reported an error" if result.is_error else "The tool ran")
    content, structured, matched = answer
    record_matches(tool.upstream, tool.definition.name, msgspec.json.decode(matched))
    members = {"content": Raw(content)} | ({"isError": TRUE} if result.is_error else {})
    if structured:
        members["structuredContent"] = Raw(structured)
    result = replace(result, members=members, meta={})
    if fetch_all_pages := result.continuation:
        result.continuation = partial(redact, call, lambda _: fetch_all_pages())
    return result


async def redact_members(paths: Sequence[str], requester: Requester, members: Members) -> Members:
    """For a prompt, a resource or a question. Raises ToolFailure."""
    if not (answer := await run_job("content", paths, requester, bytes(raw(members)))):
        raise withheld("The Upstream answered")
    return msgspec.json.decode(answer[0], type=Members)


def is_redacted_name(upstream: Upstream, name: str | None) -> bool:
    """Whether a path ends with this argument name, so that its completions are secret."""
    if not (name and upstream.redaction_paths):
        return False
    paths = compile_paths(upstream.redaction_paths)
    return name.lower() in paths.last_names(paths.root)


async def run_job(
    kind: Literal["result", "content"], paths: Sequence[str], requester: Requester, *bodies: bytes
) -> list[bytes] | None:
    """Redact inline, or in a worker process if large. None if the paths cannot be applied."""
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
