"""Streams that stay open for notifications: a legacy session's GET, and `subscriptions/listen`."""

import asyncio
import contextlib
import secrets
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from gateways.core.errors import Problem, RecordsUnavailable
from gateways.core.json_text import member
from gateways.core.lifecycle import lifecycle
from mcp_endpoint.catalog.change_notifier import change_notifier
from mcp_endpoint.catalog.resource_uris import ResourceUris
from mcp_endpoint.models import Preferences
from mcp_endpoint.relay.bus import EVERYONE, bus
from mcp_endpoint.relay.holder_client import subscribe_on_holder
from mcp_endpoint.relay.notifications import client_features_of, stream_topic
from mcp_endpoint.relay.session_settings import preferences, update_settings
from mcp_endpoint.request import Request
from mcp_endpoint.server.listings import list_offered, list_tools
from mcp_endpoint.server.prompts_and_resources import find_resource, require_resource, text_param
from mcp_endpoint.wire.requests import members_of
from mcp_endpoint.wire.responses import Result, RpcFailure, encode
from upstreams.kinds import Subscription
from upstreams.models import Upstream
from upstreams.protocol import messages, versions
from upstreams.protocol.prompts_and_resources import PROMPTS, RESOURCES, TEMPLATES
from upstreams.subscriptions import RETRY_SECONDS, Subscriptions

MAX_STREAMS = 1000  # of one caller in one worker
MAX_URIS = 256
MAX_URI_LENGTH = 2048
MAX_UNSENT = 1000
MAX_UNSENT_BYTES = 2**20
# How long a client waits for its subscription to be in place at the Upstream.
SUBSCRIBE_SECONDS = 2

LISTS: dict[str, list[Callable[[Request], Awaitable[Result]]]] = {
    "tools": [list_tools],
    "prompts": [partial(list_offered, PROMPTS)],
    "resources": [partial(list_offered, RESOURCES), partial(list_offered, TEMPLATES)],
}

_open_streams: Counter[str] = Counter()


class Stream:
    """One open stream. Its worker detects list changes and subscribes at the Upstreams."""

    def __init__(self, request: Request, lists: list[str], extra_params: dict[str, Any]) -> None:
        self.request = request
        self.uris: list[str] = []
        self.wake = asyncio.Event()
        self._digests: dict[str, int | None] = dict.fromkeys(lists)
        self._extra_params = extra_params
        self._unsent: dict[bytes, None] = {}  # in order, and repeats are sent once
        self._unsent_bytes = 0
        self._subscriptions = Subscriptions()
        self._resource_uris = ResourceUris()
        # By namespace and the Upstream's own URI, the URI that the client subscribed to.
        self._client_uris: dict[tuple[str, str], str] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        caller_id = self.request.caller.id
        if _open_streams[caller_id] >= MAX_STREAMS:
            message = f"This caller already has {MAX_STREAMS} open streams."
            raise RpcFailure(versions.INVALID_REQUEST, message, status=429)
        _open_streams[caller_id] += 1
        try:
            with change_notifier.listening(self.wake.set), contextlib.closing(self._subscriptions):
                yield
        finally:
            _open_streams[caller_id] -= 1
            if not _open_streams[caller_id]:
                del _open_streams[caller_id]

    def notification(self, method: str, **params: Any) -> bytes:
        return messages.encode(method=method, params=params | self._extra_params)

    def add(self, message: bytes) -> None:
        """Queue a subscribed notification. Duplicates merge, which bounds their number."""
        if message not in self._unsent:
            self._unsent[message] = None
            self._unsent_bytes += len(message)
        self.wake.set()

    def add_if_room(self, message: bytes) -> None:
        if len(self._unsent) < MAX_UNSENT and self._unsent_bytes < MAX_UNSENT_BYTES:
            self.add(message)

    async def run(self, refresh: Callable[[], Awaitable[None]]) -> None:
        """Send notifications until the worker stops or the caller loses access."""
        request = self.request
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self.wake.wait()
            self.wake.clear()
            if lifecycle.is_draining:
                return
            try:
                request.caller, request.snapshot = await request.reply.admit(time.monotonic())
                await refresh()
            except RecordsUnavailable:
                continue
            except Problem:
                return
            unsent, self._unsent, self._unsent_bytes = self._unsent, {}, 0
            for message in unsent:
                await request.reply.push(message)

    async def refresh(self) -> None:
        for name, before in self._digests.items():
            self._digests[name] = digest = await self._digest(name)
            if before not in (None, digest):
                self.add(self.notification(f"notifications/{name}/list_changed"))
        if new := await self._subscriptions.keep(await self._wanted_subscriptions()):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SUBSCRIBE_SECONDS):
                    for subscription in new:
                        await subscription.tried.wait()

    async def _digest(self, name: str) -> int:
        """A checksum of this caller's view of the list, so that hidden changes notify nobody."""
        request = self.request
        # Waited for first, or all streams that wait here would go on to compute the same digest.
        await (request.snapshot.tools() if name == "tools" else request.snapshot.offerings())
        digests, key = request.snapshot.digests, (name, request.modern)
        if key not in digests:
            digests[key] = zlib.crc32(encode([await listed(request) for listed in LISTS[name]]))
        return digests[key]

    async def _wanted_subscriptions(self) -> list[Subscription]:
        client_uris = {}
        by_upstream: dict[Upstream, set[str]] = defaultdict(set)
        for uri in self.uris:
            if target := await find_resource(self.request, uri):
                by_upstream[target[0]].add(target[1])
                client_uris[target[0].namespace, target[1]] = uri
        self._client_uris = client_uris
        if not by_upstream:
            return []
        self._resource_uris = (await self.request.snapshot.offerings()).resource_uris
        caller, peer = self.request.caller, await client_features_of(self.request)
        return [
            Subscription(
                one,
                frozenset(uris),
                partial(self._updated, one.namespace),
                caller,
                peer,
                forward=subscribe_on_holder,
            )
            for one, uris in by_upstream.items()
        ]

    def _updated(self, namespace: str, original: str) -> None:
        uri = self._client_uris.get((namespace, original))
        add = self.add if uri else self.add_if_room
        uri = uri or self._resource_uris.exposed(namespace, original)
        add(self.notification("notifications/resources/updated", uri=uri))


