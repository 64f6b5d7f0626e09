"""Notifies open streams when the configuration changes, polling for it while any is open."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

from gateways.core.concurrency import log_errors, spawn
from gateways.core.errors import RecordsUnavailable
from gateways.freshness import LEASE_SECONDS, lease

BATCH_SIZE = 50
PAUSE_SECONDS = 0.005


class ChangeNotifier:
    def __init__(self) -> None:
        self._listeners: set[Callable[[], object]] = set()
        self._poller: asyncio.Task[None] | None = None
        self._pending: list[Callable[[], object]] = []
        self._sender: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def listening(self, listener: Callable[[], object]) -> Iterator[None]:
        self._listeners.add(listener)
        if self._poller is None or self._poller.done():
            self._poller = spawn(self._poll())
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def notify_all(self) -> None:
        # Listeners still pending from the last change stay in front, so that none starves.
        self._pending = list(dict.fromkeys([*self._pending, *self._listeners]))
        if self._pending and (self._sender is None or self._sender.done()):
            self._sender = spawn(self._notify_pending())

    async def _notify_pending(self) -> None:
        """Notify in batches, since thousands of streams at once would delay calls."""
        while self._pending:
            batch, self._pending = self._pending[:BATCH_SIZE], self._pending[BATCH_SIZE:]
            for listener in self._listeners.intersection(batch):
                with log_errors("Telling a stream of a change"):
                    listener()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _poll(self) -> None:
        while self._listeners:
            await asyncio.sleep(LEASE_SECONDS)
            with log_errors("Looking for changes"), contextlib.suppress(RecordsUnavailable):
                await lease.confirm(time.monotonic())


change_notifier = ChangeNotifier()
