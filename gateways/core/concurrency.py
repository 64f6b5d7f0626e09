"""Tasks and threads for code that runs on the event loop."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import connections

from gateways.core.errors import RecordsUnavailable

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

LOAD_TIMEOUT_SECONDS = 10

_database_threads = ThreadPoolExecutor(4, thread_name_prefix="records")
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody awaits, keeping a reference so that it is not collected."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


@contextmanager
def log_errors(work: str) -> Iterator[None]:
    """Log and swallow any error, so that one iteration cannot end a long-lived thread or task."""
    try:
        yield
    except Exception:
        logger.exception("%s failed", work)


def release_connections() -> None:
    """Give this thread's connection back to the pool. SQLite's is not pooled and stays open."""
    if connections["default"].vendor != "sqlite":
        connections.close_all()


async def from_database(
    read: Callable[..., T], *arguments: Any, threads: ThreadPoolExecutor = _database_threads
) -> T:
    """Run ORM code off the loop. Raises RecordsUnavailable if the database fails or hangs."""

    def run() -> T:
        try:
            return read(*arguments)
        except DatabaseError:
            connections.close_all()
            raise
        finally:
            release_connections()

    try:
        async with asyncio.timeout(LOAD_TIMEOUT_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(threads, run)
    except (DatabaseError, TimeoutError) as error:
        logger.warning("Cannot read from the database: %r", error)
        raise RecordsUnavailable from error


class SingleFlight(Generic[K, T]):
    """Concurrent callers with the same key share one run, which none of them can cancel."""

    def __init__(self) -> None:
        self._tasks: dict[K, asyncio.Task[T]] = {}

    async def run(self, key: K, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self._tasks.get(key)
        if task is None or task.done():
            task = self._tasks[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._forget(key, done))
        return await asyncio.shield(task)

    def _forget(self, key: K, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # mark it retrieved, since every caller may have been cancelled


class BatchedReads(Generic[K, T]):
    """Keys that are asked for while one read runs are read together by the next.

    A change makes a worker read all the keys and Gateways in use again, and the ORM takes ten
    times as long to make a query as to load one more row with it.
    """

    MAX_KEYS = 200
    MAX_WAIT_SECONDS = 0.1  # how long a slow read may delay the next

    def __init__(self, load: Callable[[list[K]], Mapping[K, T]]) -> None:
        self._load = load
        self._pending: list[K] = []  # the keys of `_latest`, until it begins to read
        self._latest: asyncio.Task[Mapping[K, T]] | None = None

    async def get(self, key: K) -> T | None:
        """Return the key's value, from a read that begins after this call."""
        if self._latest is None or not 0 < len(self._pending) < self.MAX_KEYS:
            self._pending = []
            self._latest = spawn(self._read(self._pending, after=self._latest))
        batch = self._pending
        batch.append(key)
        try:
            return (await asyncio.shield(self._latest)).get(key)
        except Exception as error:
            if len(batch) == 1 or isinstance(error, RecordsUnavailable):
                raise
        # The damaged row may be another key's, even another tenant's.
        return (await from_database(self._load, [key])).get(key)

    async def _read(self, keys: list[K], *, after: asyncio.Task[Any] | None) -> Mapping[K, T]:
        if after and not after.done():
            await asyncio.wait([after], timeout=self.MAX_WAIT_SECONDS)
        if self._pending is keys:
            self._pending = []
        return await from_database(self._load, keys)
