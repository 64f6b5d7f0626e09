"""Streamable HTTP: one POST, answered by JSON or by an event stream."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from gateways.core.concurrency import spawn
from gateways.core.errors import ToolFailure, printable
from gateways.core.json_text import member
from gateways.core.outbound.http import HttpClient, ResponseTooLarge, on_connected, read_limited
from upstreams.auth.credentials import Credentials
from upstreams.auth.oauth.token_sources import token_source
from upstreams.kinds import Call
from upstreams.mcp.transports.base import (
    BEST_EFFORT_SECONDS,
    MAX_ERROR_BYTES,
    MAX_RESPONSE_BYTES,
    HttpError,
    Link,
    Listener,
    StreamEnded,
    Transport,
)
from upstreams.mcp.transports.event_stream import EventParser
from upstreams.mcp.transports.failures import NEVER_CONNECTED, failure_for
from upstreams.mcp.transports.flow_control import CHUNK_BYTES, CircuitBreaker, InboundMeter
from upstreams.mcp.transports.oauth import with_access_token
from upstreams.mcp.transports.safe_to_resend import classify
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.messages import InvalidMessage, Message, encode, parse_message
from upstreams.protocol.param_headers import encode_value

DEFAULT_RETRY_MILLISECONDS = 1000
MAX_EMPTY_RESUMES = 3
THREADED_JOIN_BYTES = 4 * 2**20  # joining more on the event loop stalls other calls
SESSION_ID = "Mcp-Session-Id"
HEADER_TEXT = re.compile("[ -~]{1,512}")


class StreamableHttp(Transport):
    resumable = True

    def __init__(self, upstream: Upstream, account: str) -> None:
        self._credentials = Credentials(upstream)
        self._meter = InboundMeter.of(upstream.id)
        self._oauth = oauth = token_source(upstream, account)
        self._client = HttpClient(
            self._credentials.url,
            upstream.tenant,
            tls=self._credentials.tls(),
            middlewares=[partial(with_access_token, oauth)] if oauth else [],
        )

    async def open(self, listener: Listener) -> Link:
        return HttpLink(self._client, self._credentials.headers, listener, self._meter)

    def quote(self, text: str) -> str:
        return self._credentials.quote(text, self._oauth.tokens.access if self._oauth else "")

    async def close(self) -> None:
        await self._client.close()
        if self._oauth:
            await self._oauth.finish()


class HttpLink(Link):
    def __init__(
        self,
        client: HttpClient,
        credentials: dict[str, str],
        listener: Listener,
        meter: InboundMeter,
    ) -> None:
        self._client = client
        self._meter = meter
        self._breaker = CircuitBreaker()
        self._listener = listener
        self._modern = False
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            **credentials,
        }

    def set_protocol_version(self, version: str | None) -> None:
        self._modern = version == versions.MODERN
        self._headers.pop("Mcp-Protocol-Version", None)
        if version:
            self._headers["Mcp-Protocol-Version"] = version

    def resume(self, session_id: str) -> None:
        if session_id:
            self.session_id = self._headers[SESSION_ID] = session_id

    async def request(
        self,
        request_id: int,
        method: str,
        params: dict[str, Any],
        listener: Listener,
        call: Call | None = None,
    ) -> Message:
        body = encode(id=request_id, method=method, params=params)
        headers = self._headers
        if self._modern:
            headers = headers | modern_headers(method, params, call)
        if call and "traceparent" in call.meta:
            headers = headers | trace_headers(call)
        response = await post(self._client, self._breaker, body, headers, call)
        try:
            if response.status != 200:
                raise await self._refusal(response)
            if method == "initialize":
                self.resume(response.headers.get(SESSION_ID, ""))
            if is_event_stream(response):
                return await self._read_resumable_stream(response, request_id, listener)
            answer = parse_message(await read_body(response, self._meter))
        except BaseException:
            response.close()  # which a modern Upstream takes as a cancel
            raise
        if not is_response_to(answer, request_id):
            raise InvalidMessage("The reply does not answer the request.")
        return answer

    async def _read_resumable_stream(
        self, response: ClientResponse, request_id: int, listener: Listener
    ) -> Message:
        """Read a stream to its answer, resuming it where the Upstream numbers its events."""
        resume_from, retry, empty_resumes = b"", DEFAULT_RETRY_MILLISECONDS, 0
        while True:
            events = EventParser(MAX_RESPONSE_BYTES)
            with contextlib.suppress(aiohttp.ClientPayloadError):
                if answer := await self._read_answer(response, events, request_id, listener):
                    return answer
            empty_resumes = (
                0 if events.last_event_id not in (b"", resume_from) else empty_resumes + 1
            )
            resume_from = events.last_event_id or resume_from
            retry = retry if events.retry_milliseconds is None else events.retry_milliseconds
            if not resume_from or empty_resumes > MAX_EMPTY_RESUMES or self._modern:
                raise StreamEnded
            await asyncio.sleep(retry / 1000)
            resuming = self._headers | {"Last-Event-ID": resume_from.decode(errors="replace")}
            try:
                response = await self._client.request("GET", headers=resuming)
            except (aiohttp.ClientError, ValueError, ToolFailure):  # the call was sent
                raise StreamEnded from None
            if response.status != 200 or not is_event_stream(response):
                response.close()
                raise StreamEnded

    async def _read_answer(
        self, response: ClientResponse, events: EventParser, request_id: int, listener: Listener
    ) -> Message | None:
        async def take(text: bytes) -> Message | None:
            message = parse_message(text)
            if is_response_to(message, request_id):
                return message
            if message.method is not None:
                await listener(message)
            await self._meter.throttle_message(len(text))
            return None

        answer = await read_events(response, events, self._meter, take)
        if not response.content.is_eof():
            spawn(drain(response))
        return answer

    async def send(self, body: bytes) -> None:
        async with self._client.request("POST", data=body, headers=self._headers) as response:
            if response.status >= 300:
                raise await self._refusal(response)

    def cancel(self, request_id: int) -> None:
        if not self._modern:
            super().cancel(request_id)

    async def listen(self, on_open: Callable[[], None]) -> bool:
        async with self._client.request("GET", headers=self._headers) as response:
            if response.status not in (200, 405):
                refused = await self._refusal(response)
                # Servers with no route for GET answer 404 too, so that proves no lost session.
                if refused.status >= 500 or refused.status == 409:
                    raise refused
            if response.status != 200 or not is_event_stream(response):
                return False
            on_open()
            with contextlib.suppress(aiohttp.ClientPayloadError):
                events = EventParser(MAX_RESPONSE_BYTES)
                await self._read_answer(response, events, 0, self._listener)
        return True

    async def close(self) -> None:
        if self.session_id:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with (
                    asyncio.timeout(BEST_EFFORT_SECONDS),
                    self._client.request("DELETE", headers=self._headers),
                ):
                    pass

    async def _refusal(self, response: ClientResponse) -> HttpError:
        error = await read_http_error(response)
        return classify(error, has_session=bool(self.session_id), modern=self._modern)


def modern_headers(method: str, params: dict[str, Any], call: Call | None) -> dict[str, str]:
    headers = {"Mcp-Method": method}
    if named_by := versions.NAME_PARAMETERS.get(method):
        headers["Mcp-Name"] = encode_value(params[named_by])
    if call and call.header_marks:
        headers |= call.header_marks.headers(call.arguments)
    return headers


def trace_headers(call: Call) -> dict[str, str]:
    context = {name: member(call.meta, name, str, "") for name in ("traceparent", "tracestate")}
    return {name: text for name, text in context.items() if HEADER_TEXT.fullmatch(text)}


def is_event_stream(response: ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/event-stream")


def is_response_to(message: Message, request_id: int) -> bool:
    if message.method is not None:
        return False
    if message.error is not None:
        return message.id in (request_id, None)
    return message.id == request_id and message.result is not None


async def post(
    client: HttpClient,
    breaker: CircuitBreaker,
    body: bytes,
    headers: dict[str, str],
    call: Call | None,
    url: URL | None = None,
) -> ClientResponse:
    """Marks the call as sent once it has a connection, which also resets the breaker."""

    def connected() -> None:
        breaker.reset()
        if call:
            call.sent = True

    if breaker.failure:
        breaker.check()
    started = time.monotonic()
    watching = on_connected.set(connected)
    try:
        response: ClientResponse = await client.request("POST", url, data=body, headers=headers)
    except NEVER_CONNECTED as fault:
        breaker.record_failure(failure_for(fault, sent=False, quote=printable), since=started)
        raise
    finally:
        on_connected.reset(watching)
    return response


async def read_body(response: ClientResponse, meter: InboundMeter) -> bytes:
    stream = response.content
    chunks = [await stream.readany()]
    size = 0
    try:
        while not stream.at_eof():
            size += len(chunks[-1])
            meter.reserve(len(chunks[-1]))
            chunks.append(await stream.readany())
            if size + len(chunks[-1]) > MAX_RESPONSE_BYTES:
                raise ResponseTooLarge
    finally:
        if size:
            meter.release(size)
    if size < THREADED_JOIN_BYTES:
        return b"".join(chunks)
    return await asyncio.to_thread(b"".join, chunks)  # a large join releases the GIL


async def read_events(
    response: ClientResponse,
    events: EventParser,
    meter: InboundMeter,
    take: Callable[[bytes], Awaitable[Message | None]],
) -> Message | None:
    """Give each event to `take`, until that returns a message or the stream ends."""
    stream, taken, held = response.content, 0, 0

    def count_buffered() -> None:
        """A throttled stream keeps filling its buffer, which counts against the limit."""
        nonlocal held
        before, held = held, stream.total_bytes - taken + events.unfinished_bytes
        meter.reserve(held - before)

    try:
        while chunk := await stream.read(CHUNK_BYTES):
            await meter.throttle_chunk(chunk)
            taken += len(chunk)
            for text in events.feed(chunk):
                if message := await take(text):
                    return message
                count_buffered()
            count_buffered()
    except BaseException:
        response.close()
        raise
    finally:
        meter.release(held)
    return None


async def drain(response: ClientResponse) -> None:
    """Wait for the end of an answered stream, so that its connection can be used again."""
    with contextlib.suppress(aiohttp.ClientError, TimeoutError, ResponseTooLarge):
        async with asyncio.timeout(1):
            await read_limited(response, MAX_ERROR_BYTES)
    response.close()


async def read_http_error(response: ClientResponse) -> HttpError:
    body, message = b"", None
    with contextlib.suppress(aiohttp.ClientError, ResponseTooLarge, InvalidMessage):
        body = await read_limited(response, MAX_ERROR_BYTES)
        message = parse_message(body)
    return HttpError(response.status, body.decode(errors="replace"), message)
