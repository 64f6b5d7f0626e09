"""The MCP endpoint's HTTP side: who may post, and whether the reply is JSON or a stream."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain

from channels.generic.http import AsyncHttpConsumer

from gateways.access import Caller, authenticate, authorize
from gateways.actions.gateways import no_such_gateway
from gateways.core.concurrency import spawn
from gateways.core.errors import Problem, RecordsUnavailable
from gateways.core.fairness import Requester
from gateways.core.inbound.asgi import Headers, Message, Receive, Send, read_body
from gateways.core.inbound.client_socket import ClientSocket, body_messages, client_socket
from gateways.core.inbound.response_budget import SMALL_BYTES, budget
from gateways.freshness import LEASE_SECONDS, lease
from mcp_endpoint.catalog.change_notifier import change_notifier
from mcp_endpoint.catalog.snapshot import GatewaySnapshot, snapshots
from mcp_endpoint.relay.deferred_timers import slow_requests
from mcp_endpoint.server.exchange import Exchange, HttpAnswer, access_ended

MAX_BODY_BYTES = 4 * 2**20
KEEP_ALIVE_SECONDS = 15

JSON_TYPE = (b"content-type", b"application/json")
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class McpConsumer(AsyncHttpConsumer):
    """Replaces the stock receive loop, which buffers any body, hops to a thread for each
    message, and cannot see a disconnect while it is answering."""

    channel_layer_alias = None

    def __init__(self, gateway_id: str, headers: Headers) -> None:
        self.gateway_id = gateway_id
        self.headers = headers
        self.extra_headers: list[tuple[bytes, bytes]] = []
        self.streaming = self.disconnected = False
        self.refusal: Problem | None = None  # if the caller lost the Gateway while streaming
        self.task: asyncio.Task[None] | None = None  # while it works on the answer
        self.watcher: asyncio.Task[None] | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Raises a Problem for a request that is refused before any MCP message."""
        self.scope, self.base_send = scope, send
        arrived = time.monotonic()
        caller, snapshot = self.admitted = await self.admit(arrived)
        headers = self.headers
        is_session_stream = scope["method"] == "GET" and bool(headers.get(b"mcp-session-id"))
        self.takes_json, self.takes_stream = (
            negotiate_session_stream(headers.get(b"accept"))
            if is_session_stream
            else negotiate(scope["method"], headers.get(b"content-type"), headers.get(b"accept"))
        )
        body = await read_body(receive, self.headers, MAX_BODY_BYTES)
        if budget.congested:
            await budget.wait_for_room(self.requester)
        if (now := time.monotonic()) - arrived > LEASE_SECONDS:
            # Otherwise a request held open could be finished long after its key was revoked.
            caller, snapshot = await self.admit(now)

        exchange = Exchange(caller, snapshot, self.headers, arrived, self)
        task = asyncio.current_task()
        assert task is not None
        self.task = task
        start_watching = partial(self.start_watching, receive, exchange)
        waiting = slow_requests.add(task.get_loop(), start_watching)
        try:
            answer = await (exchange.hold_stream() if is_session_stream else exchange.answer(body))
        except asyncio.CancelledError:
            if not (self.disconnected or self.refusal) or task.uncancel():
                raise
            if self.refusal is None:
                return
            answer = access_ended(b"" if is_session_stream else body, self.refusal)
        finally:
            self.task = None
            waiting.discard(start_watching)
            if self.watcher:
                self.watcher.cancel()
        await self.finish(answer)

    @property
    def requester(self) -> Requester:
        """Whom memory is charged to. Known before the body is read."""
        caller, snapshot = self.admitted
        return Requester(str(snapshot.gateway.tenant_id), caller.id)

    async def admit(self, arrived: float) -> tuple[Caller, GatewaySnapshot]:
        await lease.confirm(arrived)
        caller = await authenticate(self.headers, self.gateway_id)
        snapshot = await snapshots.get(self.gateway_id)
        if snapshot is None:
            raise no_such_gateway()
        if rules := authorize(caller, snapshot.gateway):
            snapshot = await snapshot.narrowed(rules)
        return caller, snapshot

    def start_watching(self, receive: Receive, exchange: Exchange) -> None:
        self.watcher = asyncio.create_task(self.watch(receive, exchange))

    async def watch(self, receive: Receive, exchange: Exchange) -> None:
        """Notice a disconnect or a revocation, and keep proxies from closing a long call."""
        with change_notifier.listening(self.on_configuration_change):
            while not self.disconnected:
                try:
                    async with asyncio.timeout(KEEP_ALIVE_SECONDS):
                        self.disconnected = (await receive())["type"] == "http.disconnect"
                except TimeoutError:
                    await self.keep_alive()
        if exchange.disconnect_cancels:
            self.cancel_request()

    def on_configuration_change(self) -> None:
        if self.streaming:
            spawn(self.may_stream())

    def cancel_request(self) -> None:
        task, self.task = self.task, None
        if task:
            task.cancel()

    async def recheck_access(self) -> Problem | None:
        """Return the refusal if the caller has lost access since the request began."""
        try:
            await self.admit(time.monotonic())
        except RecordsUnavailable:
            pass  # a database outage must not end a running call
        except Problem as problem:
            return problem
        return None

    async def may_stream(self) -> bool:
        """Whether events may be streamed. Cancels the request if its caller has lost access."""
        if not self.takes_stream or self.task is None:
            return False
        if problem := await self.recheck_access():
            self.refusal = problem
            self.cancel_request()
            await asyncio.sleep(0)  # if this is the cancelled task, it stops here
        return self.task is not None

    async def push(self, message: bytes) -> None:
        if await self.may_stream():
            await self.stream(event(message))

    async def keep_alive(self) -> None:
        if await self.may_stream():
            await self.stream(b": keep-alive\n\n")

    async def stream(self, text: bytes, *, more: bool = True) -> None:
        if self.disconnected:
            return
        start = None
        if not self.streaming:
            self.streaming = True
            headers = STREAM_HEADERS + self.extra_headers
            start = {"type": "http.response.start", "status": 200, "headers": headers}
        if len(text) > SMALL_BYTES:
            await self.send_large(start, text, more=more)
            return
        if start:
            await self.base_send(start)
        await self.send_body(text, more_body=more)

    async def send_large(self, start: Message | None, body: bytes, *, more: bool = False) -> None:
        """Returns once the client has taken nearly all of the body, or is gone."""
        client = client_socket(self.scope)
        with budget.holding(client, self.requester, len(body)), self.watching_access(client):
            for message in chain([start] if start else [], body_messages(client, body, more=more)):
                if client and client.closed:
                    return
                await self.base_send(message)

    @contextmanager
    def watching_access(self, client: ClientSocket | None) -> Iterator[None]:
        """Drop the connection if access ends, so that a slow reader cannot pin its response."""

        async def drop_if_refused() -> None:
            if await self.recheck_access() and client and client.buffered():
                client.drop()

        with change_notifier.listening(lambda: spawn(drop_if_refused())):
            try:
                yield
            finally:
                client = None  # a proxy may now use the connection for another caller

    async def finish(self, answer: HttpAnswer) -> None:
        status, messages = answer.status, answer.messages
        # A cancelled request gets no response, which only an empty stream can express.
        if self.streaming or (status == 200 and not (self.takes_json and messages)):
            events = b"".join(map(event, messages))
            messages.clear()  # only one copy waits for the client
            await self.stream(events, more=False)
            return
        body = b",".join(messages)
        if answer.is_batch and messages:
            body = b"[%s]" % body
            messages.clear()
        headers = [JSON_TYPE] if body else []
        headers += [(b"content-length", b"%d" % len(body)), *self.extra_headers]
        start = {"type": "http.response.start", "status": status, "headers": headers}
        if len(body) > SMALL_BYTES:
            await self.send_large(start, body)
            return
        await self.base_send(start)
        await self.base_send({"type": "http.response.body", "body": body})


