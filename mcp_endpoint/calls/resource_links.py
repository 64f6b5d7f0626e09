"""The link stage: rewrites resource URIs in results so that the Gateway can resolve them."""

import re
from collections.abc import Callable

import msgspec
from msgspec import Raw

from gateways.core.json_text import member, raw
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.catalog.snapshot import GatewaySnapshot
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult

Members = dict[str, Raw]
Edit = Callable[[Members], Members]

LINK = re.compile(b'_link"')  # of "resource_link"; a rare first byte makes the search quick


def edited(value: Raw, edit: Edit) -> Raw:
    """Apply the edit to a JSON object. An unchanged object keeps its original bytes."""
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


def may_have_ambiguous_links(call: Invocation) -> bool:
    upstream_ids = call.request.snapshot.resource_upstream_ids
    return call.tool is not None and call.entry.upstream_id in upstream_ids


async def rewrite_links(call: Invocation, proceed: Proceed) -> ToolResult:
    result = await proceed(call)
    if LINK.search(memoryview(result.members.get("content", b""))):
        edit = await link_editor(call.request.snapshot, call.outgoing.upstream)
        edit_each(result, "content", edit)
    return result
