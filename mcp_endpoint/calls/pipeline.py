"""A tool call from top to bottom. The consumer has already authenticated the caller."""

import time
from functools import partial

from msgspec import Raw

from gateways.core.errors import ToolFailure, printable
from gateways.core.json_text import NULL, member
from handles.arguments import parse
from handles.errors import HandleError
from handles.tools import HandleTool
from mcp_endpoint.calls.cache import through_cache
from mcp_endpoint.calls.capture import (
    INLINE_MAX_BYTES,
    capture,
    capture_if_large,
    check_capture_allowed,
    owner_of,
)
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.calls.rate_limit import enforce_limits
from mcp_endpoint.calls.redact import redacted
from mcp_endpoint.calls.resource_links import expose_links
from mcp_endpoint.calls.search_tools import search_tools
from mcp_endpoint.catalog.builtin_tools import Builtin, Run, RunAsHandle, RunNamedAsHandle, Search
from mcp_endpoint.catalog.toolset import Tool, Toolset
from mcp_endpoint.relay.forwarding import forward, is_retry, new_upstream_call, resumes_parked_call
from mcp_endpoint.request import Request
from mcp_endpoint.wire.older_versions import for_legacy_client
from mcp_endpoint.wire.requests import header_mismatch
from mcp_endpoint.wire.responses import (
    FAILURE_KEY,
    INVOCATION_KEY,
    Result,
    failure_entry,
    failure_result,
)
from upstreams.protocol.results import ToolResult

NO_ARGUMENTS = Raw(b"{}")
TOOLS_OWN_ERROR = failure_entry(ToolFailure("upstream_error", "", completion="dispatched"))


async def call_tool(request: Request) -> Result:
    invocation = Invocation(request)
    try:
        try:
            tool, arguments = await resolve(invocation)
            if isinstance(tool, Tool):
                result = await run(invocation, tool, arguments, direct=True)
            else:
                result = await run_builtin(invocation, tool, arguments)
        except ToolFailure as failure:
            result = failure_result(failure)
            invocation.note(failure)
        return with_metadata(invocation, result)
    except BaseException as error:
        invocation.note(error)
        raise
    finally:
        invocation.log()


async def resolve(invocation: Invocation) -> tuple[Tool | Builtin, Raw]:
    request = invocation.request
    name = member(request.params, "name", str)
    arguments = request.params.get("arguments", NULL)
    if arguments == NULL:
        arguments = NO_ARGUMENTS
    if name is None or memoryview(arguments)[0] != ord("{"):
        raise invocation.refusal("invalid_request", "Give a tool's name and an arguments object.")
    invocation.entry.request_bytes = len(arguments)
    tool = (request.snapshot.toolset or await request.snapshot.tools()).listed.get(name)
    invocation.entry.tool = name if tool else printable(name, 64)
    if tool is None:
        raise invocation.refusal("unknown_tool", f"Unknown tool: {invocation.entry.tool}")
    if isinstance(tool, Tool) and tool.header_marks and request.modern:
        headers = {key.decode(): value.decode("latin-1") for key, value in request.headers.items()}
        if mismatch := tool.header_marks.mismatch(arguments, headers):
            raise header_mismatch(mismatch)
    return tool, arguments


async def run_builtin(invocation: Invocation, builtin: Builtin, arguments: Raw) -> ToolResult:
    request = invocation.request
    try:
        call = parse(arguments, builtin.arguments)
        if isinstance(call, HandleTool | Search):
            await enforce_limits(request)
        if isinstance(call, HandleTool):
            result = ToolResult.of_json(await call.run(owner_of(request)))
            invocation.entry.saved_bytes = -result.size
            return result
    except HandleError as error:
        raise ToolFailure(error.code, str(error)) from error
    toolset = await request.snapshot.tools()
    if isinstance(call, Search):
        return await search_tools(invocation, toolset, call)
    assert isinstance(call, Run | RunNamedAsHandle)
    tool = target_of(toolset, call)
    invocation.entry.tool = tool.name
    as_handle = isinstance(call, RunAsHandle | RunNamedAsHandle)
    return await run(invocation, tool, call.tool_args, as_handle=as_handle)


def target_of(toolset: Toolset, call: Run | RunNamedAsHandle) -> Tool:
    if isinstance(call, Run):
        tool = toolset.by_identity.get((call.tool.upstream_id, call.tool.original_name))
        advice = "Find it with search_tools, and copy upstreamId and originalName from its _meta."
    else:
        tool = toolset.by_name.get(call.name)
        advice = "Give the listed name of an Upstream's tool."
    if tool is None:
        raise ToolFailure("unknown_tool", f"There is no such tool. {advice}")
    return tool


async def run(
    invocation: Invocation,
    tool: Tool,
    arguments: Raw,
    *,
    direct: bool = False,
    as_handle: bool = False,
) -> ToolResult:
    """Everything that happens to a call of an Upstream's tool, direct or through a built-in one."""
    invocation.wraps_output = tool.wraps_output
    invocation.entry.upstream_id = tool.upstream.id
    invocation.meta.update(tool.invocation)
    if as_handle:
        check_capture_allowed(tool)
    request, upstream, retry = invocation.request, tool.upstream, is_retry(invocation.request)
    retried = (
        new_upstream_call(request, upstream, tool.definition.name, arguments) if retry else None
    )
    if not (retried and resumes_parked_call(request, retried)):
        await enforce_limits(request, upstream)

    fetch = partial(dispatch, invocation, tool, arguments)
    if tool.policy.redact:
        fetch = partial(redacted, tool, request.requester, fetch)
    if tool.policy.cache and not retry:
        result = await through_cache(invocation, tool, arguments, fetch)
    else:
        result = await fetch()

    if as_handle and result.can_be_held:
        return await capture(invocation, tool, arguments, result)
    if tool.captured_when_large and result.size > INLINE_MAX_BYTES and result.can_be_held:
        return await capture_if_large(invocation, tool, arguments, result, direct=direct)
    return result


async def dispatch(invocation: Invocation, tool: Tool, arguments: Raw) -> ToolResult:
    request, upstream = invocation.request, tool.upstream
    call = new_upstream_call(request, upstream, tool.definition.name, arguments)
    call.header_marks = tool.header_marks
    started = time.monotonic()
    try:
        result = await forward(request, call, invocation.privacy)
    finally:
        if call.sent:
            invocation.entry.upstream_us = elapsed = int((time.monotonic() - started) * 1e6)
            invocation.meta["upstreamDurationMs"] = elapsed // 1000
            if call.opened_session:
                invocation.meta["newSession"] = True
    if upstream.id in request.snapshot.resource_upstream_ids:
        await expose_links(request.snapshot, upstream, result)
    return result


def with_metadata(invocation: Invocation, result: ToolResult) -> Result:
    request = invocation.request
    meta = result.meta | {INVOCATION_KEY: invocation.meta}
    if result.is_error and FAILURE_KEY not in meta:
        meta[FAILURE_KEY] = TOOLS_OWN_ERROR
        invocation.entry.outcome = "tool_error"
    invocation.entry.response_bytes = result.size
    members: Result = {**result.members, "_meta": meta}
    if not request.modern:
        for_legacy_client(members, request.protocol_version, wraps_output=invocation.wraps_output)
    return members
