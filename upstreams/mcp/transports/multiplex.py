"""A link whose requests all share one stream, as on stdio and the old SSE transport."""

import asyncio
import contextlib
import logging
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec
from msgspec import Raw

from gateways.core.concurrency import spawn
from gateways.core.json_text import member
from gateways.core.outbound.http import ResponseTooLarge
from upstreams.kinds import Call
from upstreams.mcp.transports.base import Link, Listener, StreamEnded
from upstreams.mcp.transports.flow_control import InboundMeter
from upstreams.protocol.messages import InvalidMessage, Message, encode, parse_message
from upstreams.protocol.versions import SUBSCRIPTION_ID

logger = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 2**20
SILENCE_SECONDS = 30
WATCH_SECONDS = 1


class Envelope(msgspec.Struct):
    id: int
    method: None = None


class PendingRequest:
    """One request's messages. Its own task reads them, so a slow caller holds up nobody else."""

    def __init__(self, method: str) -> None:
        self.method = method
        self._queue: asyncio.Queue[tuple[Message | Exception, int]] = asyncio.Queue()
        self._queued_bytes = 0

    def notify(self, message: Message, size: int) -> None:
        """Drops the message if the reader is too far behind."""
        if self._queued_bytes < MAX_BACKLOG_BYTES:
            self._queued_bytes += size
            self._queue.put_nowait((message, size))

    def finish(self, outcome: Message | Exception) -> None:
        self._queue.put_nowait((outcome, 0))

    async def answer(self, listener: Listener) -> Message:
        while True:
            message, size = await self._queue.get()
            if isinstance(message, Exception):
                raise message
            if message.method is None:
                return message
            self._queued_bytes -= size
            await listener(message)


class MultiplexedLink(Link):
    def __init__(self, listener: Listener, meter: InboundMeter) -> None:
        self._listener = listener
        self._meter = meter
        self._pending: dict[int, PendingRequest] = {}
        self._pinged_at: float | None = None
        self._end_cause = ""
        self.last_used = time.monotonic()
        self._watcher = spawn(self._watch())
        self._reader = spawn(self._read())
        self._reader.add_done_callback(self._finish)

    @abstractmethod
    async def _read(self) -> str:
        """Pass each message to `_receive` until the stream ends. Returns why it ended."""

    @abstractmethod
    async def _post(self, body: bytes, call: Call | None) -> None: ...

    @abstractmethod
    def _close_stream(self) -> None:
        """May be called more than once."""

    def _is_obsolete(self) -> bool:
        return False

    @property
    def busy(self) -> bool:
        """Whether a request awaits its answer. A subscription can be opened again elsewhere."""
        pending = list(self._pending.values())  # copied, as another thread may call this
        return any(each.method != "subscriptions/listen" for each in pending)

    async def request(
        self,
        request_id: int,
        method: str,
        params: dict[str, Any],
        listener: Listener,
        call: Call | None = None,
    ) -> Message:
        if self.ended:
            raise StreamEnded(self._end_cause)
        pending = self._pending[request_id] = PendingRequest(method)
        try:
            await self._post(encode(id=request_id, method=method, params=params), call)
            return await pending.answer(listener)
        finally:
            del self._pending[request_id]
            self.last_used = time.monotonic()

    async def send(self, body: bytes) -> None:
        await self._post(body, None)

    def cancel(self, request_id: int) -> None:
        super().cancel(request_id)
        # The Upstream may be hung. A live one answers a ping, if only with an error.
        if self._pinged_at is None:
            self._pinged_at = time.monotonic()
            spawn(self.send_best_effort(encode(id=f"ping-{request_id}", method="ping")))

    async def listen(self, on_open: Callable[[], None]) -> bool:
        on_open()
        await asyncio.wait([self._reader])
        return True

    def stop(self) -> None:
        self.ended = True
        self._reader.cancel()
        self._close_stream()

    async def close(self) -> None:
        self.stop()
        await asyncio.wait([self._reader])

    def _finish(self, reader: asyncio.Task[str]) -> None:
        self.ended = True
        self._watcher.cancel()
        self._close_stream()
        error = None if reader.cancelled() else reader.exception()
        if not (reader.cancelled() or error):
            self._end_cause = reader.result()
        elif error and not isinstance(error, aiohttp.ClientError | OSError | ResponseTooLarge):
            logger.error("Reading from an Upstream failed", exc_info=error)
        for pending in self._pending.values():
            too_large = isinstance(error, ResponseTooLarge)
            pending.finish(ResponseTooLarge() if too_large else StreamEnded(self._end_cause))

    async def _watch(self) -> None:
        """Retire a link that is hung or obsolete: it finishes its requests, and takes no more."""
        while not self.ended or self.busy:
            await asyncio.sleep(WATCH_SECONDS)
            if self._pinged_at and time.monotonic() - self._pinged_at > SILENCE_SECONDS:
                self.ended = True
            self.ended = self.ended or self._is_obsolete()
        self.stop()

    async def _receive(self, text: bytes) -> None:
        """Deliver one message to its request, or else to the link's listener."""
        try:
            message = parse_message(text)
        except InvalidMessage as fault:
            self._fail_request(text, fault)
        else:
            self._pinged_at = None
            if message.method is not None:
                await self._deliver(message, len(text))
            elif isinstance(message.id, int) and (pending := self._pending.get(message.id)):
                is_answer = message.result is not None or message.error is not None
                pending.finish(message if is_answer else InvalidMessage("It holds no result."))
                return
        await self._meter.throttle_message(len(text))

    def _fail_request(self, text: bytes, fault: InvalidMessage) -> None:
        """A malformed answer fails its request. Anything else is skipped as a stray print."""
        with contextlib.suppress(msgspec.DecodeError, RecursionError, KeyError):
            envelope = msgspec.json.decode(text.decode(errors="replace"), type=Envelope)
            self._pending[envelope.id].finish(fault)

    async def _deliver(self, message: Message, size: int) -> None:
        if message.method == "notifications/progress":
            request_id = member(message.params, "progressToken", int)
        else:
            meta = member(message.params, "_meta", dict[str, Raw])
            request_id = member(meta, SUBSCRIPTION_ID, int)
        if request_id is None:
            await self._listener(message)
        elif pending := self._pending.get(request_id):
            pending.notify(message, size)
