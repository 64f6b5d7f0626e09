"""Runs uvicorn, the default server, adding a limit on headers and timeouts for slow clients.

uvicorn has no settings for these, so we subclass it, and pyproject.toml caps it. The subclass also
joins short writes and sweeps idle connections, which the 10x on echo calls depends on.
"""

import asyncio
import signal
import socket
import sys
import time
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway_project.servers import shared
from gateways.core.inbound.client_socket import STATE_KEY, ClientSocket

MAX_HEAD_BYTES = 64 * 1024
SHORT_BODY_BYTES = 64 * 1024
TICKS_PER_SECOND = 10


class JoinedWrite:
    """Stands in for a response's transport, and sends a short body together with its head."""

    __slots__ = ("close", "cycle", "head", "transport")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self.cycle = cycle
        self.transport = cycle.transport
        self.close = cycle.transport.close
        self.head = b""

    def is_closing(self) -> bool:
        return self.transport.is_closing()

    def write(self, data: bytes) -> None:
        if not self.head and 0 < self.cycle.expected_content_length <= SHORT_BODY_BYTES:
            self.head = data
        else:
            self.cycle.transport = self.transport
            self.transport.write(self.head + data)


class TransportSocket(ClientSocket):
    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport.get_extra_info("socket"))
        self._transport = transport

    def buffered(self) -> int:
        return self._transport.get_write_buffer_size()

    def abort(self) -> None:
        self._transport.abort()


class Connection(HttpToolsProtocol):
    head_bytes = 0
    is_idle = False  # nothing has arrived since the last response
    waiting_for: object = None  # what the last sweep saw it waiting for
    waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.client_socket = TransportSocket(transport)
        self.app_state = {**self.app_state, STATE_KEY: self.client_socket}

    def connection_lost(self, exc: Exception | None) -> None:
        self.client_socket.closed = True
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self.client_socket.flushes += 1
        super().resume_writing()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] == "POST":  # the answer to a HEAD has a length, but no body
            cycle.transport = cast(asyncio.Transport, JoinedWrite(cycle))
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        self.is_idle = False
        super().data_received(data)
        if self.cycle is not None and self.cycle.scope is self.scope:
            self.head_bytes = 0
            return
        self.head_bytes += len(data)
        if self.head_bytes > MAX_HEAD_BYTES:
            detail = f"The request's headers are over {MAX_HEAD_BYTES >> 10} KiB."
            self.refuse(shared.error_response(431, "headers-too-large", detail))

    def on_response_complete(self) -> None:
        if self.pipeline or self.transport.is_closing():
            super().on_response_complete()
        else:  # as it would, but for its keep-alive timer
            self.flow.resume_reading()
            self.is_idle = True

    def refuse(self, response: bytes) -> None:
        is_unanswered = self.head_bytes or (self.cycle and not self.cycle.response_started)
        if is_unanswered and not self.transport.is_closing():
            self.transport.write(response)
        self.transport.close()

    def close_if_stalled(self, now: float) -> None:
        """Called by a sweep, since a timer for each request would cost every call."""
        self.client_socket.drop_if_stalled(now)
        cycle = self.cycle
        is_between = cycle is None or cycle.response_complete
        waits_for_client = is_between or (cycle.more_body and not cycle.response_started)
        waiting_for = (cycle, is_between, self.is_idle) if waits_for_client else None
        if waiting_for != self.waiting_for:
            self.waiting_for, self.waiting_since = waiting_for, now
        elif self.is_idle:
            if now - self.waiting_since >= shared.KEEP_ALIVE_SECONDS:
                self.transport.close()
        elif waiting_for and now - self.waiting_since >= shared.REQUEST_SECONDS:
            self.refuse(shared.timeout_response())


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, listener: socket.socket) -> None:
        super().__init__(config)
        self.listener = listener
        self.signals: list[int] = []

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.signals.append(sig)
        super().handle_exit(sig, frame)

    @property
    def connections(self) -> list[Connection]:
        return cast(list[Connection], list(self.server_state.connections))

    async def on_tick(self, counter: int) -> bool:
        if counter % (shared.SWEEP_SECONDS * TICKS_PER_SECOND) == 0:
            now = time.monotonic()
            for connection in self.connections:
                connection.close_if_stalled(now)
        # uvloop accepts one connection a turn. While busy threads make turns slow, the queue
        # would fill with clients that have long given up, and everyone would wait behind them.
        await self.adopt(shared.accept_waiting(self.listener))
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        for copy in sockets or ():
            copy.close()
        waiting = shared.close_listener(self.listener)
        shared.begin_shutdown()
        self.server_state.lame_duck = True  # from now on, each response closes its connection
        for connection in self.connections:
            connection.retire(within=0)
        await self.adopt(waiting)
        await shared.linger(self.signals, lambda: self.server_state.connections)
        await super().shutdown()

    async def adopt(self, accepted: list[socket.socket]) -> None:
        connect = partial(asyncio.get_running_loop().connect_accepted_socket, self.new_connection)
        await asyncio.gather(*map(connect, accepted), return_exceptions=True)

    def new_connection(self) -> Any:
        return Connection(self.config, self.server_state, self.lifespan.state)


def run(listener: socket.socket) -> None:
    config = uvicorn.Config(
        shared.load_application(),
        loop="uvloop",
        http=Connection,
        ws="none",
        interface="asgi3",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=shared.BACKLOG,
        timeout_graceful_shutdown=shared.DRAIN_SECONDS,
    )
    # uvicorn raises the signal again once it has drained; exit so that clean-up still runs.
    for number in shared.STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    Server(config, listener).run(sockets=[listener.dup()])
