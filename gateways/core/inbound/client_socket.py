"""Detects a client that has stopped reading its responses, and closes its connection."""

import fcntl
import socket
import struct
import sys
import termios
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

from gateways.core.inbound.asgi import Message

STALL_SECONDS = 30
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
        """Whether the client has read anything since the last check, or has nothing to read."""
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


def body_messages(client: ClientSocket | None, body: bytes, *, more: bool) -> Iterator[Message]:
    """The last is empty: a server makes each send wait until the one before it has gone out."""
    # An event amid a stream goes whole, since another might come between its slices.
    step = client.slice_bytes if client and not more else len(body)
    for start in range(0, len(body), step):
        yield {"type": "http.response.body", "body": body[start : start + step], "more_body": True}
    yield {"type": "http.response.body", "body": b"", "more_body": more}
