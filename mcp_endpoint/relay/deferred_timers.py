"""Work that only a slow request needs, such as a timer of its own. Most end before it is due."""

import asyncio
import time
from collections.abc import Callable
from contextvars import Context

from gateways.core.concurrency import log_errors

SLOW_SECONDS = 0.05
BATCH_SECONDS = 0.01

Waiting = set[Callable[[], object]]


class SlowRequests:
    """Requests that begin together share one timer. The 10x on echo calls depends on it."""

    def __init__(self) -> None:
        self._waiting: Waiting = set()
        self._open_until = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None

    def add(self, loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> Waiting:
        """Calls back after 50 to 60 ms, unless the callback has left the returned set by then."""
        if (now := time.monotonic()) > self._open_until or loop is not self._loop:
            self._waiting, self._open_until, self._loop = set(), now + BATCH_SECONDS, loop
            loop.call_later(BATCH_SECONDS + SLOW_SECONDS, _call, self._waiting, context=Context())
        self._waiting.add(callback)
        return self._waiting


def _call(waiting: Waiting) -> None:
    while waiting:
        with log_errors("Watching a slow request"):
            waiting.pop()()


slow_requests = SlowRequests()
