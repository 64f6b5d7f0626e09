"""Messages between the web process and a worker: a few byte strings over a socket pair.

Each string is sent and received by one blocking system call, so megabytes pass without being
pickled and without holding the GIL.
"""

import socket
import struct
from collections.abc import Sequence
from typing import Any

import msgspec


class Job(msgspec.Struct):
    """Followed by a result's content and structured content, or by a payload to parse."""

    operation: str
    arguments: dict[str, Any]
    handle: str = ""


class JobResult(msgspec.Struct):
    """Followed by the answer as JSON and, after a capture, the record to store."""

    parsed_handles: list[str]
    error: tuple[str, str] | None = None


def send(channel: socket.socket, parts: Sequence[bytes | msgspec.Raw]) -> None:
    channel.sendall(struct.pack(f"<B{len(parts)}I", len(parts), *map(len, parts)))
    for part in filter(len, parts):
        channel.sendall(part)


def receive(channel: socket.socket) -> list[bytes]:
    """Raises EOFError when the other process has gone."""
    (count,) = _read(channel, 1)
    return [_read(channel, size) for size in struct.unpack(f"<{count}I", _read(channel, 4 * count))]


def _read(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
