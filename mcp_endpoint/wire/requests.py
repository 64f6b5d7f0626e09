"""Parses a client's JSON-RPC messages and determines the protocol version of each."""

from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from gateways.core.inbound.asgi import Headers
from gateways.core.json_text import BadJson, decode_request, member, raw
from mcp_endpoint.wire.responses import RequestId, RpcFailure
from mcp_endpoint.wire.sessions import ClientSession
from upstreams.protocol import versions
from upstreams.protocol.param_headers import decode_value

MAX_BATCH = 100
ABSENT = Raw()
MODERN_IN_JSON = raw(versions.MODERN)


class Message(Struct):
    jsonrpc: Any = None
    id: Any = UNSET
    method: Any = None
    params: Raw = ABSENT
    result: Raw = ABSENT
    error: Raw = ABSENT

    @property
    def request_id(self) -> RequestId | None:
        return self.id if type(self.id) in (int, str) else None


_body = msgspec.json.Decoder(Message | list[Raw])
_message = msgspec.json.Decoder(Message)
_object = msgspec.json.Decoder(dict[str, Raw] | None)


def invalid_request(message: str) -> RpcFailure:
    return RpcFailure(versions.INVALID_REQUEST, message, status=400)


def invalid_params(message: str, reason: str = "invalid_request") -> RpcFailure:
    return RpcFailure.of_gateway(versions.INVALID_PARAMS, reason, message)


def parse_body(body: bytes) -> Message | list[Message]:
    try:
        parsed: Message | list[Raw] = decode_request(_body, body)
    except BadJson as error:
        raise RpcFailure(versions.PARSE_ERROR, str(error), status=400) from None
    except msgspec.ValidationError:
        raise invalid_request("The body must be a JSON-RPC message.") from None
    if not isinstance(parsed, list):
        return parsed
    if not 0 < len(parsed) <= MAX_BATCH:
        raise invalid_request(f"A batch holds 1 to {MAX_BATCH} messages.")
    return [batch_item(item) for item in parsed]


def batch_item(item: Raw) -> Message:
    try:
        return _message.decode(item)
    except msgspec.ValidationError:
        return Message()  # which check_envelope refuses, leaving the others to run


def check_envelope(message: Message) -> None:
    if message.jsonrpc != "2.0":
        raise invalid_request('A message must be an object with "jsonrpc": "2.0".')
    is_response = message.method is None and (message.result or message.error)
    if type(message.method) is not str and not is_response:
        raise invalid_request("A request needs a method.")
    if message.method is not None and type(message.id) not in (int, str, UnsetType):
        raise invalid_request("An id must be a string or an integer.")


def members_of(value: Raw | None, what: str) -> dict[str, Raw]:
    try:
        return (_object.decode(value) or {}) if value else {}
    except msgspec.ValidationError:
        raise invalid_params(f"{what} must be an object.") from None


def forwarded_meta(meta: dict[str, Raw]) -> dict[str, Raw]:
    """A request's `_meta`, less what is meant for the gateway."""
    return {key: value for key, value in meta.items() if not key.startswith(versions.OWN_PREFIXES)}


def legacy_version(headers: Headers, session: ClientSession | None) -> str:
    header = headers.get(b"mcp-protocol-version")
    if header is None:
        return session.protocol_version if session else versions.OLDEST
    version = header.decode("latin-1")
    if version not in versions.SUPPORTED:
        raise unsupported_version(version)
    return version


def negotiate_version(
    method: str,
    params: dict[str, Raw],
    meta: dict[str, Raw],
    headers: Headers,
    session: ClientSession | None,
) -> str:
    """Modern `_meta` selects the modern era, whose headers must then agree with the body."""
    declared = meta.get(versions.PROTOCOL_VERSION)
    if declared is None:
        if method == "initialize":
            return versions.NEWEST_LEGACY
        version = legacy_version(headers, session)
        if version == versions.MODERN or method == "server/discover":
            raise missing_meta(versions.PROTOCOL_VERSION)
        return version
    capabilities = meta.get(versions.CLIENT_CAPABILITIES)
    if capabilities is None or memoryview(capabilities)[0] != ord("{"):
        raise missing_meta(versions.CLIENT_CAPABILITIES)
    is_modern = declared == MODERN_IN_JSON
    version = versions.MODERN if is_modern else member(meta, versions.PROTOCOL_VERSION, str)
    require_header(headers, b"mcp-protocol-version", version)
    if version not in versions.SUPPORTED:
        raise unsupported_version(version)
    if version == versions.MODERN:
        require_header(headers, b"mcp-method", method)
        name = member(params, versions.NAME_PARAMETERS.get(method, ""), str)
        if name is not None:
            require_header(headers, b"mcp-name", name)
    return version


def require_header(headers: Headers, name: bytes, expected: str | None) -> None:
    value = headers.get(name)
    if value is None or expected is None or decode_value(value.decode("latin-1")) != expected:
        problem = "is missing" if value is None else "does not match the body"
        raise header_mismatch(f"The {name.decode().title()} header {problem}.")


def header_mismatch(message: str) -> RpcFailure:
    return RpcFailure(versions.HEADER_MISMATCH, message, status=400)


def missing_meta(key: str) -> RpcFailure:
    return RpcFailure(versions.INVALID_PARAMS, f"params._meta needs {key}.", status=400)


def unsupported_version(requested: str) -> RpcFailure:
    return RpcFailure(
        versions.UNSUPPORTED_VERSION,
        "Unsupported protocol version",
        status=400,
        supported=versions.SUPPORTED,
        requested=requested,
    )
