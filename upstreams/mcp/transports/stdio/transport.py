"""The stdio transport: a process for each session, and a line for each message."""

import asyncio
import contextlib
import logging

from gateways.core.errors import printable
from gateways.core.outbound.http import ResponseTooLarge
from upstreams.kinds import Call
from upstreams.mcp.transports.base import (
    MAX_RESPONSE_BYTES,
    Link,
    Listener,
    Overloaded,
    StreamEnded,
    Transport,
)
from upstreams.mcp.transports.flow_control import InboundMeter
from upstreams.mcp.transports.multiplex import MultiplexedLink
from upstreams.mcp.transports.stdio.process import Process
from upstreams.mcp.transports.stdio.secret_masking import without_secrets
from upstreams.mcp.transports.stdio.servers import (
    OPERATORS_ONLY,
    BadEntry,
    Command,
    entries,
    find_command,
)
from upstreams.mcp.transports.stdio.slots import Slot, acquire_slot
from upstreams.models import Upstream
from upstreams.protocol import versions

logger = logging.getLogger(__name__)

READ_BYTES = 2**18
MAX_UNREAD_BYTES = 32 * 2**20
STOP_SECONDS = 5

# Servers whose last handshake was a legacy one. Probing them again may cost a crash or a wait.
_known_as_legacy: set[str] = set()


class Stdio(Transport):
    # `npx` and `uvx` download a server the first time they run it.
    start_seconds = 40
    slow_failure_seconds = 0

    def __init__(self, upstream: Upstream) -> None:
        self._upstream_id = upstream.id
        self._name = upstream.settings["server"]
        self._allowed = upstream.tenant.is_operators
        self._meter = InboundMeter.of(upstream.id)
        self._command = Command("")

    async def open(self, listener: Listener) -> Link:
        if not self._allowed:
            raise StreamEnded(OPERATORS_ONLY)
        try:
            self._command = find_command(self._name)
        except BadEntry as error:
            raise StreamEnded(str(error)) from None
        self.may_be_modern = self._name not in _known_as_legacy
        _known_as_legacy.discard(self._name)
        slot = await acquire_slot(self._upstream_id)
        try:
            slot.link = StdioLink(listener, self._meter, self._name, self._command, slot)
        except BaseException:
            slot.release()
            raise
        return slot.link

    def quote(self, text: str) -> str:
        return printable(without_secrets(text, self._command), 1000)


class StdioLink(MultiplexedLink):
    probe_seconds = 5

    def __init__(
        self, listener: Listener, meter: InboundMeter, name: str, command: Command, slot: Slot
    ) -> None:
        self._process = Process(command, on_gone=slot.release)
        super().__init__(listener, meter)
        self._name = name
        self._command = command
        self._input: asyncio.WriteTransport | None = None
        self._connected = asyncio.Event()

    def set_protocol_version(self, version: str | None) -> None:
        if version not in (None, versions.MODERN):
            _known_as_legacy.add(self._name)

    async def _post(self, body: bytes, call: Call | None) -> None:
        if self._input is None:
            await self._connected.wait()
        if self._input is None or self._input.is_closing():
            self._process.stop()
            return  # nothing was sent, and the reader is about to say why
        if self._input.get_write_buffer_size() > MAX_UNREAD_BYTES:
            raise Overloaded("The stdio server is not reading its input.")
        if call:
            call.sent = True
        # Arguments are relayed as the caller wrote them, and in JSON a line break is only spacing.
        self._input.write(body.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n")

    async def _read(self) -> str:
        loop, process = asyncio.get_running_loop(), self._process
        stream = asyncio.StreamReader(READ_BYTES)
        protocol = asyncio.StreamReaderProtocol(stream)
        output, _ = await loop.connect_read_pipe(lambda: protocol, process.stdout)
        with contextlib.closing(output):
            self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            self._connected.set()
            await self._read_lines(stream)
        self.ended = True
        self._close_stream()
        exit_message = await asyncio.wrap_future(process.exit_message)
        stderr_tail = " ".join(without_secrets(process.stderr_tail, self._command).split())
        if stderr_tail:
            exit_message += f" Its last output: {printable(stderr_tail[-800:], 800)}"
        logger.warning("stdio server %s: %s", self._name, exit_message)
        return exit_message

    async def _read_lines(self, stream: asyncio.StreamReader) -> None:
        unfinished: list[bytes] = []
        size = 0
        while chunk := await stream.read(READ_BYTES):
            *lines, rest = chunk.split(b"\n")
            if size + len(lines[0] if lines else rest) > MAX_RESPONSE_BYTES:
                raise ResponseTooLarge
            if lines and unfinished:
                lines[0] = b"".join([*unfinished, lines[0]])
                unfinished, size = [], 0
            for line in lines:
                await self._receive(line)
            if rest:
                unfinished.append(rest)
                size += len(rest)

    def _is_obsolete(self) -> bool:
        if self._process.has_outdated_sandbox:
            return True
        try:
            return find_command(self._name) != self._command
        except BadEntry:
            # A file that cannot be read may be half saved; one without the entry has dropped it.
            with contextlib.suppress(BadEntry):
                return self._name not in entries()
            return False

    def _close_stream(self) -> None:
        self._process.stop()
        self._connected.set()
        if self._input and not self._input.is_closing():
            self._input.abort()

    async def close(self) -> None:
        await super().close()
        await asyncio.wait([asyncio.wrap_future(self._process.exit_message)], timeout=STOP_SECONDS)
