"""A console user as a caller of the MCP endpoint, without HTTP or a key."""

import time
from typing import Any

import msgspec

from gateways.access import Caller, authorize
from gateways.actions.gateways import no_such_gateway
from gateways.models import Gateway
from gateways.people.permissions import Permissions
from gateways.tool_rules import Rules
from mcp_endpoint.catalog.snapshot import GatewaySnapshot, current_snapshot
from mcp_endpoint.catalog.toolset import Toolset
from mcp_endpoint.server.exchange import Exchange
from upstreams.auth.oauth.connect_permissions import own_caller_id
from upstreams.protocol.versions import NEWEST_LEGACY

CONSOLE_CALLER = "console-"
# A legacy request needs no header for each argument that a tool marks.
HEADERS = {b"mcp-protocol-version": NEWEST_LEGACY.encode()}


class ConsoleCaller:
    """Its methods run on the server's own event loop, through `async_to_sync`."""

    takes_stream = False
    disconnected = False

    def __init__(self, user: Any, gateway: Gateway, rules: Rules | None = None) -> None:
        name = f"{CONSOLE_CALLER}{user.pk}"
        permissions = Permissions({gateway.pk: rules}, frozenset([gateway.tenant_id]), frozenset())
        self.caller = Caller(own_caller_id(user), name, None, None, permissions)
        self.gateway_id, self.rules = gateway.pk, rules
        self.extra_headers: list[tuple[bytes, bytes]] = []

    async def snapshot(self) -> GatewaySnapshot:
        if snapshot := await current_snapshot(self.gateway_id, self.rules):
            return snapshot
        raise no_such_gateway()

    async def tools(self) -> Toolset:
        return await (await self.snapshot()).tools()

    async def call(self, name: str, arguments: Any) -> str:
        """The JSON-RPC response."""
        arrived = time.monotonic()
        params = {"name": name, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        exchange = Exchange(*await self.admit(arrived), HEADERS, arrived, self)
        answer = await exchange.answer(msgspec.json.encode(request))
        return answer.messages[0].decode(errors="replace")

    async def admit(self, arrived: float) -> tuple[Caller, GatewaySnapshot]:
        snapshot = await self.snapshot()
        authorize(self.caller, snapshot.gateway)
        return self.caller, snapshot

    async def push(self, message: bytes) -> None:
        """The console takes no stream, so notifications are dropped."""

    async def keep_alive(self) -> None:
        pass
