"""What a handshake with an Upstream settled."""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass, field
from typing import Any

from gateways.core.concurrency import spawn
from gateways.core.errors import ToolFailure
from upstreams.mcp.transports.base import Link
from upstreams.mcp.transports.failures import REQUEST_ERRORS

# Some servers, and proxies, hold back a stream's headers until its first event.
OPENING_SECONDS = 1
REOPEN_SECONDS = 0.25
LAST_REOPEN_SECONDS = 30


@dataclass(slots=True)
class Session:
    link: Link
    modern: bool
    server: dict[str, Any] = field(default_factory=dict)
    saved: str = ""  # its state in the directory
    is_new: bool = False  # until its first call
    # What a legacy session has been told.
    log_level: str | None = None
    roots_revision: int = 0
    # Set when a legacy session's stream for messages outside any request has ended.
    deaf: asyncio.Event = field(default_factory=asyncio.Event)
    _opened: asyncio.Event = field(default_factory=asyncio.Event)
    _listening: asyncio.Task[None] | None = None
    _keeper: asyncio.Task[None] | None = None
    _next_try: float = 0
    _pause: float = REOPEN_SECONDS

    async def listen(self) -> None:
        """Open that stream, unless it is open or the Upstream offers none."""
        if time.monotonic() >= self._next_try:
            self._open_stream()
        if not self._opened.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), OPENING_SECONDS)
            self._opened.set()

    def keep_listening(self) -> None:
        """Some servers end a session whose pings, which come on that stream, go unanswered."""
        self._keeper = self._keeper or spawn(self._reopen_stream())

    async def _reopen_stream(self) -> None:
        while not self.link.ended and self._next_try < math.inf:
            await asyncio.sleep(self._next_try - time.monotonic())
            self._open_stream()
            await self.deaf.wait()

    def _open_stream(self) -> None:
        if self._listening is None:
            self.deaf.clear()
            self._opened.clear()
            self._listening = spawn(self._hold_stream())

    async def _hold_stream(self) -> None:
        began = time.monotonic()
        try:
            # RuntimeError: the client was closed meanwhile.
            with contextlib.suppress(*REQUEST_ERRORS, ToolFailure, RuntimeError):
                if not await self.link.listen(self._opened.set):
                    self._next_try = math.inf
        finally:
            if time.monotonic() - began > self._pause:
                self._pause = REOPEN_SECONDS
            self._next_try = max(self._next_try, began + self._pause)
            self._pause = min(2 * self._pause, LAST_REOPEN_SECONDS)
            self._listening = None
            self._opened.set()
            self.deaf.set()

    def stop_listening(self) -> None:
        self._next_try = math.inf
        for task in (self._keeper, self._listening):
            if task:
                task.cancel()
        self.deaf.set()
