"""Tells from an HTTP error whether the request was turned away unread, and may be sent again.

An error that only mentions a session proves nothing, since a tool that ran may have written it.
"""

import re

from upstreams.mcp.transports.base import (
    HttpError,
    RejectedUnread,
    SessionMaybeLost,
    UnconfirmedRejection,
)
from upstreams.protocol import versions

SERVER_ERROR = -32000
ANSWERS_ON_A_LIVE_SESSION = (
    versions.METHOD_NOT_FOUND,
    versions.INVALID_PARAMS,
    versions.RESOURCE_NOT_FOUND,
)

# What the official Python and TypeScript SDKs, and the servers built on their examples, send with
# HTTP 400 before they dispatch. By JSON-RPC code, where None is a body of plain text.
NO_SESSION = (
    "Server not initialized|Mcp-Session-Id header is required|Missing session ID"
    "|No valid session ID( provided)?|Unsupported protocol version.*"
)
TRANSPORT_REFUSALS: dict[int | None, str] = {
    None: f"Bad Request: ({NO_SESSION})|session_id is required|Invalid session ID"
    "|No transport found for sessionId",
    SERVER_ERROR: f"Bad Request: ({NO_SESSION})",
    versions.INVALID_REQUEST: f"(Bad Request: )?({NO_SESSION})",
    versions.UNSUPPORTED_VERSION: "Unsupported protocol version.*",
}
# How a server that has become modern refuses a legacy request.
ERA_REFUSALS: dict[int | None, str] = {
    versions.HEADER_MISMATCH: ".*",
    versions.INVALID_PARAMS: r"(params\.|Required )_meta (must be an object|is missing).*",
}
SESSION_NOT_FOUND = re.compile(
    r"([\w ]+: )?((invalid|unknown|or|expired) )*(MCP )?session( ID)?"
    r"( (not found|expired|or|has been|terminated))*\.?",
    re.IGNORECASE,
)
SUGGESTS_LOST_SESSION = re.compile(
    r"session|protocol.?version|not initialized|\b_meta\b", re.IGNORECASE
)


def classify(refusal: HttpError, *, has_session: bool, modern: bool = False) -> HttpError:
    """As a TurnedAway or a SessionInDoubt, if it is either."""
    error = refusal.message.error if refusal.message else None
    code, text = (error.code, error.message) if error else (None, refusal.text.strip())
    names_lost_session = bool(SESSION_NOT_FOUND.fullmatch(text))
    known = TRANSPORT_REFUSALS if modern else TRANSPORT_REFUSALS | ERA_REFUSALS
    is_from_transport = code in known and bool(re.fullmatch(known[code], text))
    if refusal.status == 400:
        is_unread = is_from_transport
        is_in_doubt = bool(SUGGESTS_LOST_SESSION.search(refusal.text))
    elif refusal.status == 404 and has_session:
        is_unread = is_from_transport or names_lost_session or not refusal.is_answer
        is_in_doubt = code not in ANSWERS_ON_A_LIVE_SESSION
    else:
        is_unread, is_in_doubt = False, has_session and names_lost_session
    kind: type[HttpError] = SessionMaybeLost if is_in_doubt else HttpError
    if is_unread:
        has_usual_words = is_from_transport or names_lost_session or text in ("", "Not Found")
        kind = RejectedUnread if has_usual_words and not refusal.is_answer else UnconfirmedRejection
    return kind(refusal.status, refusal.text, refusal.message)
