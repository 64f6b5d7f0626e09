"""Merges a request into an MCP Upstream's settings."""

from typing import Any, Literal

import msgspec

from gateways.core.errors import InvalidData
from upstreams.auth.configuration import StoredAuthentication, merge_credentials
from upstreams.kinds import Configuration
from upstreams.mcp.transports.stdio.servers import OPERATORS_ONLY, BadEntry, find_command
from upstreams.models import Upstream

PER_CALLER, SHARED = "PER_CALLER", "SHARED"
DEFAULTS = {"transport": "streamable-http"}


class StoredHttp(msgspec.Struct):
    transport: Literal["streamable-http", "sse"]
    endpoint: str
    authentication: StoredAuthentication
    tls: dict[str, str] = {}
    sessions: Literal["PER_CALLER", "SHARED"] = "PER_CALLER"


class StoredStdio(msgspec.Struct):
    transport: Literal["stdio"]
    server: str
    sessions: Literal["PER_CALLER", "SHARED"] = "PER_CALLER"


def check_stored(settings: Any) -> None:
    is_stdio = "server" in msgspec.convert(settings, dict[str, Any])
    msgspec.convert(settings, StoredStdio if is_stdio else StoredHttp)


def merge_settings(upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
    if sent is None:
        raise InvalidData({"/mcp": "Required for an Upstream of kind MCP."})
    settings = DEFAULTS | upstream.settings | sent
    # The default is not stored, so settings saved without the member compare as equal.
    sessions = {"sessions": SHARED} if settings.pop("sessions", None) == SHARED else {}
    if settings["transport"] == "stdio":
        return Configuration(stdio_settings(upstream, sent) | sessions)
    if "server" in sent:
        raise InvalidData({"/mcp/server": "Only for the transport stdio."})
    settings.pop("server", None)
    if "endpoint" not in settings:
        raise InvalidData({"/mcp/endpoint": "This field is required."})
    return merge_credentials(upstream, settings | sessions, sent)


def stdio_settings(upstream: Upstream, sent: dict[str, Any]) -> dict[str, Any]:
    if not upstream.tenant.is_operators:
        raise InvalidData({"/mcp/transport": OPERATORS_ONLY})
    if others := [
        name for name in sent if name not in StoredStdio.__struct_fields__ and sent[name]
    ]:
        raise InvalidData({f"/mcp/{name}": "Not for the transport stdio." for name in others})
    name = sent.get("server", upstream.settings.get("server"))
    if name is None:
        raise InvalidData({"/mcp/server": "This field is required."})
    try:
        find_command(name)
    except BadEntry as error:
        raise InvalidData({"/mcp/server": str(error)}) from None
    return {"transport": "stdio", "server": name}
