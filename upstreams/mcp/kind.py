import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from gateways.access import Caller
from gateways.core.concurrency import spawn
from gateways.core.errors import ToolFailure
from gateways.core.json_text import NULL, member
from upstreams.auth.kind import HttpKind
from upstreams.auth.oauth.accounts import discovering_account
from upstreams.kinds import Call, Configuration, Discovery, Subscription
from upstreams.mcp.configuration import PER_CALLER, check_stored, merge_settings
from upstreams.mcp.discovery import discover
from upstreams.mcp.documents import McpSettings
from upstreams.mcp.notification_stream import follow_session
from upstreams.mcp.sessions.client import SessionIdIssued
from upstreams.mcp.sessions.pool import pool
from upstreams.mcp.sessions.routing import features_to_declare, is_modern, owner_for
from upstreams.mcp.sessions.server_messages import SessionOwner
from upstreams.models import CatalogUpdates, Upstream
from upstreams.protocol.results import COMPLETE, INPUT_REQUIRED, ToolResult
from upstreams.protocol.versions import NAME_PARAMETERS, OWN_PREFIXES
from upstreams.relay import ClientFeatures

NO_CONTENT = Raw(b"[]")
PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


class McpKind(HttpKind):
    name = "MCP"
    member = "mcp"
    url_member = "endpoint"
    request_document = response_document = McpSettings

    def configure(self, upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
        return merge_settings(upstream, sent)

    def present(self, upstream: Upstream) -> dict[str, Any]:
        return {"sessions": PER_CALLER, **upstream.settings}

    def needs_discovery(self, before: Upstream, after: Upstream) -> bool:
        """Not for `sessions` alone: a server that cannot run twice would fail the discovery."""
        old, new = (one.settings | {"sessions": None} for one in (before, after))
        is_same = old == new and before.sealed_secrets == after.sealed_secrets
        return not is_same or before.active_catalog is None

    def address(self, upstream: Upstream) -> str | None:
        """Its URL, or the name of its stdio server."""
        return super().address(upstream) or upstream.settings.get("server")

    def challenge_request(self, upstream: Upstream) -> tuple[str, Any]:
        return ("GET", None) if upstream.settings["transport"] == "sse" else ("POST", PING)

    def check_stored(self, upstream: Upstream) -> None:
        check_stored(upstream.settings)

    def discover(self, upstream: Upstream) -> Discovery:
        upstream.tenant  # noqa: B018 - loaded here, since the event loop may run no query
        return asyncio.run(discover(upstream, discovering_account(upstream)))

    async def send(self, call: Call, account: str) -> ToolResult:
        upstream, peer = call.upstream, None
        if relay := call.relay:
            relay.peer = peer = features_to_declare(upstream, relay.peer)
        pooled = pool.client_for(upstream, owner_for(upstream, call.caller, peer, account))
        try:
            with pooled as client:
                members = await client.request(call.method, params_of(call), call)
        except SessionIdIssued:
            pooled.group.issued_session_id = upstream.settings
            pooled.move()
            return await self.send(call, account)
        return to_tool_result(members, call.method)

    def session_scope(self, upstream: Upstream, caller: Caller, peer: ClientFeatures | None) -> str:
        owner = owner_for(upstream, caller, peer, "")
        return f" {owner.caller_id} {owner.client}" if owner.is_private else ""

    def asks_midway(self, upstream: Upstream) -> bool:
        return not is_modern(upstream)

    def watches_lists(self, upstream: Upstream) -> bool:
        if upstream.catalog_updates == CatalogUpdates.AUTO:
            return True
        catalog = upstream.active_catalog
        announces = catalog is not None and "announcesChanges" in catalog.server
        # A review is not urgent enough to keep a process running.
        return announces and upstream.settings["transport"] != "stdio"

    async def release_sessions(self) -> list[tuple[Upstream, SessionOwner]]:
        return await pool.hand_over()

    async def adopt_session(self, upstream: Upstream, session: Raw) -> None:
        await pool.client_for(upstream, msgspec.json.decode(session, type=SessionOwner)).renew()

    def subscribe(self, subscription: Subscription) -> Callable[[], object]:
        return spawn(follow_session(subscription)).cancel


def params_of(call: Call) -> dict[str, Any]:
    if call.method == "resources/read":
        return {"uri": call.name}
    if call.method == "completion/complete":
        return msgspec.json.decode(call.arguments, type=dict[str, Raw])
    return {"name": call.name, "arguments": call.arguments}


def to_tool_result(members: dict[str, Raw], method: str) -> ToolResult:
    result_type = members.pop("resultType", COMPLETE)
    if result_type == INPUT_REQUIRED and method in NAME_PARAMETERS:
        members["resultType"] = result_type
    elif result_type != COMPLETE:
        raise unsupported("The Upstream's result is of a type that this gateway cannot relay.")
    elif method == "tools/call":
        check_content(members)
    if "_meta" not in members:
        return ToolResult(members)
    meta = member(members, "_meta", dict[str, Raw], {})
    del members["_meta"]
    return ToolResult(members, {key: meta[key] for key in meta if not key.startswith(OWN_PREFIXES)})


def check_content(members: dict[str, Raw]) -> None:
    content = members.get("content", NULL)
    if content == NULL:
        members["content"] = NO_CONTENT
    elif memoryview(content)[0] != ord("["):
        raise unsupported("The Upstream's result has content that is not a list.")
    if members.get("isError") == NULL:
        del members["isError"]


def unsupported(message: str) -> ToolFailure:
    return ToolFailure("unsupported_upstream_result", message, completion="unknown", stage="result")
