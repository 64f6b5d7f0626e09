"""The authentication methods whose secrets travel in a URL, as they stand in the settings."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from gateways.core.encryption import UnreadableSecrets
from gateways.core.errors import InvalidData, pointer
from upstreams.auth.url_secrets import parts_of, placeholders_in, split_secrets, with_secrets
from upstreams.models import Upstream

Method = dict[str, Any]

QUERY, PLACEHOLDER = "query", "placeholder"
# Marks a stored method that was sent as part of the endpoint, and so comes and goes with it.
FROM_ENDPOINT = "fromEndpoint"
TOKEN_URL_QUERY = "tokenUrlQuery"
HIDDEN_QUERY = "?{query}"


def methods_of(settings: Mapping[str, Any]) -> list[Method]:
    return list(settings.get("authentication", {}).get("methods", []))


def readable_secrets(upstream: Upstream) -> dict[str, str]:
    try:
        return upstream.secrets()
    except UnreadableSecrets:
        return {}


def url_secret_name(method: Method) -> str | None:
    """None for a method that sets a header."""
    member = QUERY if QUERY in method else PLACEHOLDER
    return f"{member.upper()} {method[member]['name']}" if member in method else None


def values_of(methods: list[Method], member: str, secrets: Mapping[str, str]) -> dict[str, str]:
    """By name: the value that each such method holds, or else the stored one."""
    return {
        method[member]["name"]: method[member].get("value")
        or secrets.get(url_secret_name(method) or "", "")
        for method in methods
        if member in method
    }


def full_address(settings: Mapping[str, Any], secrets: Mapping[str, str]) -> str:
    """The endpoint with its placeholders filled, which is what tells one server from another."""
    placeholders = values_of(methods_of(settings), PLACEHOLDER, secrets)
    return with_secrets(settings.get("endpoint", ""), {}, placeholders)


def split_endpoint(url: str, known: Collection[str] = ()) -> tuple[str, list[Method]]:
    """The URL without its secrets, and a method for each."""
    split = split_secrets(url, known)
    return split.url, [
        {"kind": member.upper(), member: {"name": name, "value": value}}
        for member, values in ((PLACEHOLDER, split.placeholders), (QUERY, split.query))
        for name, value in values.items()
    ]


def merged_endpoint(stored: Mapping[str, Any], sent: Mapping[str, Any]) -> dict[str, Any]:
    """`endpoint` and `authentication` after a request, with no secret left in the first.

    Raises InvalidData.
    """
    endpoint, found = split_endpoint(sent.get("endpoint") or stored["endpoint"])
    methods = methods_of(sent if "authentication" in sent else stored)
    implied = {url_secret_name(each): each for each in methods_of(stored) if FROM_ENDPOINT in each}
    if "authentication" not in sent and (found or endpoint != stored.get("endpoint")):
        methods = [method for method in methods if FROM_ENDPOINT not in method]
    listed = set(map(url_secret_name, methods))
    methods += [
        method
        for name, method in implied.items()
        if name not in listed and ("endpoint" not in sent or fills(method, endpoint))
    ]
    new = {url_secret_name(method): method for method in found}
    marked = implied.keys() | new.keys()
    for index, method in enumerate(methods):
        place = pointer("mcp", "authentication", "methods", index)
        name = url_secret_name(method)
        if name in new and "value" in (method.get(QUERY) or method[PLACEHOLDER]):
            raise InvalidData({place: "The endpoint holds a value for this too. Give only one."})
        if PLACEHOLDER in method and not fills(method, endpoint):
            missing = method[PLACEHOLDER]["name"]
            raise InvalidData({place: f"The endpoint's path and query have no {{{missing}}}."})
        methods[index] = new.pop(name, method)
    methods = [
        method | {FROM_ENDPOINT: True} if url_secret_name(method) in marked else method
        for method in [*methods, *new.values()]
    ]
    return {"endpoint": endpoint, "authentication": {"methods": methods}}


def fills(method: Method, endpoint: str) -> bool:
    return PLACEHOLDER in method and method[PLACEHOLDER]["name"] in placeholders_in(endpoint)


def split_token_url(url: str) -> tuple[str, str | None]:
    """The URL to show, and its query if that is a secret. Its path is public, as OAuth has it."""
    origin, path, query = parts_of(url)
    split = split_secrets(f"?{query}")
    return (origin + path + HIDDEN_QUERY, query) if any(split[1:]) else (url, None)


def token_query_name(token_url: str) -> str:
    return json.dumps([TOKEN_URL_QUERY, token_url])
