"""The interface and errors of the transports: Streamable HTTP, stdio and the old SSE."""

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

# Called for each message in turn, so a slow one delays the rest, including the response.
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
    """The Upstream did not run the request: it lost our session, or changed protocol version."""


class UnconfirmedRejection(RejectedUnread):
    """Looks like RejectedUnread, but a tool that ran could have sent it. Confirm it first."""


class SessionMaybeLost(HttpError):
    """The Upstream may have lost our session, but may also have run the request."""


class StreamEnded(Exception):
    """The Upstream closed its stream, or its process ended, before it answered."""


class Overloaded(Exception):
    """A request was not sent, because a limit on the Upstream's load was reached."""


class Link(ABC):
    """The connection of one MCP session: a session id, a process or an event stream."""

    # Once true, the link carries nothing more, and the client opens another.
    ended = False
    # Over Streamable HTTP, if the Upstream issued one.
    session_id = ""
    # How long an Upstream may ignore `server/discover` before it counts as legacy.
    probe_seconds: ClassVar[float | None] = None

    def set_protocol_version(self, version: str | None) -> None:  # noqa: B027 - optional
        """Set the version of later messages. None while it is being negotiated."""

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
    async def listen(self, on_open: Callable[[], None]) -> bool:
        """Receive the messages that belong to no request, until their stream ends.

        False if the Upstream offers no such stream. Where requests share one stream, these
        messages arrive whether or not this is called.
        """

    @abstractmethod
    async def close(self) -> None: ...

    async def send_best_effort(self, body: bytes) -> None:
        """Send a message, ignoring any failure."""
        lost = (aiohttp.ClientError, OSError, HttpError, StreamEnded, Overloaded, ToolFailure)
        with contextlib.suppress(*lost, RuntimeError):  # RuntimeError: closed meanwhile
            async with asyncio.timeout(BEST_EFFORT_SECONDS):
                await self.send(body)

    def cancel(self, request_id: int) -> None:
        """Tell the Upstream that nobody waits for this request any more."""
        body = encode(method="notifications/cancelled", params={"requestId": request_id})
        spawn(self.send_best_effort(body))


class Transport(ABC):
    """Opens links to one Upstream."""

    may_be_modern = True
    # Whether any worker can use a session, and not only the one that opened it.
    resumable: ClassVar[bool] = False
    # Added to the time that a handshake may take.
    start_seconds: ClassVar[float] = 0
    # Only a handshake that takes this long to fail opens the circuit breaker.
    slow_failure_seconds: ClassVar[float] = 1

    @abstractmethod
    async def open(self, listener: Listener) -> Link:
        """The listener gets the messages that belong to no request."""

    @abstractmethod
    def quote(self, text: str) -> str:
        """Redact secrets from the Upstream's text, for use in an error message."""

    async def close(self) -> None:  # noqa: B027 - optional
        """Called after its links are closed."""
