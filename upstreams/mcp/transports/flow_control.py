"""Throttling and a circuit breaker, so that a flooding or dead Upstream slows no other."""

import asyncio
import time
from weakref import WeakValueDictionary

from gateways.core.errors import ToolFailure
from gateways.core.outbound.http import ResponseTooLarge

MAX_UNFINISHED_BYTES = 256 * 2**20
# Parsing one chunk takes under 50 ms, even if it holds nothing but line breaks.
CHUNK_BYTES = 2**15
# Seconds of delay, several times the CPU time used, so a flood gets a fraction of the worker.
LINE_COST = 5e-6
MESSAGE_COST = 1e-4
BYTE_COST = 1e-8
FREE_LINES = 16  # enough for an answer, which should not queue behind a flood
FREE_BURST_SECONDS = 0.05
MAX_DELAY_SECONDS = 5
RETRY_SECONDS = 1


class InboundMeter:
    """Meters what one Upstream sends, over all of a worker's connections to it."""

    def __init__(self) -> None:
        self._unfinished = 0
        self._busy_until = 0.0

    @classmethod
    def of(cls, upstream_id: str) -> "InboundMeter":
        return _meters.setdefault(upstream_id, cls())

    def reserve(self, size: int) -> None:
        """Count bytes of a reply that is still arriving. Release them even if this raises."""
        self._unfinished += size
        if size > 0 and self._unfinished > MAX_UNFINISHED_BYTES:
            limit = MAX_UNFINISHED_BYTES >> 20
            raise ResponseTooLarge(f"The Upstream is sending over {limit} MiB at once.")

    def release(self, size: int) -> None:
        self._unfinished -= size

    async def throttle_message(self, size: int) -> None:
        """Throttle a message that answers no request."""
        await self._charge(MESSAGE_COST + size * BYTE_COST)

    async def throttle_chunk(self, chunk: bytes) -> None:
        """Throttle a chunk of an event stream before it is parsed."""
        lines = chunk.count(b"\n") + chunk.count(b"\r")
        if lines > FREE_LINES:
            await self._charge(lines * LINE_COST)

    async def _charge(self, seconds: float) -> None:
        now = time.monotonic()
        if self._busy_until - now > MAX_DELAY_SECONDS:  # only if many streams flood at once
            raise ResponseTooLarge("The Upstream is flooding the gateway.")
        self._busy_until = max(self._busy_until, now - FREE_BURST_SECONDS) + seconds
        if self._busy_until > now:
            await asyncio.sleep(self._busy_until - now)


_meters: WeakValueDictionary[str, InboundMeter] = WeakValueDictionary()


class CircuitBreaker:
    """After a slow connection failure, one call a second retries and the rest fail at once.

    A quick failure does not open it, since retrying is then cheap.
    """

    def __init__(self, slow_seconds: float = 1) -> None:
        self._slow_seconds = slow_seconds
        self._retry_at = 0.0
        self.failure: ToolFailure | None = None

    def check(self) -> None:
        """Raise the last failure again, unless the breaker is closed or a retry is due."""
        if known := self.failure:
            if time.monotonic() < self._retry_at:
                raise ToolFailure(known.reason, known.message, stage=known.stage, cause=known.cause)
            self._retry_at = time.monotonic() + RETRY_SECONDS

    def record_failure(self, failure: ToolFailure, *, since: float) -> None:
        now = time.monotonic()
        if failure.reason != "upstream_unavailable" or now - since < self._slow_seconds:
            self.reset()
        elif self.failure is None:
            self.failure, self._retry_at = failure, now + RETRY_SECONDS

    def reset(self) -> None:
        self.failure = None
