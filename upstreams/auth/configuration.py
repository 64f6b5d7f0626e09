"""Merges a request's URL, `authentication` and `tls` into the settings and encrypted secrets.

Faults are collected by pointers relative to the kind's member of the request.
"""

import ssl
from collections.abc import Mapping
from typing import Any

import msgspec

from gateways.core.errors import Faults, InvalidData
from gateways.core.json_pointer import pointer
from gateways.core.outbound.tls import tls_context
from upstreams.auth.documents import METHOD_KINDS
from upstreams.auth.methods import (
    CLIENT_CREDENTIALS,
    CLIENT_KEY,
    FROM_ENDPOINT,
    HIDDEN_QUERY,
    PLACEHOLDER,
    QUERY,
    TOKEN_URL_QUERY,
    USER,
    Method,
    client_secret_name,
    full_address,
    header_name,
    methods_of,
    readable_secrets,
    secret_name,
    split_endpoint,
    split_token_url,
    stored_url,
    token_query_name,
    url_secret_name,
)
from upstreams.auth.url_secrets import placeholders_in
from upstreams.kinds import KINDS, Configuration
from upstreams.models import Upstream


class StoredMethod(msgspec.Struct):
    kind: str


class StoredAuthentication(msgspec.Struct):
    methods: list[StoredMethod]


def merge_credentials(
    upstream: Upstream, settings: dict[str, Any], sent: dict[str, Any]
) -> Configuration:
    """Move the secrets out of `settings`, which is the request `sent` laid over the stored ones.

    Raises InvalidData.
    """
    kind, stored = KINDS[upstream.kind], readable_secrets(upstream)
    try:
        settings = settings | merge_url(kind.url_member, upstream.settings, sent)
        old_address = full_address(stored_url(upstream), upstream.settings, stored)
        new_address = full_address(settings[kind.url_member], settings, stored)
        secrets = SecretCollector(upstream, moved=new_address != old_address)
        settings["authentication"] = {"methods": stored_methods(methods_of(settings), secrets)}
        if tls := settings.pop("tls", None):
            settings["tls"] = stored_tls(tls, secrets)
        secrets.faults.raise_if_any()
    except InvalidData as invalid:
        faults = {f"/{kind.member}{place}": detail for place, detail in invalid.faults.items()}
        raise InvalidData(faults) from None
    return Configuration(settings, secrets.kept)


def merge_url(member: str, stored: Mapping[str, Any], sent: Mapping[str, Any]) -> dict[str, Any]:
    """The URL at `member` and `authentication`, with the URL's secrets turned into methods.

    Raises InvalidData.
    """
    endpoint, found = split_endpoint(sent.get(member) or stored[member])
    methods = methods_of(sent if "authentication" in sent else stored)
    implied = {url_secret_name(each): each for each in methods_of(stored) if FROM_ENDPOINT in each}
    if "authentication" not in sent and (found or endpoint != stored.get(member)):
        methods = [method for method in methods if FROM_ENDPOINT not in method]
    listed = set(map(url_secret_name, methods))
    methods += [
        method
        for name, method in implied.items()
        if name not in listed and (member not in sent or has_placeholder_in(method, endpoint))
    ]
    new = {url_secret_name(method): method for method in found}
    marked = implied.keys() | new.keys()
    for index, method in enumerate(methods):
        place = pointer("authentication", "methods", index)
        name = url_secret_name(method)
        if name in new and "value" in (method.get(QUERY) or method[PLACEHOLDER]):
            raise InvalidData({place: "The endpoint holds a value for this too. Give only one."})
        if PLACEHOLDER in method and not has_placeholder_in(method, endpoint):
            missing = method[PLACEHOLDER]["name"]
            raise InvalidData({place: f"The endpoint's path and query have no {{{missing}}}."})
        methods[index] = new.pop(name, method)
    methods = [
        method | {FROM_ENDPOINT: True} if url_secret_name(method) in marked else method
        for method in [*methods, *new.values()]
    ]
    return {member: endpoint, "authentication": {"methods": methods}}


def has_placeholder_in(method: Method, endpoint: str) -> bool:
    return PLACEHOLDER in method and method[PLACEHOLDER]["name"] in placeholders_in(endpoint)


class SecretCollector:
    """Collects the secrets of the new settings, from the request or else from the old ones."""

    def __init__(self, upstream: Upstream, *, moved: bool) -> None:
        self.kept: dict[str, str] = {}
        self.faults = Faults()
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
    """The pointers of the Upstream's secrets: those that a new URL would require again."""
    secrets = SecretCollector(upstream, moved=True)
    stored_methods(methods_of(upstream.settings), secrets)
    if tls := upstream.settings.get("tls"):
        stored_tls(tls, secrets)
    return [f"/{KINDS[upstream.kind].member}{place}" for place in secrets.faults]


def stored_methods(methods: list[dict[str, Any]], secrets: SecretCollector) -> list[dict[str, Any]]:
    stored: dict[str, dict[str, Any]] = {}
    for index, method in enumerate(methods):
        place = pointer("authentication", "methods", index)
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


def keep_token_query(options: dict[str, Any], secrets: SecretCollector, place: str) -> None:
    options["tokenUrl"], found = split_token_url(options["tokenUrl"])
    sent = options.pop(TOKEN_URL_QUERY, None)
    if options["tokenUrl"].endswith(HIDDEN_QUERY):
        secrets.keep(token_query_name(options["tokenUrl"]), found or sent, place)
    elif sent:
        secrets.faults[place] = f"Only for a tokenUrl that ends in {HIDDEN_QUERY}."


def stored_tls(tls: dict[str, str], secrets: SecretCollector) -> dict[str, str]:
    shown = dict(tls)
    key = shown.pop(CLIENT_KEY, None)
    try:
        tls_context(shown.get("caCertificate", ""))
    except (ssl.SSLError, ValueError):
        secrets.faults["/tls/caCertificate"] = "Must be one or more PEM certificates."
    if certificate := shown.get("clientCertificate"):
        try:
            if key := secrets.keep(CLIENT_KEY, key, "/tls/clientKey"):
                tls_context("", certificate, key)
        except ssl.SSLError:
            secrets.faults["/tls/clientCertificate"] = (
                "Must be a PEM certificate that matches clientKey, an unencrypted PEM key."
            )
    elif key:
        secrets.faults["/tls/clientCertificate"] = "Required with clientKey."
    return shown
