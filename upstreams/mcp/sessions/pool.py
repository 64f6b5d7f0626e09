"""The clients that a worker keeps, one for each Upstream in use and each owner of a session."""

import asyncio
import contextlib
import resource
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from django.conf import settings

from gateways.core.concurrency import from_database, log_errors, spawn
from gateways.core.errors import RecordsUnavailable, ToolFailure
from upstreams.catalog.list_changes import list_changed
from upstreams.mcp.sessions.client import Client
from upstreams.mcp.sessions.directory import RENEW_SECONDS
from upstreams.mcp.sessions.reachability import are_reachable, same_connection
from upstreams.mcp.sessions.server_messages import GATEWAY, SessionOwner
from upstreams.mcp.transports.failures import too_busy
from upstreams.models import Upstream

IDLE_SECONDS = 1800
SWEEP_SECONDS = 30
MAX_CALLS = 4096
MAX_OWNERS = 512


def call_limit() -> int:
    """A call holds two sockets, and one Upstream may have at most half of the worker's."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return MAX_CALLS if descriptors == resource.RLIM_INFINITY else min(MAX_CALLS, descriptors // 4)


@dataclass(slots=True, eq=False)
class UpstreamClients:
    """This worker's clients of one Upstream, and the count of their calls."""

    clients: dict[SessionOwner, "PooledClient"] = field(default_factory=dict)
    limit: int = field(default_factory=call_limit)
    calls: int = 0
    # The settings under which it issued a session id, although its catalog says nothing of those.
    issued_session_id: dict[str, object] | None = None

    def unused(self) -> list["PooledClient"]:
        return [pooled for pooled in self.clients.values() if not pooled.calls]

    def evict_idle(self) -> None:
        """Close the session that has been idle longest, of the caller who has the most."""
        counts = Counter(owner.caller_id for owner in self.clients)
        if unused := self.unused():
            min(unused, key=lambda one: (-counts[one.owner.caller_id], one.last_used)).retire()


@dataclass(slots=True, eq=False)
class PooledClient:
    client: Client
    upstream: Upstream
    owner: SessionOwner
    group: UpstreamClients
    calls: int = 0
    last_used: float = field(default_factory=time.monotonic)
    retired: bool = False
    # Set when its owner's session has become another client's, here or in another worker.
    moved: asyncio.Event = field(default_factory=asyncio.Event)

    def __enter__(self) -> Client:
        self.calls += 1
        self.group.calls += 1
        return self.client

    def __exit__(self, *_: object) -> None:
        self.calls -= 1
        self.group.calls -= 1
        self.last_used = time.monotonic()
        if self.retired and not self.calls:
            spawn(self.client.close())

    def retire(self) -> None:
        """Leave the pool, and close the client as soon as its calls have ended."""
        if not self.retired:
            self.leave_pool()
            if not self.calls:
                spawn(self.client.close())

    def leave_pool(self) -> None:
        self.retired = True
        del self.group.clients[self.owner]
        if self.client.entry:
            self.client.entry.is_retired = True

    def move(self) -> None:
        self.retire()
        self.moved.set()

    def has_expired(self) -> bool:
        is_process = self.upstream.settings["transport"] == "stdio"
        limit: int = settings.STDIO_IDLE_SECONDS if is_process else IDLE_SECONDS
        return time.monotonic() - self.last_used > limit

    async def renew(self) -> None:
        """Renew the directory entry, and take it over if it has no holder. Raises ToolFailure."""
        entry = self.client.entry
        if self.retired or not (entry and (entry.resumable or entry.is_held_here)):
            return
        idle = 0 if self.calls else time.monotonic() - self.last_used
        await entry.sync(idle=idle, max_age=1)
        if entry.is_held_here and entry.state and not self.retired:
            self.last_used = max(self.last_used, entry.used_elsewhere_at)
            await self.client.connect()  # a new holder opens the session's stream


class Pool:
    def __init__(self) -> None:
        self._by_upstream: defaultdict[str, UpstreamClients] = defaultdict(UpstreamClients)
        self._sweeper: asyncio.Task[None] | None = None

    def client_for(self, upstream: Upstream, owner: SessionOwner = GATEWAY) -> PooledClient:
        """Use the result in a `with` block, which keeps the client open. Raises ToolFailure.

        Each owner gets a client, and so a session, that no other owner uses.
        """
        group = self._by_upstream[upstream.id]
        if group.calls >= group.limit:
            raise too_busy(f"One worker holds at most {group.limit:,} calls to an Upstream.")
        pooled = group.clients.get(owner)
        if pooled and (pooled.upstream is upstream or same_connection(pooled.upstream, upstream)):
            pooled.upstream = upstream
            return pooled
        client = Client(upstream, owner, partial(list_changed, upstream.id))
        if pooled:
            pooled.retire()
        elif len(group.clients) > MAX_OWNERS:
            group.evict_idle()
        pooled = group.clients[owner] = PooledClient(client, upstream, owner, group)
        if client.entry:
            client.entry.on_displaced = pooled.move
        if self._sweeper is None:
            self._sweeper = spawn(self._sweep())
            spawn(self._keep_renewing())
        return pooled

    def has_issued_session_id(self, upstream: Upstream) -> bool:
        group = self._by_upstream.get(upstream.id)
        return group is not None and group.issued_session_id == upstream.settings

    def _all_clients(self) -> list[PooledClient]:
        return [each for group in self._by_upstream.values() for each in group.clients.values()]

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, settings.STDIO_IDLE_SECONDS))
            for upstream_id, group in list(self._by_upstream.items()):
                for pooled in filter(PooledClient.has_expired, group.unused()):
                    with log_errors("Closing an idle session"):
                        pooled.retire()
                if not group.clients and not group.calls:
                    del self._by_upstream[upstream_id]
            self.close_revoked()

    async def _keep_renewing(self) -> None:
        while settings.REDIS_URL:
            await asyncio.sleep(RENEW_SECONDS)
            for pooled in self._all_clients():
                # RuntimeError: it was closed meanwhile.
                with (
                    log_errors("Renewing a session"),
                    contextlib.suppress(ToolFailure, RuntimeError),
                ):
                    await pooled.renew()

    def close_revoked(self) -> None:
        """Close the sessions that a change of Upstream, caller or account has cut off."""
        if self._by_upstream:
            spawn(self._retire_revoked())

    async def _retire_revoked(self) -> None:
        # Taken first: a client made during the read may be newer than what the read finds.
        held = self._all_clients()
        with contextlib.suppress(RecordsUnavailable):
            sessions = [(pooled.upstream, pooled.owner) for pooled in held]
            verdicts = await from_database(are_reachable, sessions)
            for pooled, is_reachable in zip(held, verdicts, strict=True):
                if not is_reachable:
                    pooled.retire()

    async def hand_over(self) -> list[tuple[Upstream, SessionOwner]]:
        """Release the sessions that other workers can resume, and return those held here."""
        entries = {pooled: pooled.client.entry for pooled in self._all_clients()}
        resumable = {pooled: entry for pooled, entry in entries.items() if entry and entry.state}
        held = [(one.upstream, one.owner) for one, entry in resumable.items() if entry.is_held_here]
        for pooled in resumable:
            pooled.leave_pool()
        await asyncio.gather(*(pooled.client.close(end_session=False) for pooled in resumable))
        return held

    async def close(self) -> None:
        await asyncio.gather(*(pooled.client.close() for pooled in self._all_clients()))


pool = Pool()
