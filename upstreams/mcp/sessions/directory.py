"""Which worker holds each session with an Upstream, and how the others can resume it.

The entries are in Redis. A deployment without Redis has one worker, and needs none.
"""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec
from django.conf import settings

from gateways.core.concurrency import spawn
from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt
from gateways.core.lifecycle import WORKER_ID
from upstreams.kinds import HeldElsewhere, holder_unreachable
from upstreams.mcp.sessions.server_messages import SessionOwner
from upstreams.models import Upstream

logger = logging.getLogger(__name__)

# A call relies on a read of its entry for this long.
FRESH_SECONDS = 0.25
# Entries are renewed this often, and a worker that misses a few renewals counts as gone.
RENEW_SECONDS = 5
REDIS_SECONDS = 2
CONNECTIONS = 8

# An entry is a hash: `holder`, the end of its `lease`, the encrypted `state` of an HTTP session,
# and for each user the time of its last call. A user is a worker's id, a space and a token.
PREAMBLE = f"""
local key, ask = KEYS[1], cjson.decode(ARGV[1])
local now, lease_seconds = tonumber(redis.call('TIME')[1]), {4 * RENEW_SECONDS}
local function field(name) return redis.call('HGET', key, name) or '' end
local function idle_elsewhere()
  local latest = 0
  for _, name in ipairs(redis.call('HKEYS', key)) do
    if name:sub(1, 5) == 'used ' and name ~= 'used ' .. ask.user then
      local used = tonumber(field(name))
      if used < now - 3600 then redis.call('HDEL', key, name) end
      latest = math.max(latest, used)
    end
  end
  return now - latest
end
local holder, state, lease = field('holder'), field('state'), tonumber(field('lease'))
"""
SYNC = f"""{PREAMBLE}
if not lease then  -- it is new, or Redis has lost it
  holder, state, lease = ask.holder, ask.state, now + lease_seconds
end
if state == ask.lost then state = '' end
if state == '' and ask.new ~= '' then holder, state = ask.user, ask.new end
if holder == ask.dead or (ask.resumable and lease < now) then holder = '' end
local is_vacant = holder == '' or holder:match('%S+') == ask.user:match('%S+')
if is_vacant and ask.claims then holder = ask.user end
if holder == ask.user then lease = now + lease_seconds end
redis.call('HSET', key, 'holder', holder, 'state', state, 'lease', lease)
redis.call('HSET', key, 'used ' .. ask.user, now - ask.idle)
redis.call('EXPIRE', key, 3600)
return {{holder, state, idle_elsewhere()}}
"""
RELEASE = f"""{PREAMBLE}
if not lease then return 0 end
redis.call('HDEL', key, 'used ' .. ask.user)
if holder ~= ask.user and holder ~= '' then return 0 end
local ends = ask.ends and state == ask.state and idle_elsewhere() > lease_seconds
redis.call('HSET', key, 'holder', '', 'state', ends and '' or state)
return ends and 1 or 0
"""


class Directory:
    """After a failure nobody waits for Redis again until it has answered a probe."""

    is_down = False

    @cached_property
    def _redis(self) -> Any:
        from redis.asyncio import BlockingConnectionPool, Redis  # an embedded server never needs it

        pool = BlockingConnectionPool.from_url(
            str(settings.REDIS_URL), max_connections=CONNECTIONS, decode_responses=True
        )
        return Redis(connection_pool=pool)

    async def run(self, script: str, key: str, **arguments: Any) -> Any:
        """None while Redis is down."""
        if self.is_down:
            return None
        run = self._redis.register_script(script)
        try:
            async with asyncio.timeout(REDIS_SECONDS):
                return await run([key], [msgspec.json.encode(arguments)])
        except Exception as error:  # naming redis's exceptions would import it eagerly
            if not self.is_down:
                logger.warning("Sessions stay in their workers until Redis answers: %r", error)
                self.is_down = True
                spawn(self._probe())
            return None

    async def _probe(self) -> None:
        while self.is_down:
            await asyncio.sleep(FRESH_SECONDS)
            write = self._redis.set("contextgw:session:probe", "", ex=1)  # it may be full
            probe = asyncio.wait_for(write, REDIS_SECONDS)
            [outcome] = await asyncio.gather(probe, return_exceptions=True)
            self.is_down = isinstance(outcome, Exception)