def event(message: bytes) -> bytes:
    # Relayed JSON may be indented. In JSON a bare line break is only ever white space.
    return b"event: message\ndata: %s\n\n" % message.replace(b"\n", b" ").replace(b"\r", b" ")


@lru_cache(maxsize=64)
def negotiate(method: str, content_type: bytes | None, accept: bytes | None) -> tuple[bool, bool]:
    """Whether the client takes JSON, and whether it takes an event stream."""
    if method != "POST":
        problem = Problem(405, "method-not-allowed", "Send MCP messages with POST.")
        problem.headers["Allow"] = "POST"
        raise problem
    if media_types(content_type or b"") != {b"application/json"}:
        raise Problem(415, "unsupported-media-type", "Content-Type must be application/json.")
    accepted = media_types(accept or b"*/*")
    takes_json = bool(accepted & {b"application/json", b"application/*", b"*/*"})
    takes_stream = bool(accepted & {b"text/event-stream", b"text/*"})
    if not (takes_json or takes_stream):
        raise Problem(406, "not-acceptable", "Accept application/json and text/event-stream.")
    return takes_json, takes_stream


def negotiate_session_stream(accept: bytes | None) -> tuple[bool, bool]:
    if not media_types(accept or b"*/*") & {b"text/event-stream", b"text/*", b"*/*"}:
        raise Problem(406, "not-acceptable", "Accept text/event-stream.")
    return False, True


def media_types(header: bytes) -> set[bytes]:
    return {item.partition(b";")[0].strip().lower() for item in header.split(b",")}
