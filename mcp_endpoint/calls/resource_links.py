"""Keeps the resource URIs in an Upstream's results readable through the Gateway."""

import re
from collections.abc import Callable

import msgspec
from msgspec import Raw

from gateways.core.json_text import member, raw
from mcp_endpoint.catalog.snapshot import GatewaySnapshot
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult

Members = dict[str, Raw]
Edit = Callable[[Members], Members]

LINK = re.compile(b'_link"')  # of "resource_link"; a rare first byte makes the search quick


def edited(value: Raw, edit: Edit) -> Raw:
    """An object after the edit. If that changes nothing, the very bytes that came."""
    try:
        members = msgspec.json.decode(value, type=Members)
    except msgspec.ValidationError:
        return value
    return value if (after := edit(members)) == members else raw(after)


def edit_each(result: ToolResult, name: str, edit: Edit) -> None:
    items = member(result.members, name, list[Raw], [])
    if (after := [edited(item, edit) for item in items]) != items:
        result.members[name] = raw(after)


def with_uri(members: Members, rename: Callable[[str], str]) -> Members:
    uri = member(members, "uri", str)
    return members if uri is None or rename(uri) == uri else members | {"uri": raw(rename(uri))}


async def link_editor(snapshot: GatewaySnapshot, upstream: Upstream) -> Edit:
    resource_uris = (await snapshot.offerings()).resource_uris

    def edit(part: Members) -> Members:
        if (
            member(part, "type", str) != "resource_link"
            or upstream.id not in snapshot.resource_upstream_ids
        ):
            return part
        return with_uri(part, lambda uri: resource_uris.exposed_link(upstream.namespace, uri))

    return edit


async def expose_links(snapshot: GatewaySnapshot, upstream: Upstream, result: ToolResult) -> None:
    if LINK.search(memoryview(result.members.get("content", b""))):
        edit_each(result, "content", await link_editor(snapshot, upstream))
