"""Calls and logins, counted over a moving window that all replicas share through Redis."""

import asyncio
import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from limits import RateLimitItem, RateLimitItemPerMinute, RateLimitItemPerSecond, WindowStats
from limits.errors import StorageError
from limits.storage import RedisStorage
from limits.strategies import MovingWindowRateLimiter

from gateways.databases import redis_client
from gateways.models import DEFAULT_DATABASE

logger = logging.getLogger(__name__)

REDIS_SECONDS = 0.5
RETRY_REDIS_SECONDS = 1
SWEEP_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Limit:
    subject: str  # whose limit it is, for the message
    key: str
    per_minute: int


@dataclass(frozen=True, slots=True)
class Refusal:
    limit: Limit
    retry_after_ms: int


class LocalLimiter:
    """The methods that we use of `MovingWindowRateLimiter`, counting in this process.

    The library's `MemoryStorage` would start a thread and copy every window each 10 ms.
    """

    def __init__(self) -> None:
        self._expiries: defaultdict[str, deque[float]] = defaultdict(deque)  # of each key's hits
        self._lock = threading.RLock()
        self._next_sweep = 0.0

    def test(self, item: RateLimitItem, *identifiers: str) -> bool:
        return self.get_window_stats(item, *identifiers).remaining > 0

    def hit(self, item: RateLimitItem, *identifiers: str) -> bool:
        with self._lock:
            if allowed := self.test(item, *identifiers):
                self._expiries[item.key_for(*identifiers)].append(time.time() + item.get_expiry())
            return allowed

    def get_window_stats(self, item: RateLimitItem, *identifiers: str) -> WindowStats:
        now = time.time()
        with self._lock:
            if now >= self._next_sweep:
                self._forget_idle_keys(now)
            expiries = self._expiries[item.key_for(*identifiers)]
            while expiries and expiries[0] <= now:
                expiries.popleft()
            return WindowStats(expiries[0] if expiries else now, item.amount - len(expiries))

    def _forget_idle_keys(self, now: float) -> None:
        self._next_sweep = now + SWEEP_SECONDS
        for key, expiries in list(self._expiries.items()):
            if not expiries or expiries[-1] <= now:
                del self._expiries[key]


Limiter = MovingWindowRateLimiter | LocalLimiter


def count_call(limiter: Limiter, limits: Sequence[Limit]) -> Refusal | None:
    """Count a call against every limit, or against none if one of them is used up."""
    windows = [(limit, RateLimitItemPerMinute(limit.per_minute)) for limit in limits]
    for take, checked in ((limiter.test, windows[1:]), (limiter.hit, windows)):
        for limit, window in checked:
            if not take(window, limit.key):
                wait = limiter.get_window_stats(window, limit.key).reset_time - time.time()
                return Refusal(limit, max(1, math.ceil(wait * 1000)))
    return None


class RateLimiter:
    def __init__(self) -> None:
        self._local = LocalLimiter()
        self._shared = None
        if client := redis_client(DEFAULT_DATABASE):
            self._shared = MovingWindowRateLimiter(
                RedisStorage(
                    "redis://", client.connection_pool, "contextgw:limits", wrap_exceptions=True
                )
            )
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="limits")
        self._redis_failed_at = -math.inf

    async def admit(self, limits: Sequence[Limit]) -> Refusal | None:
        """While Redis is away each worker counts alone, so calls neither stop nor run free."""
        if self._shared and time.monotonic() - self._redis_failed_at > RETRY_REDIS_SECONDS:
            loop = asyncio.get_running_loop()
            try:
                async with asyncio.timeout(REDIS_SECONDS):
                    return await loop.run_in_executor(
                        self._threads, count_call, self._shared, limits
                    )
            except (StorageError, TimeoutError) as error:
                if time.monotonic() - self._redis_failed_at > 60:
                    logger.warning("Counting rate limits in this worker alone: %r", error)
                self._redis_failed_at = time.monotonic()
        return count_call(self._local, limits)

    def admit_member(self, group: str, member: str, most: int, seconds: int) -> bool:
        """Whether `member` is among the `most` that a group takes in `seconds`. It blocks."""
        once, members = (RateLimitItemPerSecond(amount, seconds) for amount in (1, most))

        def admit(limiter: Limiter) -> bool:
            if not limiter.test(once, group, member):
                return True
            if admitted := limiter.hit(members, group):
                limiter.hit(once, group, member)
            return admitted

        with suppress(StorageError):
            return admit(self._shared or self._local)
        return admit(self._local)


@cache
def rate_limiter() -> RateLimiter:
    return RateLimiter()
