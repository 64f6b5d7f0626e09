"""What keeps a dead or flooding Upstream from harming calls to the others."""

import asyncio
import time
from weakref import WeakValueDictionary

from gateways.core.errors import ToolFailure
from gateways.core.outbound.http import ResponseTooLarge

MAX_UNFINISHED_BYTES = 256 * 2**20
# Parsing one piece takes under 50 ms, even if it holds nothing but line breaks.
PIECE_BYTES = 2**15
# Prices in seconds, several times what the work costs: a flood gets that share of the worker.
LINE_PRICE = 5e-6
MESSAGE_PRICE = 1e-4
BYTE_PRICE = 1e-8
FREE_LINES = 16  # enough for an answer, which should not queue behind a flood
FREE_BURST_SECONDS = 0.05
MAX_DEBT_SECONDS = 5
RETRY_SECONDS = 1


class InboundMeter:
    """Meters what one Upstream sends, over all of a worker's connections to it."""

    def __init__(self) -> None:
        self._unfinished = 0
        self._paid_until = 0.0

    @classmethod
    def of(cls, upstream_id: str) -> "InboundMeter":
        return _intakes.setdefault(upstream_id, cls())

    def hold(self, size: int) -> None:
        """Count bytes of a reply that is still arriving. Release them even if this raises."""
        self._unfinished += size
        if size > 0 and self._unfinished > MAX_UNFINISHED_BYTES:
            limit = MAX_UNFINISHED_BYTES >> 20
            raise ResponseTooLarge(f"The Upstream is sending over {limit} MiB at once.")

    def release(self, size: int) -> None:
        self._unfinished -= size

    async def pace_message(self, size: int) -> None:
        """Pay for a message that answers no request."""
        await self._pay(MESSAGE_PRICE + size * BYTE_PRICE)

    async def pace_piece(self, piece: bytes) -> None:
        """Pay for a piece of an event stream before it is parsed."""
        lines = piece.count(b"\n") + piece.count(b"\r")
        if lines > FREE_LINES:
            await self._pay(lines * LINE_PRICE)

    async def _pay(self, seconds: float) -> None:
        now = time.monotonic()
        if self._paid_until - now > MAX_DEBT_SECONDS:  # which takes many streams that all flood
            raise ResponseTooLarge("The Upstream is flooding the gateway.")
        self._paid_until = max(self._paid_until, now - FREE_BURST_SECONDS) + seconds
        if self._paid_until > now:
            await asyncio.sleep(self._paid_until - now)


_intakes: WeakValueDictionary[str, InboundMeter] = WeakValueDictionary()


class CircuitBreaker:
    """Once reaching an Upstream has failed slowly, one call a second tries; the rest fail at once.

    A quick failure starts none: trying again is as cheap as remembering, and never out of date.
    """

    def __init__(self, slow_seconds: float = 1) -> None:
        self._slow_seconds = slow_seconds
        self._next_try = 0.0
        self.failure: ToolFailure | None = None

    def check(self) -> None:
        """Raises the outage's failure again, unless it is this caller's turn to try."""
        if known := self.failure:
            if time.monotonic() < self._next_try:
                raise ToolFailure(known.reason, known.message, stage=known.stage, cause=known.cause)
            self._next_try = time.monotonic() + RETRY_SECONDS

    def note(self, failure: ToolFailure, *, since: float) -> None:
        now = time.monotonic()
        if failure.reason != "upstream_unavailable" or now - since < self._slow_seconds:
            self.end()
        elif self.failure is None:
            self.failure, self._next_try = failure, now + RETRY_SECONDS

    def end(self) -> None:
        self.failure = None
