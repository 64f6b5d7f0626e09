"""The capture stage: stores a result and returns a handle with a preview in its place."""

from contextlib import suppress
from typing import Any

import msgspec
from django.conf import settings
from msgspec import Raw

from gateways.core.errors import Completion, ToolFailure
from gateways.core.json_text import raw
from handles.errors import HandleError
from handles.storage import Owner, ToolState, hold
from handles.stubs import Captured
from mcp_endpoint.calllog.metrics import COMPRESSION_CREATES
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.catalog.toolset import Tool
from mcp_endpoint.request import Request
from mcp_endpoint.wire.older_versions import text_part
from mcp_endpoint.wire.responses import HANDLE_KEY
from upstreams.protocol.results import ToolResult

INLINE_MAX_BYTES: int = settings.COMPRESSION_INLINE_MAX_BYTES
STORAGE_FULL = ("skipped_low_memory", "out_of_memory")


def owner_of(request: Request) -> Owner:
    gateway, toolset = request.snapshot.gateway, request.snapshot.toolset

    def current_state(source: dict[str, str]) -> ToolState | None:
        assert toolset, "a call begins by looking up its tool"
        tool = toolset.by_identity.get((source["upstreamId"], source["originalName"]))
        return state_of(tool) if tool else None

    return Owner(gateway.database_id, gateway.id, request.requester, current_state)


def state_of(tool: Tool) -> ToolState:
    return ToolState(tool.upstream.handle_epoch_of(tool.definition.name), tool.policy.redact)


def require_handle(call: Invocation) -> None:
    """Have the result captured whatever its size, or refuse the call before it runs."""
    if call.tool and call.tool.policy.forbids_capture:
        raise ToolFailure(
            "handle_not_created",
            "This tool's results are never held as handles. Run it the ordinary way.",
            handleOutcome="opted_out",
        )
    call.as_handle = True


def may_be_captured(call: Invocation) -> bool:
    return call.tool is not None and (call.tool.captured_when_large or call.as_handle)


async def capture(call: Invocation, proceed: Proceed) -> ToolResult:
    assert call.tool
    result = await proceed(call)
    if (call.as_handle or result.size > INLINE_MAX_BYTES) and result.can_be_held:
        as_stub = capture_requested if call.as_handle else capture_large
        return await as_stub(call, call.tool, result)
    return result


async def capture_large(call: Invocation, tool: Tool, result: ToolResult) -> ToolResult:
    """The stub, or the result itself if it is small or cannot be held."""
    whole, min_bytes = result, INLINE_MAX_BYTES + 1
    if result.continuation:
        # Only a page that is large by itself is continued.
        if len(result.members.get("structuredContent", b"")) < min_bytes:
            return result
        with suppress(ToolFailure):
            whole = await result.continuation()
    try:
        captured = await store(call, tool, whole, min_bytes)
    except HandleError:
        return result
    keep_structured = call.is_direct and not tool.schema_admits_stub
    return stub_result(call, result, captured, keep_structured=keep_structured)


async def capture_requested(call: Invocation, tool: Tool, result: ToolResult) -> ToolResult:
    """The stub, whatever the result's size."""
    whole = await result.continuation() if result.continuation else result
    try:
        captured = await store(call, tool, whole, min_bytes=0)
    except HandleError as error:
        raise capture_failure(error, ran=call.entry.cache != "hit") from error
    return stub_result(call, whole, captured, keep_structured=False)


def capture_failure(error: HandleError, *, ran: bool) -> ToolFailure:
    if error.code in STORAGE_FULL:
        reason, advice = "handle_storage_full", "Free room with release_results, or run"
    else:
        reason, advice = "handle_not_created", "Ask for less, or run"
    message = f"The result could not be held: {error}. {advice} the tool the ordinary way."
    if ran:
        message += " The tool did run, so running it again repeats any effect."
    completion: Completion = "dispatched" if ran else "not_dispatched"
    return ToolFailure(reason, message, completion=completion, handleOutcome=error.code)


async def store(call: Invocation, tool: Tool, result: ToolResult, min_bytes: int) -> Captured:
    gateway_id = call.entry.gateway_id
    try:
        captured = await hold(
            owner_of(call.request),
            result,
            source={"upstreamId": tool.upstream.pk, "originalName": tool.definition.name},
            state=state_of(tool),
            arguments=call.outgoing.arguments,
            ttl_seconds=tool.policy.handle_ttl_seconds or settings.COMPRESSION_TTL_SECONDS,
            min_bytes=min_bytes,
        )
    except HandleError as error:
        if error.code != "too_small":
            COMPRESSION_CREATES.labels(gateway_id, error.code).inc()
        raise
    COMPRESSION_CREATES.labels(gateway_id, "created").inc()
    return captured


def stub_result(
    call: Invocation, result: ToolResult, captured: Captured, *, keep_structured: bool
) -> ToolResult:
    description = captured.description
    following = {"handle": description["handle"], "offset": captured.next_offset}
    stub: dict[str, Any] = description | {
        "preview": captured.preview,
        "next": {"tool": "page_results", "arguments": following},
    }
    encoded = msgspec.json.encode(stub)
    members = result.members | {"content": raw([text_part(encoded.decode()), *captured.inline])}
    if not keep_structured:
        members["structuredContent"] = Raw(encoded)
        call.wraps_output = False
    stubbed = ToolResult(members, result.meta | {HANDLE_KEY: description})
    call.entry.saved_bytes = result.size - stubbed.size
    return stubbed
