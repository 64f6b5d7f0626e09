"""An open MCP session with an Upstream, and its stream for messages outside any request."""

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
    # The values last sent to a legacy session.
    log_level: str | None = None
    roots_revision: int = 0
    # Set when a legacy session's stream for messages outside any request has ended.
    stream_closed: asyncio.Event = field(default_factory=asyncio.Event)
    _opened: asyncio.Event = field(default_factory=asyncio.Event)
    _stream_task: asyncio.Task[None] | None = None
    _reopen_task: asyncio.Task[None] | None = None
    _retry_at: float = 0
    _backoff: float = REOPEN_SECONDS

    async def listen(self) -> None:
        """Open that stream, unless it is open or the Upstream offers none."""
        if time.monotonic() >= self._retry_at:
            self._open_stream()
        if not self._opened.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), OPENING_SECONDS)
            self._opened.set()

    def keep_listening(self) -> None:
        """Some servers end a session whose pings, which come on that stream, go unanswered."""
        self._reopen_task = self._reopen_task or spawn(self._reopen_stream())

    async def _reopen_stream(self) -> None:
        while not self.link.ended and self._retry_at < math.inf:
            await asyncio.sleep(self._retry_at - time.monotonic())
            self._open_stream()
            await self.stream_closed.wait()

    def _open_stream(self) -> None:
        if self._stream_task is None:
            self.stream_closed.clear()
            self._opened.clear()
            self._stream_task = spawn(self._hold_stream())

    async def _hold_stream(self) -> None:
        began = time.monotonic()
        try:
            # RuntimeError: the client was closed meanwhile.
            with contextlib.suppress(*REQUEST_ERRORS, ToolFailure, RuntimeError):
                if not await self.link.listen(self._opened.set):
                    self._retry_at = math.inf
        finally:
            if time.monotonic() - began > self._backoff:
                self._backoff = REOPEN_SECONDS
            self._retry_at = max(self._retry_at, began + self._backoff)
            self._backoff = min(2 * self._backoff, LAST_REOPEN_SECONDS)
            self._stream_task = None
            self._opened.set()
            self.stream_closed.set()

    def stop_listening(self) -> None:
        self._retry_at = math.inf
        for task in (self._reopen_task, self._stream_task):
            if task:
                task.cancel()
        self.stream_closed.set()
