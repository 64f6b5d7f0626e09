import asyncio
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from gateways.access import Caller
from gateways.core.errors import ToolFailure
from gateways.core.json_text import NULL, member
from upstreams.auth.oauth.accounts import connection_ids, discovering_account
from upstreams.auth.oauth.connect_prompt import call_as_caller
from upstreams.auth.oauth.methods import has_accounts
from upstreams.kinds import Call, Configuration, Discovery, Kind, Subscription
from upstreams.mcp import notification_stream
from upstreams.mcp.client import SessionIdIssued
from upstreams.mcp.configuration import PER_CALLER, check_stored, merged, secret_places
from upstreams.mcp.discovery import discover
from upstreams.mcp.documents import McpSettings
from upstreams.mcp.sessions.owners import as_known_to, is_modern, owner_for
from upstreams.mcp.sessions.pool import pool
from upstreams.models import Upstream
from upstreams.protocol.results import COMPLETE, INPUT_REQUIRED, ToolResult
from upstreams.protocol.versions import NAME_PARAMETERS, OWN_PREFIXES
from upstreams.relay import ClientFeatures

NO_CONTENT = Raw(b"[]")


class McpKind(Kind):
    name = "MCP"
    member = "mcp"
    request_document = response_document = McpSettings

    def configure(self, upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
        return merged(upstream, sent)

    def present(self, upstream: Upstream) -> dict[str, Any]:
        return {"sessions": PER_CALLER, **upstream.settings}

    def needs_discovery(self, before: Upstream, after: Upstream) -> bool:
        """Not for `sessions` alone: a server that cannot run twice would fail the discovery."""
        old, new = (one.settings | {"sessions": None} for one in (before, after))
        is_same = old == new and before.sealed_secrets == after.sealed_secrets
        return not is_same or before.active_catalog is None

    def secret_places(self, upstream: Upstream) -> list[str]:
        return secret_places(upstream)

    def check_stored(self, upstream: Upstream) -> None:
        check_stored(upstream.settings)

    def discover(self, upstream: Upstream) -> Discovery:
        upstream.tenant  # noqa: B018 - loaded here, since the event loop may run no query
        return asyncio.run(discover(upstream, discovering_account(upstream)))

    async def call(self, call: Call) -> ToolResult:
        if has_accounts(call.upstream):
            return await call_as_caller(call, self._send)
        return await self._send(call, "")

    async def _send(self, call: Call, account: str) -> ToolResult:
        upstream, peer = call.upstream, None
        if relay := call.relay:
            relay.peer = peer = as_known_to(upstream, relay.peer)
        pooled = pool.client_for(upstream, owner_for(upstream, call.caller, peer, account))
        try:
            with pooled as client:
                members = await client.request(call.method, params_of(call), call)
        except SessionIdIssued:
            pool.note_session_id(pooled, upstream)
            return await self._send(call, account)
        return relayable(members, call.method)

    def session_scope(self, upstream: Upstream, caller: Caller, peer: ClientFeatures | None) -> str:
        owner = owner_for(upstream, caller, peer, "")
        return f" {owner.caller_id} {owner.client}" if owner.is_private else ""

    async def account_used(self, upstream: Upstream, caller: Caller | None) -> str | None:
        if has_accounts(upstream):
            return await connection_ids.get((upstream.id, caller.id if caller else ""))
        return ""

    def asks_midway(self, upstream: Upstream) -> bool:
        return not is_modern(upstream)

    def subscribe(self, subscription: Subscription) -> Callable[[], None]:
        return notification_stream.subscribe(subscription)


def params_of(call: Call) -> dict[str, Any]:
    if call.method == "resources/read":
        return {"uri": call.name}
    if call.method == "completion/complete":
        return msgspec.json.decode(call.arguments, type=dict[str, Raw])
    return {"name": call.name, "arguments": call.arguments}


def relayable(members: dict[str, Raw], method: str) -> ToolResult:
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
