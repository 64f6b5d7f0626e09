"""What a legacy client sets after its handshake, which its signed session id cannot carry.

Each worker caches the rows, and a bus message invalidates one. Generations are not used here:
clients change these settings often, and each change would drop every session's row.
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
CACHE_SECONDS = 60  # in case an invalidation was lost
MAX_CACHED = 20_000
# Time for an invalidation to reach the other workers before the client's next request does.
PROPAGATION_SECONDS = 0.05


class SessionSettings:
    def __init__(self) -> None:
        self._cache: OrderedDict[str, tuple[float, Preferences | None]] = OrderedDict()
        self._loads: SingleFlight[str, Preferences | None] = SingleFlight()

    async def get(self, session: str) -> Preferences | None:
        if (cached := self._cache.get(session)) and cached[0] > time.monotonic():
            return cached[1]
        loads = self._loads
        row = await loads.run(
            session, lambda: from_database(Preferences.objects.filter(pk=session).first)
        )
        if loads is self._loads:
            self.remember(session, row)
        return row

    def remember(self, session: str, row: Preferences | None) -> None:
        bus.start()
        self._cache[session] = time.monotonic() + CACHE_SECONDS, row
        self._cache.move_to_end(session)
        if len(self._cache) > MAX_CACHED:
            self._cache.popitem(last=False)

    def forget(self, session: bytes) -> None:
        self._cache.pop(session.decode(), None)
        self._loads = SingleFlight()  # those in flight may have read the old row

    def forget_all(self, _: bytes) -> None:
        self._cache.clear()


preferences = SessionSettings()


async def update_settings(request: Request, change: Callable[[Preferences], None]) -> None:
    if (session := request.session) is None:
        message = "This needs the Mcp-Session-Id that initialize gave."
        raise RpcFailure(versions.INVALID_REQUEST, message, status=400)
    gateway, caller_id = request.snapshot.gateway, request.caller.id
    await from_database(change_preferences, gateway, caller_id, session.nonce, change)
    await bus.send(EVERYONE, CHANGED, session.nonce.encode())
    await asyncio.sleep(PROPAGATION_SECONDS)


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
