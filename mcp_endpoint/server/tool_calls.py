"""Answers `tools/call`: finds the tool, runs it, and adds the gateway's metadata to the result."""

from msgspec import Raw

from gateways.core.errors import ToolFailure, printable
from gateways.core.json_text import NULL, member
from mcp_endpoint.calls import pipeline
from mcp_endpoint.calls.builtins import run_builtin
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.catalog.builtin_tools import Builtin
from mcp_endpoint.catalog.toolset import Tool, Toolset
from mcp_endpoint.request import Request
from mcp_endpoint.wire.older_versions import for_legacy_client
from mcp_endpoint.wire.requests import header_mismatch, invalid_params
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
    with Invocation(request) as call:
        tool, arguments = resolve(call, request.snapshot.toolset or await request.snapshot.tools())
        try:
            if isinstance(tool, Tool):
                call.set_tool(tool, arguments)
                result = await pipeline.run(call)
            else:
                result = await run_builtin(call, tool, arguments)
        except ToolFailure as failure:
            result = failure_result(failure)
            call.record_failure(failure)
        return with_metadata(call, result)


def resolve(call: Invocation, toolset: Toolset) -> tuple[Tool | Builtin, Raw]:
    request = call.request
    name = member(request.params, "name", str)
    arguments = request.params.get("arguments", NULL)
    if arguments == NULL:
        arguments = NO_ARGUMENTS
    if name is None or memoryview(arguments)[0] != ord("{"):
        raise invalid_params("Give a tool's name and an arguments object.")
    call.entry.request_bytes = len(arguments)
    tool = toolset.listed.get(name)
    call.entry.tool = name if tool else printable(name, 64)
    if tool is None:
        raise invalid_params(f"Unknown tool: {call.entry.tool}", "unknown_tool")
    if isinstance(tool, Tool) and tool.header_marks and request.modern:
        headers = {key.decode(): value.decode("latin-1") for key, value in request.headers.items()}
        if mismatch := tool.header_marks.mismatch(arguments, headers):
            raise header_mismatch(mismatch)
    return tool, arguments


def with_metadata(call: Invocation, result: ToolResult) -> Result:
    request = call.request
    meta = result.meta | {INVOCATION_KEY: call.meta}
    if result.is_error and FAILURE_KEY not in meta:
        meta[FAILURE_KEY] = TOOLS_OWN_ERROR
        call.entry.outcome = "tool_error"
    call.entry.response_bytes = result.size
    members: Result = {**result.members, "_meta": meta}
    if not request.modern:
        for_legacy_client(members, request.protocol_version, wraps_output=call.wraps_output)
    return members
