"""Decides whether an HTTP error means that the request did not run, and so may be retried.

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
TRANSPORT_REJECTIONS: dict[int | None, str] = {
    None: f"Bad Request: ({NO_SESSION})|session_id is required|Invalid session ID"
    "|No transport found for sessionId",
    SERVER_ERROR: f"Bad Request: ({NO_SESSION})",
    versions.INVALID_REQUEST: f"(Bad Request: )?({NO_SESSION})",
    versions.UNSUPPORTED_VERSION: "Unsupported protocol version.*",
}
# How a server that has become modern rejects a legacy request.
VERSION_REJECTIONS: dict[int | None, str] = {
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


def classify(response: HttpError, *, has_session: bool, modern: bool = False) -> HttpError:
    """Return the error as the subclass of HttpError that describes it."""
    error = response.message.error if response.message else None
    code, text = (error.code, error.message) if error else (None, response.text.strip())
    names_lost_session = bool(SESSION_NOT_FOUND.fullmatch(text))
    known = TRANSPORT_REJECTIONS if modern else TRANSPORT_REJECTIONS | VERSION_REJECTIONS
    is_from_transport = code in known and bool(re.fullmatch(known[code], text))
    if response.status == 400:
        is_unread = is_from_transport
        maybe_lost = bool(SUGGESTS_LOST_SESSION.search(response.text))
    elif response.status == 404 and has_session:
        is_unread = is_from_transport or names_lost_session or not response.is_answer
        maybe_lost = code not in ANSWERS_ON_A_LIVE_SESSION
    else:
        is_unread, maybe_lost = False, has_session and names_lost_session
    kind: type[HttpError] = SessionMaybeLost if maybe_lost else HttpError
    if is_unread:
        is_standard_text = is_from_transport or names_lost_session or text in ("", "Not Found")
        kind = (
            RejectedUnread if is_standard_text and not response.is_answer else UnconfirmedRejection
        )
    return kind(response.status, response.text, response.message)
