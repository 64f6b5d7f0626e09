"""Merges a request into an MCP Upstream's settings, keeping secrets apart from the rest."""

import ssl
from typing import Any, Literal

import msgspec
from yarl import URL

from gateways.core.errors import InvalidData, pointer
from gateways.core.outbound.tls import tls_context
from upstreams.auth.oauth.methods import CLIENT_CREDENTIALS, USER, client_secret_name, method_of
from upstreams.auth.url_methods import (
    HIDDEN_QUERY,
    TOKEN_URL_QUERY,
    full_address,
    merged_endpoint,
    methods_of,
    readable_secrets,
    split_token_url,
    token_query_name,
    url_secret_name,
)
from upstreams.kinds import Configuration
from upstreams.mcp.documents import METHOD_KINDS
from upstreams.mcp.transports.stdio.servers import OPERATORS_ONLY, BadEntry, find_command
from upstreams.models import Upstream

CLIENT_KEY = "clientKey"
PER_CALLER, SHARED = "PER_CALLER", "SHARED"
DEFAULTS = {"transport": "streamable-http", "authentication": {"methods": []}}


class StoredMethod(msgspec.Struct):
    kind: str


class StoredAuthentication(msgspec.Struct):
    methods: list[StoredMethod]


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


def header_name(method: dict[str, Any]) -> str:
    return str(method["header"]["name"]) if "header" in method else "authorization"


def secret_name(method: dict[str, Any]) -> str:
    return url_secret_name(method) or f"{method['kind']} {header_name(method)}"


def merged(upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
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
    settings |= merged_endpoint(upstream.settings, sent)
    secrets = Secrets(upstream, moved=has_moved(upstream, settings))
    settings["authentication"] = {"methods": stored_methods(methods_of(settings), secrets)}
    if tls := settings.pop("tls", None):
        settings["tls"] = stored_tls(tls, secrets)
    if secrets.faults:
        raise InvalidData(secrets.faults)
    return Configuration(settings | sessions, secrets.kept)


def has_moved(upstream: Upstream, settings: dict[str, Any]) -> bool:
    stored = readable_secrets(upstream)
    return full_address(settings, stored) != full_address(upstream.settings, stored)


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


class Secrets:
    """Collects the secrets of the new settings, from the request or else from the old ones."""

    def __init__(self, upstream: Upstream, *, moved: bool) -> None:
        self.kept: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        self._stored = readable_secrets(upstream)
        self._moved = moved
        new_endpoint = moved and upstream.sealed_secrets
        self._missing = "A new endpoint needs every secret again." if new_endpoint else "Required."

    def keep(self, name: str, sent: str | None, place: str) -> str:
        # Otherwise whoever may edit an Upstream could have its secrets sent to their own server.
        stored = "" if self._moved else self._stored.get(name, "")
        if value := sent or stored:
            self.kept[name] = value
        else:
            self.faults[place] = self._missing
        return value

    def keep_if_any(self, name: str, sent: str | None, place: str) -> None:
        if sent or name in self._stored:
            self.keep(name, sent, place)


def secret_places(upstream: Upstream) -> list[str]:
    """They are the ones that a new endpoint would ask for again."""
    secrets = Secrets(upstream, moved=True)
    stored_methods(methods_of(upstream.settings), secrets)
    if tls := upstream.settings.get("tls"):
        stored_tls(tls, secrets)
    return list(secrets.faults)


def secret_destination(upstream: Upstream, place: str) -> str:
    """Who is sent the secret at this JSON Pointer of a request, in words for a person."""
    if "endpoint" not in upstream.settings:
        return "no server"
    origin = URL(upstream.settings["endpoint"]).origin()
    if place.endswith(f"/{USER}/clientSecret"):
        return f"the authorization server that {origin} names"
    if f"/{CLIENT_CREDENTIALS}/" in place and (options := method_of(upstream, CLIENT_CREDENTIALS)):
        origin = URL(options["tokenUrl"]).origin()
    return str(origin)


def stored_methods(methods: list[dict[str, Any]], secrets: Secrets) -> list[dict[str, Any]]:
    stored: dict[str, dict[str, Any]] = {}
    for index, method in enumerate(methods):
        place = pointer("mcp", "authentication", "methods", index)
        member = next(name for name in method if name in METHOD_KINDS)
        shown = dict(method[member])
        if member == CLIENT_CREDENTIALS:
            keep_token_query(shown, secrets, f"{place}/{member}/{TOKEN_URL_QUERY}")
        if member in (CLIENT_CREDENTIALS, USER):
            keep = secrets.keep_if_any if member == USER else secrets.keep
            sent = shown.pop("clientSecret", None)
            keep(client_secret_name(shown), sent, f"{place}/{member}/clientSecret")
        else:
            secrets.keep(secret_name(method), shown.pop("value", None), f"{place}/{member}/value")
        target = url_secret_name(method) or header_name(method)
        if target in stored:
            what = "part of the URL" if url_secret_name(method) else "header"
            secrets.faults[place] = f"An earlier method already sets this {what}."
        stored[target] = method | {member: shown}
    return list(stored.values())


def keep_token_query(options: dict[str, Any], secrets: Secrets, place: str) -> None:
    options["tokenUrl"], found = split_token_url(options["tokenUrl"])
    sent = options.pop(TOKEN_URL_QUERY, None)
    if options["tokenUrl"].endswith(HIDDEN_QUERY):
        secrets.keep(token_query_name(options["tokenUrl"]), found or sent, place)
    elif sent:
        secrets.faults[place] = f"Only for a tokenUrl that ends in {HIDDEN_QUERY}."


def stored_tls(tls: dict[str, str], secrets: Secrets) -> dict[str, str]:
    shown = dict(tls)
    key = shown.pop(CLIENT_KEY, None)
    try:
        tls_context(shown.get("caCertificate", ""))
    except (ssl.SSLError, ValueError):
        secrets.faults["/mcp/tls/caCertificate"] = "Must be one or more PEM certificates."
    if certificate := shown.get("clientCertificate"):
        try:
            if key := secrets.keep(CLIENT_KEY, key, "/mcp/tls/clientKey"):
                tls_context("", certificate, key)
        except ssl.SSLError:
            secrets.faults["/mcp/tls/clientCertificate"] = (
                "Must be a PEM certificate that matches clientKey, an unencrypted PEM key."
            )
    elif key:
        secrets.faults["/mcp/tls/clientCertificate"] = "Required with clientKey."
    return shown
