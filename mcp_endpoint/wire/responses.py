"""Encodes JSON-RPC results and errors."""

import random
import time
from typing import Any

import msgspec

from gateways.core.errors import ToolFailure
from gateways.core.json_text import raw
from upstreams.protocol.results import TRUE, ToolResult, text_content
from upstreams.protocol.versions import GATEWAY_PREFIX, IMPLEMENTATION, SERVER_INFO

SCHEMA_VERSION = 1
TOOL_KEY = f"{GATEWAY_PREFIX}tool"
INVOCATION_KEY = f"{GATEWAY_PREFIX}invocation"
HANDLE_KEY = f"{GATEWAY_PREFIX}handle"
FAILURE_KEY = f"{GATEWAY_PREFIX}failure"
# A change shows on the next request, and what a caller sees depends on their grants.
UNCACHEABLE = {"ttlMs": 0, "cacheScope": "private"}

RequestId = int | str
Result = dict[str, Any]

encode = msgspec.json.Encoder().encode
_IMPLEMENTATION = raw(IMPLEMENTATION)


def new_trace_id() -> str:
    """Starts with the time, so that the call log's index is append-only."""
    return f"{time.time_ns() >> 20 << 84 | random.getrandbits(84):032x}"


class RpcFailure(Exception):
    """A JSON-RPC error. `status` is the HTTP status when it is the whole reply."""

    def __init__(self, code: int, message: str, *, status: int = 200, **data: Any) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.data = data

    @classmethod
    def of_gateway(cls, code: int, reason: str, message: str) -> "RpcFailure":
        trace_id = new_trace_id()
        return cls(code, message, schemaVersion=SCHEMA_VERSION, reason=reason, traceId=trace_id)

    def encoded(self, request_id: RequestId | None) -> bytes:
        error = {"code": self.code, "message": str(self)}
        if self.data:
            error["data"] = self.data
        return encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def encoded_result(request_id: RequestId | None, result: Result, *, modern: bool) -> bytes:
    if modern:
        result.setdefault("resultType", "complete")
        result.setdefault("_meta", {})[SERVER_INFO] = _IMPLEMENTATION
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def failure_entry(failure: ToolFailure) -> dict[str, Any]:
    return {
        "schemaVersion": SCHEMA_VERSION,
        "reason": failure.reason,
        "completion": failure.completion,
        **({"stage": failure.stage} if failure.stage else {}),
        **failure.details,
    }


def failure_result(failure: ToolFailure) -> ToolResult:
    members = {"content": text_content(f"{failure.reason}: {failure.message}"), "isError": TRUE}
    return ToolResult(members, {FAILURE_KEY: failure_entry(failure)})
