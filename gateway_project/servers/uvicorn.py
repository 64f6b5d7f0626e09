"""Runs uvicorn, the default server, adding a limit on headers and timeouts for slow clients.

uvicorn has no settings for these, so we subclass it, and pyproject.toml caps it.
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
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway_project.servers import shared
from gateways.core.inbound.client_socket import STATE_KEY, ClientSocket

MAX_HEAD_BYTES = 64 * 1024
TICKS_PER_SECOND = 10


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
    waiting_for: object = None  # the request and its part, as of the last sweep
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

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is not None and self.cycle.scope is self.scope:
            self.head_bytes = 0
            return
        self.head_bytes += len(data)
        if self.head_bytes > MAX_HEAD_BYTES:
            detail = f"The request's headers are over {MAX_HEAD_BYTES >> 10} KiB."
            self.refuse(shared.error_response(431, "headers-too-large", detail))

    def refuse(self, response: bytes) -> None:
        is_unanswered = self.head_bytes or (self.cycle and not self.cycle.response_started)
        if is_unanswered and not self.transport.is_closing():
            self.transport.write(response)
        self.transport.close()

    def close_if_stalled(self, now: float) -> None:
        """Called by a sweep, since a timer for each request would cost every call."""
        self.client_socket.drop_if_stalled(now)
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            # An idle connection is left to uvicorn's keep-alive timer.
            waiting_for = None if self.timeout_keep_alive_task else (cycle, "head")
        else:
            is_reading = cycle.more_body and not cycle.response_started
            waiting_for = (cycle, "body") if is_reading else None
        if waiting_for != self.waiting_for:
            self.waiting_for, self.waiting_since = waiting_for, now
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
        timeout_keep_alive=shared.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=shared.DRAIN_SECONDS,
    )
    # uvicorn raises the signal again once it has drained; exit so that clean-up still runs.
    for number in shared.STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(0))
    Server(config, listener).run(sockets=[listener.dup()])
