from msgspec import Struct


class CallLogEntry(Struct, gc=False):
    """A LoggedCall row, filled in as the call goes."""

    at: float
    trace_id: str
    gateway_id: str
    key_id: str
    upstream_id: str = ""
    tool: str = ""
    outcome: str = "ok"
    error: str = ""
    cache: str = ""
    duration_us: int = 0
    upstream_us: int | None = None
    request_bytes: int = 0
    response_bytes: int = 0
    saved_bytes: int = 0
