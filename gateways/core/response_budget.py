"""Bounds the memory that responses take while their clients have not read them."""

import asyncio
import fcntl
import logging
import socket
import struct
import sys
import termios
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from gateways.core.asgi import Message
from gateways.core.fairness import Requester

logger = logging.getLogger(__name__)

STALL_SECONDS = 30
# Past this a caller's new requests wait, and its connections may stall only briefly.
CONGESTED_BYTES = 256 * 2**20
CONGESTED_STALL_SECONDS = 2
POLL_SECONDS = 0.05
# Past these a connection is closed even if its client is reading.
MAX_CALLER_BYTES = 512 * 2**20
MAX_TENANT_BYTES = 640 * 2**20
MAX_WORKER_BYTES = 768 * 2**20
# A server buffers this much for any connection, so a body up to this size is not counted.
SMALL_BYTES = 64 * 1024
STATE_KEY = "client_socket"  # in an ASGI scope's `state`


class ClientSocket(ABC):
    """The sending side of a client's connection, for which ASGI has no interface."""

    # Servers may copy what they are given, so they get a long body in slices.
    slice_bytes = 2 * 2**20

    def __init__(self, raw: socket.socket) -> None:
        self._raw = raw
        self._position: tuple[int, int, int] | None = None
        self.closed = False
        self.flushes = 0  # how often the server's buffer has filled and emptied
        self.progressed_at = 0.0

    @abstractmethod
    def buffered(self) -> int:
        """The bytes in the server's buffer. Any positive number will do if it cannot tell."""

    @abstractmethod
    def abort(self) -> None:
        """Close without flushing."""

    def has_progressed(self, now: float) -> bool:
        """Whether the client has read anything since the last look, or has nothing to read."""
        buffered = 0 if self.closed else self.buffered()
        position = (self.flushes, buffered, self._in_kernel()) if buffered else None
        if position and position == self._position:
            return False
        self._position, self.progressed_at = position, now
        return True

    def has_stalled(self, now: float, seconds: float) -> bool:
        return not self.has_progressed(now) and now - self.progressed_at >= seconds

    def drop_if_stalled(self, now: float) -> None:
        if self.has_stalled(now, STALL_SECONDS):
            self.drop()

    def drop(self) -> None:
        if self.closed:
            return
        self.closed = True
        with suppress(OSError):  # a reset frees the kernel's buffer too
            self._raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.abort()

    def _in_kernel(self) -> int:
        """The kernel buffers megabytes, so a slow reader's progress shows only here. Linux only."""
        try:
            queued = fcntl.ioctl(self._raw.fileno(), termios.TIOCOUTQ, bytes(4))
        except (OSError, ValueError):
            return 0
        return int.from_bytes(queued, sys.byteorder)


def client_socket(scope: Message) -> ClientSocket | None:
    """None under a server that is not ours, such as that of `runserver`."""
    found: ClientSocket | None = scope.get("state", {}).get(STATE_KEY)
    return found


@dataclass(eq=False, slots=True)
class PendingResponse:
    client: ClientSocket
    requester: Requester
    size: int


class ResponseBudget:
    """Over a limit, whoever holds the most loses the connection that has stalled longest."""

    def __init__(self) -> None:
        self._responses: dict[Requester, set[PendingResponse]] = {}
        self._by_caller: Counter[Requester] = Counter()
        self._by_tenant: Counter[str] = Counter()
        self._total = 0
        self.congested: dict[Requester, float] = {}  # when its connections were last looked at

    async def wait_for_room(self, requester: Requester) -> None:
        """Hold back a congested caller's request, for as long as it takes to tell a stall."""
        deadline = time.monotonic() + 2 * CONGESTED_STALL_SECONDS
        while requester in self.congested and time.monotonic() < deadline:
            self._drop_stalled(requester)
            await asyncio.sleep(POLL_SECONDS)

    @contextmanager
    def holding(self, client: ClientSocket | None, owner: Requester, size: int) -> Iterator[None]:
        if client is None or client.closed:
            yield
            return
        response = PendingResponse(client, owner, min(size, MAX_CALLER_BYTES))
        if not client.buffered():
            client.progressed_at = time.monotonic()
        self._responses.setdefault(owner, set()).add(response)
        self._count(owner, response.size)
        try:
            self._drop_stalled(owner)
            while requester := self._over_limit(owner):
                self._drop_slowest(requester)
            yield
        finally:
            self._release(response)

    def _over_limit(self, latest: Requester) -> Requester | None:
        if self._by_caller[latest] > MAX_CALLER_BYTES:
            return latest
        if self._by_tenant[latest.tenant_id] > MAX_TENANT_BYTES:
            tenant_id = latest.tenant_id
        elif self._total > MAX_WORKER_BYTES:
            tenant_id = max(self._by_tenant, key=self._by_tenant.__getitem__)
        else:
            return None
        callers = (one for one in self._by_caller if one.tenant_id == tenant_id)
        return max(callers, key=self._by_caller.__getitem__)

    def _drop_stalled(self, requester: Requester) -> None:
        now = time.monotonic()
        if now - self.congested.get(requester, now) < POLL_SECONDS:
            return
        self.congested[requester] = now
        for response in self._slowest_first(requester):
            is_stalled = response.client.has_stalled(now, CONGESTED_STALL_SECONDS)
            if is_stalled and requester in self.congested:
                self._drop(response)

    def _drop_slowest(self, requester: Requester) -> None:
        now, responses = time.monotonic(), self._slowest_first(requester)
        stalled = (one for one in responses if not one.client.has_progressed(now))
        self._drop(next(stalled, responses[0]))

    def _slowest_first(self, requester: Requester) -> list[PendingResponse]:
        return sorted(self._responses[requester], key=lambda one: one.client.progressed_at)

    def _drop(self, response: PendingResponse) -> None:
        caller_id = response.requester.caller_id
        logger.warning("Closing a connection of %s: too many unread responses", caller_id)
        response.client.drop()
        self._release(response)

    def _release(self, response: PendingResponse) -> None:
        owner = response.requester
        if response in self._responses.get(owner, ()):
            self._responses[owner].remove(response)
            self._count(owner, -response.size)
            if not self._responses[owner]:
                del self._responses[owner], self._by_caller[owner]
            if not self._by_tenant[owner.tenant_id]:
                del self._by_tenant[owner.tenant_id]

    def _count(self, owner: Requester, change: int) -> None:
        self._total += change
        self._by_caller[owner] += change
        self._by_tenant[owner.tenant_id] += change
        if self._by_caller[owner] > CONGESTED_BYTES:
            self.congested.setdefault(owner, 0)
        else:
            self.congested.pop(owner, None)


budget = ResponseBudget()


def body_messages(client: ClientSocket | None, body: bytes, *, more: bool) -> Iterator[Message]:
    """The last is empty: a server makes each send wait until the one before it has gone out."""
    # An event amid a stream goes whole, since another might come between its slices.
    step = client.slice_bytes if client and not more else len(body)
    for start in range(0, len(body), step):
        yield {"type": "http.response.body", "body": body[start : start + step], "more_body": True}
    yield {"type": "http.response.body", "body": b"", "more_body": more}
