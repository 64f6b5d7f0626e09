"""How a change reaches the very next request on every replica, with no SQL per call.

1. A write sets a generation to a new random value in its `invalidating_transaction`.
2. A request may rely on a read of the generations that began less than one lease before the
   request arrived (`Lease.confirm`).
3. A changed generation drops the records that the process keeps, and the loads in flight.
4. The writer waits out one lease before it reports success (`wait_out_lease`), so that any later
   request needs a read that began after the commit.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from django.db import Error as DatabaseError
from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.http import HttpRequest, HttpResponse

from gateways.core.concurrency import BatchedReads, SingleFlight, from_database
from gateways.core.errors import RecordsUnavailable
from gateways.models import Generation, random_hex

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

LEASE_SECONDS = 0.1
READ_TIMEOUT_SECONDS = 2
CONFIGURATION = "configuration"

_will_wait = ContextVar("will_wait", default=False)


@contextmanager
def wait_out_lease() -> Iterator[None]:
    """Wait out one lease on the way out; nested uses share the outermost wait.

    It waits after a failure too: a second revoke finds no key, yet must not answer while the
    first is still taking effect.
    """
    if _will_wait.get():
        yield
        return
    token = _will_wait.set(True)
    try:
        yield
    finally:
        _will_wait.reset(token)
        time.sleep(LEASE_SECONDS)


@contextmanager
def invalidating_transaction(generation: str = CONFIGURATION) -> Iterator[None]:
    """A transaction that invalidates every worker's cached records.

    The generation's row is written first, so its lock also serializes such writers: what is
    read inside cannot change before the commit.
    """
    with wait_out_lease(), transaction.atomic():
        Generation.objects.bulk_create(
            [Generation(name=generation, value=random_hex())],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["value"],
        )
        yield


def wait_out_lease_after_writes(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware: a request that may write waits once, however much or little it changed."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.method in ("GET", "HEAD", "OPTIONS"):
            return get_response(request)
        with wait_out_lease():
            return get_response(request)

    return middleware


class GenerationReader:
    """Reads on a connection of its own, which a busy pool cannot take away."""

    def __init__(self) -> None:
        self._connection: BaseDatabaseWrapper | None = None
        self._was_broken = False

    def __call__(self) -> dict[str, str]:
        try:
            return self._read()
        except DatabaseError:
            return self._read()  # the connection may only have died while idle

    def _read(self) -> dict[str, str]:
        if self._connection is None:
            default = connections["default"]
            options = {**default.settings_dict["OPTIONS"]}
            options.pop("pool", None)
            self._connection = type(default)({**default.settings_dict, "OPTIONS": options})
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(f"SELECT name, value FROM {Generation._meta.db_table}")
                generations = dict(cursor.fetchall())
        except DatabaseError:
            broken, self._connection, self._was_broken = self._connection, None, True
            broken.close()
            raise
        if self._was_broken and (pool := getattr(connections["default"], "pool", None)):
            pool.drain()  # it would find its dead connections one by one, and sleep after each
        self._was_broken = False
        return generations


class _Cache(Generic[K, V]):
    """All that was read, or is being read, under one generation."""

    def __init__(self) -> None:
        self.records: dict[K, V | None] = {}
        self.loads: SingleFlight[Any, Any] = SingleFlight()
        self.met_unknown_key = False
        self.all_keys: frozenset[K] | None = None


class Lease:
    def __init__(self, read: Callable[[], dict[str, str]]) -> None:
        self._read = read
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="lease")
        self._generations: dict[str, str] = {}
        self._began = -math.inf  # when the last good read began
        self._reading: asyncio.Task[bool] | None = None
        self._failing = False
        self._listeners: dict[str, list[Callable[[], None]]] = defaultdict(list)
        # What each `RecordCache` has read, by generation. Loads in flight during a change finish
        # into the dropped cache, which nobody reads.
        self.caches: dict[str, dict[object, _Cache[Any, Any]]] = defaultdict(
            lambda: defaultdict(_Cache)
        )

    def on_change(self, generation: str, listener: Callable[[], None]) -> None:
        self._listeners[generation].append(listener)

    async def confirm(self, arrived: float) -> None:
        """Ensure that the caches are fresh for a request that arrived at this monotonic time."""
        age = arrived - self._began
        if age < LEASE_SECONDS:
            if age > LEASE_SECONDS / 2:
                self._current_read()  # renew early, so that a busy worker never waits
            return
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                while arrived - self._began >= LEASE_SECONDS:
                    if not await asyncio.shield(self._current_read()):
                        raise RecordsUnavailable
        except TimeoutError:
            raise RecordsUnavailable from None

    def _current_read(self) -> asyncio.Task[bool]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._renew())
        return self._reading

    async def _renew(self) -> bool:
        began = time.monotonic()
        try:
            generations = await asyncio.get_running_loop().run_in_executor(self._thread, self._read)
        except DatabaseError as error:
            if not self._failing:
                logger.warning("Answering 503 until the database can be read: %r", error)
            self._failing = True
            return False
        for name in {*generations, *self._generations}:
            # Unequal, not newer: a restored database brings back an older value.
            if generations.get(name) != self._generations.get(name):
                self.caches.pop(name, None)
                for listener in self._listeners[name]:
                    listener()
        self._generations, self._began, self._failing = generations, began, False
        return True


lease = Lease(GenerationReader())


class RecordCache(Generic[K, V]):
    """Small records that a process caches until their generation changes.

    Call `lease.confirm` once per request before `get`. Give `list_keys` when clients choose
    the key: after one miss, one query then answers for all unknown keys.
    """

    def __init__(
        self,
        load: Callable[[K], V | None] | BatchedReads[K, V],
        list_keys: Callable[[], Iterable[K]] | None = None,
        generation: str = CONFIGURATION,
        lease: Lease = lease,
    ) -> None:
        self._read = load.get if isinstance(load, BatchedReads) else partial(from_database, load)
        self._list_keys = list_keys
        self._generation, self._lease = generation, lease

    async def get(self, key: K) -> V | None:
        cache: _Cache[K, V] = self._lease.caches[self._generation][self]
        if key in cache.records:
            return cache.records[key]
        if cache.met_unknown_key and (list_keys := self._list_keys):
            if cache.all_keys is None:
                cache.all_keys = await cache.loads.run(
                    _Cache, lambda: from_database(lambda: frozenset(list_keys()))
                )
            if key not in (cache.all_keys or ()):
                return None
        record: V | None = await cache.loads.run(key, lambda: self._read(key))
        cache.records[key] = record
        cache.met_unknown_key |= record is None
        return record