async def listen(request: Request) -> Result:
    if not request.reply.takes_stream:
        raise RpcFailure(versions.INVALID_REQUEST, "Accept text/event-stream.", status=406)
    asked = members_of(request.params.get("notifications"), "notifications")
    lists = [name for name in LISTS if member(asked, f"{name}ListChanged", bool)]
    extra_params = {"_meta": {versions.SUBSCRIPTION_ID: request.id}}
    stream = Stream(request, lists, extra_params)
    granted: Result = {f"{name}ListChanged": True for name in lists}
    if uris := member(asked, "resourceSubscriptions", list[str]):
        check_uris(uris)
        stream.uris = [uri for uri in uris if await find_resource(request, uri)]
        granted["resourceSubscriptions"] = stream.uris
    with stream.opened():
        await stream.refresh()
        acknowledgement = "notifications/subscriptions/acknowledged"
        await request.reply.push(stream.notification(acknowledgement, notifications=granted))
        await stream.run(stream.refresh)
    return {"_meta": dict(extra_params["_meta"])}


async def hold_session_stream(request: Request, session: str) -> None:
    stream = Stream(request, list(LISTS), {})
    waiting: list[bytes] = []

    def on_uris_changed(topic: bytes) -> None:
        waiting.append(topic)
        stream.wake.set()

    async def refresh() -> None:
        topics, waiting[:] = waiting[:], []
        settings = await preferences.get(session)
        stream.uris = settings.uris if settings else []
        await stream.refresh()
        for topic in topics:
            await bus.send(EVERYONE, topic.decode())

    await bus.ready()
    with (
        stream.opened(),
        bus.receiving(stream_topic(session), stream.add_if_room),
        bus.receiving(f"uris {session}", on_uris_changed),
    ):
        await refresh()
        await request.reply.keep_alive()
        await stream.run(refresh)


def check_uris(uris: list[str]) -> None:
    if len(uris) > MAX_URIS or any(len(uri) > MAX_URI_LENGTH or "\0" in uri for uri in uris):
        limits = f"{MAX_URIS} URIs of at most {MAX_URI_LENGTH} characters, none of them NUL"
        raise RpcFailure(versions.INVALID_PARAMS, f"A client may subscribe to {limits}.")


async def subscribe(request: Request) -> Result:
    await require_resource(request, request.params)
    return await change_uris(request, set.union)


async def unsubscribe(request: Request) -> Result:
    return await change_uris(request, set.difference)


async def change_uris(request: Request, combine: Callable[..., set[str]]) -> Result:
    """Answers once the session's stream has acted on the change, wherever that stream is held."""
    uri = text_param(request.params, "uri")

    def change(row: Preferences) -> None:
        row.uris = sorted(combine(set(row.uris), {uri}))
        check_uris(row.uris)

    await update_settings(request, change)
    assert request.session is not None
    await bus.ready()
    topic = f"in place {secrets.token_hex(8)}"
    with bus.inbox(topic) as done, contextlib.suppress(TimeoutError):  # it may not be open yet
        await bus.send(EVERYONE, f"uris {request.session.nonce}", topic.encode())
        await asyncio.wait_for(done.get(), SUBSCRIBE_SECONDS)
    return {}
