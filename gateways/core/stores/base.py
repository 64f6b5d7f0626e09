import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

THREADS = 8
TIMEOUT_SECONDS = 5.0
WARNING_INTERVAL_SECONDS = 60
# Charged on top of each value, for its key and bookkeeping, so tiny entries are bounded too.
ENTRY_OVERHEAD_BYTES = 512


class StoreError(Exception):
    """The store could not be reached, or did not answer in time."""


class StoreRefusal(StoreError):
    """The store works, but will not take this entry."""

    def __init__(
        self,
        outcome: Literal["skipped_low_memory", "out_of_memory", "eviction_policy"],
        message: str,
    ) -> None:
        super().__init__(message)
        self.outcome = outcome


@dataclass(frozen=True, slots=True)
class Quota:
    """The space that one kind of entry may take in each store."""

    pool: str
    max_bytes: int
    # The most the pool may take of a Redis server's `maxmemory`, where that is set.
    memory_share: float
    max_owner_bytes: int | None = None
    # A tenant may hold this many times what it leaves free.
    tenant_ratio: int | None = None
    # Whether a full pool makes room. The tenant with the most loses its entries nearest to expiry.
    evicts: bool = False


class Store(ABC):
    """Keys and bytes that expire. Every method raises `StoreError` when the store fails."""

    backend_error: type[Exception]

    def __init__(self) -> None:
        # Threads of its own, so that a stalled store holds up nothing but its own callers.
        self._threads = ThreadPoolExecutor(THREADS, thread_name_prefix="store")
        self._next_warning_at = 0.0

    async def get(
        self, quota: Quota, key: str, start: int = 0, length: int | None = None
    ) -> bytes | None:
        """The value, or `length` (at least 1) bytes of it, at a cost that depends only on that."""
        return await self._run(lambda: self._get(quota, key, start, length))

    async def put(
        self,
        quota: Quota,
        key: str,
        value: bytes,
        *,
        owner: str = "",
        tenant: str = "",
        ttl_seconds: float,
    ) -> None:
        """Add or replace an entry, or raise `StoreRefusal`."""
        await self._run(lambda: self._put(quota, key, value, f"{tenant}/{owner}", ttl_seconds))

    async def delete(self, quota: Quota, key: str) -> bool:
        """Whether there was a live entry to delete."""
        return await self._run(lambda: self._delete(quota, key))

    async def _run(self, operation: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, operation)
        except (OSError, self.backend_error) as error:
            if (now := time.monotonic()) >= self._next_warning_at:
                self._next_warning_at = now + WARNING_INTERVAL_SECONDS
                logger.warning("The store of handles and cached results failed: %r", error)
            raise StoreError(f"the store failed with {type(error).__name__}") from error

    @abstractmethod
    def _get(self, quota: Quota, key: str, start: int, length: int | None) -> bytes | None: ...

    @abstractmethod
    def _put(self, quota: Quota, key: str, value: bytes, owner: str, ttl_seconds: float) -> None:
        """`owner` begins with the tenant's id and a slash."""

    @abstractmethod
    def _delete(self, quota: Quota, key: str) -> bool: ...


def pool_full() -> StoreRefusal:
    return StoreRefusal("skipped_low_memory", "the store is full")


def tenant_full() -> StoreRefusal:
    return StoreRefusal("skipped_low_memory", "this tenant's share of the store is full")


def owner_full(limit: int) -> StoreRefusal:
    return StoreRefusal("skipped_low_memory", f"one caller may hold at most {limit:,} bytes")
