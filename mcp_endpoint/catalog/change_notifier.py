"""Tells what stays open that the records have changed, although no request came to notice it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from gateways.core.concurrency import log_errors, spawn
from gateways.core.errors import RecordsUnavailable
from gateways.freshness import LEASE_SECONDS, lease

BATCH = 50
PAUSE_SECONDS = 0.005


class ChangeNotifier:
    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self._ticker: asyncio.Task[None] | None = None
        self._untold: list[Callable[[], object]] = []
        self._teller: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(listener)
        if self._ticker is None or self._ticker.done():
            self._ticker = spawn(self._keep_reading())
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def announce(self) -> None:
        # Those not yet told of the last change stay in front, so that all get a turn.
        self._untold = list(dict.fromkeys([*self._untold, *self._listeners]))
        if self._untold and (self._teller is None or self._teller.done()):
            self._teller = spawn(self._tell())

    async def _tell(self) -> None:
        """A few at a time, since thousands of streams at once would hold up the calls."""
        while self._untold:
            batch, self._untold = self._untold[:BATCH], self._untold[BATCH:]
            for listener in self._listeners.intersection(batch):
                with log_errors("Telling a stream of a change"):
                    listener()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _keep_reading(self) -> None:
        while self._listeners:
            await asyncio.sleep(LEASE_SECONDS)
            with log_errors("Looking for changes"), contextlib.suppress(RecordsUnavailable):
                await lease.confirm(time.monotonic())


change_notifier = ChangeNotifier()
