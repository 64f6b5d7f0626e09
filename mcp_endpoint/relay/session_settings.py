"""What a legacy client sets after its handshake, which its signed session id cannot carry.

Each worker remembers what it has read, and is told of a change. The generations that keep other
records fresh would not do: clients set these all day, and each time every session's would drop.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable

from gateways.core.concurrency import SingleFlight, from_database
from gateways.core.json_text import member
from mcp_endpoint.actions import change_preferences
from mcp_endpoint.models import Preferences
from mcp_endpoint.relay.bus import EVERYONE, bus
from mcp_endpoint.request import Request
from mcp_endpoint.wire.responses import Result, RpcFailure
from upstreams.protocol import versions
from upstreams.protocol.capabilities import LOG_LEVELS

CHANGED = "preferences"
REMEMBER_SECONDS = 60  # in case word of a change was lost
MAX_REMEMBERED = 20_000
# For word of a change to reach the other workers before the client's next request does.
SPREAD_SECONDS = 0.05


class SessionSettings:
    def __init__(self) -> None:
        self._known: OrderedDict[str, tuple[float, Preferences | None]] = OrderedDict()
        self._loads: SingleFlight[str, Preferences | None] = SingleFlight()

    async def get(self, session: str) -> Preferences | None:
        if (known := self._known.get(session)) and known[0] > time.monotonic():
            return known[1]
        loads = self._loads
        row = await loads.run(
            session, lambda: from_database(Preferences.objects.filter(pk=session).first)
        )
        if loads is self._loads:
            self.remember(session, row)
        return row

    def remember(self, session: str, row: Preferences | None) -> None:
        bus.start()
        self._known[session] = time.monotonic() + REMEMBER_SECONDS, row
        self._known.move_to_end(session)
        if len(self._known) > MAX_REMEMBERED:
            self._known.popitem(last=False)

    def forget(self, session: bytes) -> None:
        self._known.pop(session.decode(), None)
        self._loads = SingleFlight()  # those in flight may have read the old row

    def forget_all(self, _: bytes) -> None:
        self._known.clear()


preferences = SessionSettings()


async def update_settings(request: Request, change: Callable[[Preferences], None]) -> None:
    if (session := request.session) is None:
        message = "This needs the Mcp-Session-Id that initialize gave."
        raise RpcFailure(versions.INVALID_REQUEST, message, status=400)
    gateway, caller_id = request.snapshot.gateway, request.caller.id
    await from_database(change_preferences, gateway, caller_id, session.nonce, change)
    await bus.send(EVERYONE, CHANGED, session.nonce.encode())
    await asyncio.sleep(SPREAD_SECONDS)


async def set_log_level(request: Request) -> Result:
    level = member(request.params, "level", str)
    if level not in LOG_LEVELS:
        raise RpcFailure(versions.INVALID_PARAMS, f"level is one of {', '.join(LOG_LEVELS)}.")
    await update_settings(request, lambda row: setattr(row, "log_level", level))
    return {}


async def record_roots_change(request: Request) -> None:
    if request.session and "roots" in request.session.capabilities:
        await update_settings(
            request, lambda row: setattr(row, "roots_revision", row.roots_revision + 1)
        )
