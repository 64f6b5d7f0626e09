"""Runs the gateway's own tools. Those that name another tool send it through the pipeline."""

from msgspec import Raw

from gateways.core.errors import ToolFailure
from handles.arguments import parse
from handles.errors import HandleError
from handles.tools import HandleTool
from mcp_endpoint.calls import pipeline
from mcp_endpoint.calls.capture import owner_of, require_handle
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.calls.rate_limit import enforce_limits
from mcp_endpoint.calls.search_tools import search_tools
from mcp_endpoint.catalog.builtin_tools import Builtin, Run, RunAsHandle, RunNamedAsHandle, Search
from mcp_endpoint.catalog.toolset import Tool, Toolset
from upstreams.protocol.results import ToolResult


async def run_builtin(call: Invocation, builtin: Builtin, arguments: Raw) -> ToolResult:
    request = call.request
    try:
        parsed = parse(arguments, builtin.arguments)
        if isinstance(parsed, HandleTool | Search):
            await enforce_limits(request)
        if isinstance(parsed, HandleTool):
            result = ToolResult.of_json(await parsed.run(owner_of(request)))
            call.entry.saved_bytes = -result.size
            return result
    except HandleError as error:
        raise ToolFailure(error.code, str(error)) from error
    toolset = await request.snapshot.tools()
    if isinstance(parsed, Search):
        return await search_tools(call, toolset, parsed)
    assert isinstance(parsed, Run | RunNamedAsHandle)
    call.set_tool(find_tool(toolset, parsed), parsed.tool_args)
    call.is_direct = False
    if isinstance(parsed, RunAsHandle | RunNamedAsHandle):
        require_handle(call)
    return await pipeline.run(call)


def find_tool(toolset: Toolset, run: Run | RunNamedAsHandle) -> Tool:
    if isinstance(run, Run):
        tool = toolset.by_identity.get((run.tool.upstream_id, run.tool.original_name))
        advice = "Find it with search_tools, and copy upstreamId and originalName from its _meta."
    else:
        tool = toolset.by_name.get(run.name)
        advice = "Give the listed name of an Upstream's tool."
    if tool is None:
        raise ToolFailure("unknown_tool", f"There is no such tool. {advice}")
    return tool
