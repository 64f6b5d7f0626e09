"""A two-way connection between two workers, over the bus.

It adds what the bus lacks: messages of any size, flow control, and notice of a loss.
"""

import asyncio
import contextlib
import enum
import struct
from typing import Self

from gateways.core.concurrency import spawn
from mcp_endpoint.relay.bus import LAYER_SECONDS, bus

HEARTBEAT_SECONDS = 2
SILENCE_SECONDS = HEARTBEAT_SECONDS + LAYER_SECONDS
# Redis disconnects a subscriber that is sent much more than it has read.
CHUNK_BYTES = 2**17
WINDOW_BYTES = 2 * CHUNK_BYTES

# Its kind, the bytes that its sender has sent before it, and the bytes that its sender has read.
HEADER = struct.Struct("!BQQ")


class Packet(enum.IntEnum):
    CHUNK = 0
    LAST_CHUNK = 1
    HEARTBEAT = 2
    CLOSE = 3


class PipeBroken(Exception):
    """The other worker has closed the pipe or fallen silent, or a packet was lost."""


class Pipe:
    """One end. Its `inbox` is the bus topic that is the other end's `outbox`."""

    def __init__(self, worker: str, inbox: str, outbox: str) -> None:
        self._worker = worker
        self._inbox, self._outbox = inbox, outbox
        self._chunks: asyncio.Queue[tuple[int, bytes] | None] = asyncio.Queue()
        self._sent = self._acknowledged = self._received = self._read = self._reported = 0
        self._missed_heartbeats = 0
        self._is_broken = False
        self._window_moved = asyncio.Event()
        self._message_lock, self._packet_lock = asyncio.Lock(), asyncio.Lock()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(bus.receiving(self._inbox, self._on_packet))
        self._cleanup.callback(spawn(self._send_heartbeats()).cancel)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        self.close()
        spawn(self._send_packet(Packet.CLOSE))

    async def send(self, message: bytes) -> None:
        """Waits while the other end is behind. Raises PipeBroken."""
        # Shielded, since half a message would garble the next.
        if not await asyncio.shield(spawn(self._send_chunks(message))):
            raise PipeBroken

    async def receive(self) -> bytes:
        """Raises PipeBroken, once all that arrived before has been read."""
        parts = []
        while chunk := await self._chunks.get():
            kind, data = chunk
            parts.append(data)
            self._read += len(data)
            if self._read - self._reported >= CHUNK_BYTES:
                await self._send_packet(Packet.HEARTBEAT)
            if kind == Packet.LAST_CHUNK:
                return b"".join(parts)
        raise PipeBroken

    async def _send_chunks(self, message: bytes) -> bool:
        async with self._message_lock:
            for start in range(0, len(message), CHUNK_BYTES):
                while self._sent - self._acknowledged >= WINDOW_BYTES and not self._is_broken:
                    self._window_moved.clear()
                    await self._window_moved.wait()
                if self._is_broken:
                    return False
                end = start + CHUNK_BYTES
                kind = Packet.CHUNK if end < len(message) else Packet.LAST_CHUNK
                if not await self._send_packet(kind, message[start:end]):
                    self.close()
                    return False
        return True

    async def _send_packet(self, kind: Packet, data: bytes = b"") -> bool:
        async with self._packet_lock:
            header = HEADER.pack(kind, self._sent, self._read)
            self._sent, self._reported = self._sent + len(data), self._read
            return await bus.send(self._worker, self._outbox, header + data)

    def _on_packet(self, packet: bytes) -> None:
        kind, offset, self._acknowledged = HEADER.unpack_from(packet)
        self._missed_heartbeats = 0
        self._window_moved.set()
        if kind == Packet.CLOSE or offset != self._received:
            self.close()
        elif kind != Packet.HEARTBEAT:
            self._received += len(packet) - HEADER.size
            self._chunks.put_nowait((kind, packet[HEADER.size :]))

    async def _send_heartbeats(self) -> None:
        # Beats are counted, not seconds, so that a stall of this worker is not blamed on the other.
        while self._missed_heartbeats * HEARTBEAT_SECONDS < SILENCE_SECONDS:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._missed_heartbeats += 1
            await self._send_packet(Packet.HEARTBEAT)
        self.close()

    def close(self) -> None:
        self._is_broken = True
        self._chunks.put_nowait(None)
        self._window_moved.set()