directory = Directory()


class SavedSession(msgspec.Struct):
    session_id: str
    modern: bool
    server: dict[str, Any]


class DirectoryEntry:
    """A client's view of its session's entry. While Redis is down, it acts on what it last saw."""

    def __init__(self, upstream: Upstream, owner: SessionOwner, *, resumable: bool) -> None:
        identity = [upstream.id, upstream.settings, upstream.sealed_secrets, owner]
        digest = hashlib.sha256(msgspec.json.encode(identity, order="deterministic")).hexdigest()
        self._key = f"contextgw:session:{digest}"
        self._user = f"{WORKER_ID} {secrets.token_hex(4)}"
        self._is_private = owner.is_private
        self._lock = asyncio.Lock()
        self._synced_at = float("-inf")
        # The states of a session that has ended, and of one that is not yet saved in Redis.
        self._lost = self._new = ""
        self.resumable = resumable
        self.holder = self.state = ""
        self.used_elsewhere_at = float("-inf")
        self.is_retired = False
        self.on_displaced: Callable[[], None] = lambda: None

    @property
    def is_held_here(self) -> bool:
        return self.holder == self._user

    async def locate(self, *, needs_holder: bool) -> None:
        """Returns if a request can be sent from here. Raises HeldElsewhere or ToolFailure."""
        needs_holder |= not self.resumable
        if needs_holder and not self.is_held_here:
            await self.sync()
        elif time.monotonic() - self._synced_at > FRESH_SECONDS:
            await self.sync(max_age=FRESH_SECONDS)
        if self.is_held_here or not needs_holder:
            return
        if not directory.is_down:
            worker = self.holder.partition(" ")[0] or WORKER_ID  # whose next client claims it
            raise HeldElsewhere(worker, take_over=partial(self.sync, dead=self.holder))
        if not self.resumable:
            if self._is_private:
                raise holder_unreachable()
            self.holder = self._user  # temporarily, until Redis is back

    async def sync(self, *, idle: float = 0, dead: str = "", max_age: float = 0) -> None:
        """Report the last use, read the entry, and become its holder if it has none."""
        async with self._lock:
            began, was_held_here = time.monotonic(), self.is_held_here
            if began - self._synced_at < max_age:
                return
            known = {"holder": self.holder, "state": self.state, "resumable": self.resumable}
            changes = {"lost": self._lost, "new": self._new, "dead": dead, "idle": int(idle)}
            claims = not self.is_retired
            found = await directory.run(
                SYNC, self._key, user=self._user, claims=claims, **known, **changes
            )
            if found is None:
                self.holder = self.holder or self._user
                self.state = self._new or ("" if self.state == self._lost else self.state)
                return
            self.holder, self.state, idle_elsewhere = found
            self._synced_at, self.used_elsewhere_at = began, began - idle_elsewhere
            if self._new == changes["new"]:
                self._new = ""
        if was_held_here and not self.is_held_here:
            self.on_displaced()

    async def saved_session(self) -> SavedSession | None:
        if state := self.state:
            try:
                return msgspec.json.decode(decrypt(state)[self._key], type=SavedSession)
            except (UnreadableSecrets, KeyError):
                await self.discard(state)
        return None

    async def save(self, session: SavedSession) -> str:
        """Returns its state, which becomes the entry's unless another worker was quicker."""
        # Encrypted, since a session id lets whoever has it into the session.
        state = self._new = encrypt({self._key: msgspec.json.encode(session).decode()})
        await self.sync()
        return state

    async def discard(self, state: str) -> None:
        self._lost = state
        if self._new == state:
            self._new = ""
        await self.sync()

    async def release(self, *, end_session: bool) -> bool:
        """Whether the session is to be ended, which it is not while another worker uses it."""
        async with self._lock:
            arguments = {"user": self._user, "state": self.state, "ends": end_session}
            return bool(await directory.run(RELEASE, self._key, **arguments) or self._new)
