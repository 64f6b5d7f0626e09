"""What the client needs of a transport, be it Streamable HTTP, stdio or the old SSE."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import aiohttp

from gateways.core.concurrency import spawn
from gateways.core.errors import ToolFailure
from upstreams.kinds import Call
from upstreams.protocol.messages import Message, encode

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_ERROR_BYTES = 2**16
BEST_EFFORT_SECONDS = 2

# Awaited for one message after another, so it holds up those behind it, the answer included.
Listener = Callable[[Message], Awaitable[None]]


@dataclass
class HttpError(Exception):
    status: int
    text: str
    message: Message | None  # the body, if it is JSON-RPC

    @property
    def is_answer(self) -> bool:
        """Whether the body names the request's id, so that the Upstream must have read it."""
        return self.message is not None and isinstance(self.message.id, int)


class RejectedUnread(HttpError):
    """The Upstream refused a request unread: it lost our session, or changed its era."""


class UnconfirmedRejection(RejectedUnread):
    """A tool that ran could have answered the same, so a call's refusal needs confirming."""


class SessionMaybeLost(HttpError):
    """The Upstream may have lost our session, but may also have run the request."""


class StreamEnded(Exception):
    """The Upstream closed its stream, or its process ended, before it answered."""


class Overloaded(Exception):
    """A request was not sent, because the Upstream has as much as it may be given."""


class Link(ABC):
    """The line that one MCP session runs on: a session id, a process or an event stream."""

    # Once true, the link carries nothing more, and the client opens another.
    ended = False
    # Over Streamable HTTP, if the Upstream issued one.
    session_id = ""
    # How long an Upstream may ignore `server/discover` before it counts as legacy.
    probe_seconds: ClassVar[float | None] = None

    def speak(self, version: str | None) -> None:  # noqa: B027 - optional
        """Learn the protocol version of what follows; None while it is being negotiated."""

    def resume(self, session_id: str) -> None:
        """Continue a session that was opened elsewhere, if the transport is `resumable`."""
        raise NotImplementedError

    @abstractmethod
    async def request(
        self,
        request_id: int,
        method: str,
        params: dict[str, Any],
        listener: Listener,
        call: Call | None = None,
    ) -> Message:
        """Return the answer. The listener gets the messages that provably belong to the request.

        Those are all on its own HTTP response. Where requests share one stream, they are those
        whose progress token or subscription id is the request's id.
        """

    @abstractmethod
    async def send(self, body: bytes) -> None:
        """Send a notification or an answer."""

    @abstractmethod
    async def listen(self, on_open: Callable[[], None] = lambda: None) -> bool:
        """Let messages outside any request arrive, until their stream ends.

        False if the Upstream offers no such stream. Where requests share one stream, these
        messages arrive whether or not this is called.
        """

    @abstractmethod
    async def close(self) -> None: ...

    async def tell(self, body: bytes) -> None:
        """Send a message whose loss does no harm."""
        lost = (aiohttp.ClientError, OSError, HttpError, StreamEnded, Overloaded, ToolFailure)
        with contextlib.suppress(*lost, RuntimeError):  # RuntimeError: closed meanwhile
            async with asyncio.timeout(BEST_EFFORT_SECONDS):
                await self.send(body)

    def cancel(self, request_id: int) -> None:
        """Tell the Upstream that nobody waits for this request any more."""
        spawn(self.tell(encode(method="notifications/cancelled", params={"requestId": request_id})))


class Transport(ABC):
    """The way to one Upstream."""

    may_be_modern = True
    # Whether any worker can use a session, and not only the one that opened it.
    resumable: ClassVar[bool] = False
    # Added to the time that a handshake may take.
    start_seconds: ClassVar[float] = 0
    # A handshake that fails sooner than this is simply tried again by the next call.
    cheap_failure_seconds: ClassVar[float] = 1

    @abstractmethod
    async def open(self, listener: Listener) -> Link:
        """The listener gets the messages that belong to no request."""

    @abstractmethod
    def quote(self, text: str) -> str:
        """An Upstream's words for a message of ours, without the secrets that it was given."""

    async def close(self) -> None:  # noqa: B027 - optional
        """Called after its links are closed."""
