"""Keeps a stream open to an Upstream for notifications, shared by a client's subscribers."""

import asyncio
import contextlib
import time

from gateways.core.concurrency import log_errors, spawn
from gateways.core.errors import ToolFailure
from upstreams.kinds import HeldElsewhere, Subscription
from upstreams.mcp.sessions.client import Client
from upstreams.mcp.sessions.pool import PooledClient, pool
from upstreams.mcp.sessions.routing import owner_for
from upstreams.mcp.sessions.session import Session
from upstreams.mcp.transports.failures import REQUEST_ERRORS
from upstreams.protocol.messages import Message
from upstreams.subscriptions import RETRY_SECONDS

FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 30
REQUEST_SECONDS = 20
LISTS = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}

_streams: dict[PooledClient, "NotificationStream"] = {}


async def follow_session(subscription: Subscription) -> None:
    """Subscribe on the session of the caller's calls, since some servers notify only that one."""
    upstream, caller, peer = subscription.upstream, subscription.caller, subscription.peer
    while True:
        backoff: float = RETRY_SECONDS
        with log_errors("Following a session"), contextlib.suppress(ToolFailure):
            pooled = pool.client_for(
                upstream, owner_for(upstream, caller, peer, subscription.account)
            )
            try:
                await subscribe_until_moved(pooled, subscription)
                backoff = 0
            except HeldElsewhere as held:
                if subscription.forward:  # the holder follows the lists itself
                    await subscription.forward(subscription, held)
                    backoff = FIRST_RETRY_SECONDS
        if backoff:
            subscription.tried.set()
        await asyncio.sleep(backoff)


async def subscribe_until_moved(pooled: PooledClient, subscription: Subscription) -> None:
    if entry := pooled.client.entry:
        await entry.locate(needs_holder=True)
    if not pooled.retired:
        stream = _streams.get(pooled) or NotificationStream(pooled)
        stream.subscriptions.add(subscription)
        stream.changed.set()
        try:
            await pooled.moved.wait()
        finally:
            stream.subscriptions.discard(subscription)
            stream.changed.set()


class NotificationStream:
    def __init__(self, pooled: PooledClient) -> None:
        self.subscriptions: set[Subscription] = set()
        self.changed = asyncio.Event()
        self._subscribed: set[str] = set()  # in a legacy session
        self._caught_up = False
        _streams[pooled] = self
        spawn(self._run(pooled))

    async def _run(self, pooled: PooledClient) -> None:
        try:
            with pooled as client:
                client.router.on_updated = self._updated
                await self._reconnect_forever(client)
        finally:
            del _streams[pooled]

    async def _reconnect_forever(self, client: Client) -> None:
        backoff = FIRST_RETRY_SECONDS
        while self.subscriptions:
            began, self._caught_up = time.monotonic(), False
            # RuntimeError: the client was closed, as the worker is stopping.
            with (
                log_errors("Listening to an Upstream"),
                contextlib.suppress(ToolFailure, HeldElsewhere, RuntimeError, *REQUEST_ERRORS),
            ):
                session = await client.connect()
                await (self._listen if session.modern else self._subscribe)(client, session)
            for subscription in self.subscriptions:
                subscription.tried.set()
            if time.monotonic() - began > LAST_RETRY_SECONDS:
                backoff = FIRST_RETRY_SECONDS
            if self.subscriptions:
                self.changed.clear()
                await wait_for_any(self.changed, timeout=backoff)
            backoff = min(2 * backoff, LAST_RETRY_SECONDS)

    def _updated(self, uri: str) -> None:
        # An update may name a part of the resource that was subscribed to.
        wholes = {uri[:end] for end, mark in enumerate(uri[:2048]) if mark in "/?#"}
        names = {uri, *wholes, *(f"{whole}/" for whole in wholes)}
        for subscription in self.subscriptions:
            if not names.isdisjoint(subscription.uris):
                subscription.on_updated(uri)

    def _wanted(self) -> tuple[list[Subscription], set[str]]:
        self.changed.clear()
        return list(self.subscriptions), {uri for one in self.subscriptions for uri in one.uris}

    def _mark_established(self, client: Client, subscriptions: list[Subscription]) -> None:
        for subscription in subscriptions:
            subscription.tried.set()
        if not self._caught_up and any(one.lists for one in subscriptions):
            self._caught_up = True
            client.router.on_list_changed()  # a list may have changed while the stream was closed

    async def _listen(self, client: Client, session: Session) -> None:
        """A modern stream's filter is fixed, so a new stream takes over from the last."""
        with contextlib.ExitStack() as streams:
            current, ended = None, asyncio.Event()
            while self.subscriptions and not ended.is_set():
                subscriptions, uris = self._wanted()
                lists = LISTS if any(one.lists for one in subscriptions) else {}
                wanted = {**lists, "resourceSubscriptions": sorted(uris)}
                if wanted != current:
                    with streams.pop_all():
                        current, ended = wanted, await open_stream(client, session, wanted, streams)
                if not ended.is_set():
                    self._mark_established(client, subscriptions)
                await wait_for_any(self.changed, ended)

    async def _subscribe(self, client: Client, session: Session) -> None:
        await request_ignoring_rpc_error(client, "ping", {})  # detects a lost session
        session = await client.connect()
        await session.listen()
        renewed: set[str] = set()
        while True:
            subscriptions, uris = self._wanted()
            for uri in self._subscribed - uris:
                await request_ignoring_rpc_error(client, "resources/unsubscribe", {"uri": uri})
            self._subscribed = uris
            for uri in uris - renewed:
                await request_ignoring_rpc_error(client, "resources/subscribe", {"uri": uri})
            renewed = uris
            if not subscriptions or session.stream_closed.is_set():
                return
            self._mark_established(client, subscriptions)
            await wait_for_any(self.changed, session.stream_closed)


async def open_stream(
    client: Client, session: Session, wanted: dict[str, object], streams: contextlib.ExitStack
) -> asyncio.Event:
    """Wait until the Upstream acknowledges the stream. Returns an event set at its end."""
    acknowledged, ended = asyncio.Event(), asyncio.Event()

    async def dispatch(message: Message) -> None:
        acknowledged.set()
        await client.router.dispatch(session.link, message)

    async def hold() -> None:
        with contextlib.suppress(ToolFailure, *REQUEST_ERRORS):
            await client.listen(session, wanted, dispatch)
        ended.set()

    streams.callback(spawn(hold()).cancel)
    await wait_for_any(acknowledged, ended, timeout=REQUEST_SECONDS)
    return ended


async def request_ignoring_rpc_error(client: Client, method: str, params: dict[str, str]) -> None:
    """One URI that the Upstream refuses must not cost the others their subscriptions."""
    try:
        async with asyncio.timeout(REQUEST_SECONDS):
            await client.request(method, params)
    except ToolFailure as failure:
        if "upstreamCode" not in failure.details:
            raise


async def wait_for_any(*events: asyncio.Event, timeout: float | None = None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
