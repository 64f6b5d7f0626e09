"""Reads the authentication methods in an Upstream's settings, and names their stored secrets."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from gateways.core.encryption import UnreadableSecrets
from upstreams.auth.url_secrets import parts_of, split_secrets, with_secrets
from upstreams.kinds import KINDS
from upstreams.models import Upstream

Method = dict[str, Any]

QUERY, PLACEHOLDER = "query", "placeholder"
CLIENT_CREDENTIALS, USER = "oauth2ClientCredentials", "oauth2User"
CLIENT_KEY = "clientKey"
# Marks a method that was extracted from the URL, and so is replaced or removed with it.
FROM_ENDPOINT = "fromEndpoint"
TOKEN_URL_QUERY = "tokenUrlQuery"
HIDDEN_QUERY = "?{query}"


def methods_of(settings: Mapping[str, Any]) -> list[Method]:
    return list(settings.get("authentication", {}).get("methods", []))


def method_of(upstream: Upstream, member: str) -> dict[str, Any] | None:
    """The options of the Upstream's method of this type, if it has one."""
    if authentication := upstream.settings.get("authentication"):
        for method in authentication["methods"]:
            if member in method:
                return dict(method[member])
    return None


def stored_url(upstream: Upstream) -> str:
    """The URL that receives the credentials, without its secrets. Empty if there is none."""
    return str(upstream.settings.get(KINDS[upstream.kind].url_member, ""))


def readable_secrets(upstream: Upstream) -> dict[str, str]:
    try:
        return upstream.secrets()
    except UnreadableSecrets:
        return {}


def header_name(method: Method) -> str:
    return str(method["header"]["name"]) if "header" in method else "authorization"


def secret_name(method: Method) -> str:
    return url_secret_name(method) or f"{method['kind']} {header_name(method)}"


def client_secret_name(options: dict[str, Any]) -> str:
    """A secret is kept only for the client and the token URL that it was given with."""
    return json.dumps(["clientSecret", options.get("tokenUrl"), options.get("clientId")])


def url_secret_name(method: Method) -> str | None:
    """None for a method that sets a header."""
    member = QUERY if QUERY in method else PLACEHOLDER
    return f"{member.upper()} {method[member]['name']}" if member in method else None


def values_of(methods: list[Method], member: str, secrets: Mapping[str, str]) -> dict[str, str]:
    """The value of each method of this type, by name: its own, or else the stored secret."""
    return {
        method[member]["name"]: method[member].get("value")
        or secrets.get(url_secret_name(method) or "", "")
        for method in methods
        if member in method
    }


def full_address(url: str, settings: Mapping[str, Any], secrets: Mapping[str, str]) -> str:
    """The URL with its placeholders filled in, which identifies the server."""
    placeholders = values_of(methods_of(settings), PLACEHOLDER, secrets)
    return with_secrets(url, {}, placeholders)


def split_endpoint(url: str, known: Collection[str] = ()) -> tuple[str, list[Method]]:
    """The URL without its secrets, and a method for each."""
    split = split_secrets(url, known)
    return split.url, [
        {"kind": member.upper(), member: {"name": name, "value": value}}
        for member, values in ((PLACEHOLDER, split.placeholders), (QUERY, split.query))
        for name, value in values.items()
    ]


def split_token_url(url: str) -> tuple[str, str | None]:
    """The URL to show, and its query if that is a secret. Its path is public, as OAuth has it."""
    origin, path, query = parts_of(url)
    split = split_secrets(f"?{query}")
    return (origin + path + HIDDEN_QUERY, query) if any(split[1:]) else (url, None)


def token_query_name(token_url: str) -> str:
    return json.dumps([TOKEN_URL_QUERY, token_url])
