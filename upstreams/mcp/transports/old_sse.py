"""The transport of 2024-11-05: one long-lived GET to receive messages, a POST to send each."""

import asyncio
import contextlib

from aiohttp import ClientResponse
from yarl import URL

from gateways.core.outbound.http import CONNECT_TIMEOUT_SECONDS, HttpClient
from upstreams.auth.url_secrets import with_missing_parameters
from upstreams.kinds import Call
from upstreams.mcp.transports.base import MAX_RESPONSE_BYTES, Link, Listener
from upstreams.mcp.transports.event_stream import EventParser
from upstreams.mcp.transports.flow_control import CHUNK_BYTES, CircuitBreaker, InboundMeter
from upstreams.mcp.transports.multiplex import MultiplexedLink
from upstreams.mcp.transports.safe_to_resend import classify
from upstreams.mcp.transports.streamable_http import (
    StreamableHttp,
    drain,
    is_event_stream,
    post,
    read_events,
    read_http_error,
)
from upstreams.protocol.messages import InvalidMessage

NOT_OLD_SSE = "It names no address for messages; its transport may be streamable-http."


class OldSse(StreamableHttp):
    may_be_modern = False
    resumable = False

    async def open(self, listener: Listener) -> Link:
        headers = self._credentials.headers
        stream = await self._client.request(
            "GET", headers={"Accept": "text/event-stream"} | headers
        )
        try:
            if stream.status != 200:
                raise await read_http_error(stream)
            events = EventParser(MAX_RESPONSE_BYTES)
            target = await message_url(stream, events, self._client.url)
        except BaseException:
            stream.close()
            raise
        target = with_missing_parameters(target, self._credentials.query)
        return SseLink(listener, self._meter, self._client, headers, target, stream, events)


async def message_url(stream: ClientResponse, events: EventParser, endpoint: URL) -> URL:
    received = 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            while is_event_stream(stream) and not events.endpoint and received < CHUNK_BYTES:
                chunk = await stream.content.read(CHUNK_BYTES)
                received += len(chunk) or CHUNK_BYTES
                events.feed(chunk)
    if not events.endpoint:
        raise InvalidMessage(NOT_OLD_SSE)
    with contextlib.suppress(ValueError):
        url = endpoint.join(URL(events.endpoint.decode().strip()))
        # Messages carry the Upstream's credential, so they go nowhere but to the Upstream.
        if (url.scheme, url.host, url.port) == (endpoint.scheme, endpoint.host, endpoint.port):
            return url.with_user(None)
    raise InvalidMessage("Its address for messages is not on the endpoint's origin.")


class SseLink(MultiplexedLink):
    def __init__(
        self,
        listener: Listener,
        meter: InboundMeter,
        client: HttpClient,
        credentials: dict[str, str],
        target: URL,
        stream: ClientResponse,
        events: EventParser,
    ) -> None:
        super().__init__(listener, meter)
        self._client = client
        self._headers = {"Content-Type": "application/json"} | credentials
        self._target = target
        self._breaker = CircuitBreaker()
        self._stream = stream
        self._events = events

    async def _read(self) -> str:
        await read_events(self._stream, self._events, self._meter, self._receive)
        return "It closed its event stream."

    async def _post(self, body: bytes, call: Call | None) -> None:
        response = await post(self._client, self._breaker, body, self._headers, call, self._target)
        async with response:
            if response.status < 300:
                return await drain(response)
            raise classify(await read_http_error(response), has_session=True)

    def _close_stream(self) -> None:
        self._stream.close()
