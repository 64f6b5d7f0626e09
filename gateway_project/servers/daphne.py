"""Runs Daphne, adding a body limit, timeouts, flow control and graceful shutdown.

Daphne has no hooks for these, so we subclass it, and pyproject.toml caps it and Twisted.
"""

import asyncio
import socket
import time
from typing import Any

from daphne import server as daphne  # isort: skip - first, since it installs Twisted's reactor
from daphne.http_protocol import HTTPFactory, WebRequest
from django.conf import settings
from twisted.internet import reactor as installed_reactor
from twisted.internet import tcp

from gateway_project.servers import shared
from gateways.core.concurrency import spawn
from gateways.core.inbound.client_socket import STATE_KEY, ClientSocket
from gateways.core.lifecycle import lifecycle

reactor: Any = installed_reactor


class FlowControl(ClientSocket):
    """A Twisted producer between a transport and its HTTP channel, which makes responses wait."""

    slice_bytes = 256 * 1024  # Twisted copies each more than once

    def __init__(self, transport: Any) -> None:
        super().__init__(transport.getHandle())
        self._transport = transport
        self._channel = transport.producer
        self.writable = asyncio.Event()
        self.writable.set()
        transport.unregisterProducer()
        transport.registerProducer(self, True)

    def buffered(self) -> int:
        return int(not self.writable.is_set())

    def abort(self) -> None:
        self._transport.abortConnection()

    def pauseProducing(self) -> None:
        self.writable.clear()
        self._channel.pauseProducing()

    def resumeProducing(self) -> None:
        self.flushes += 1
        self.writable.set()
        self._channel.resumeProducing()

    def stopProducing(self) -> None:
        self.closed = True
        self.writable.set()
        self._channel.stopProducing()


class Request(WebRequest):
    bytes_left = max(settings.BODY_LIMITS.values())

    def handleContentChunk(self, data: bytes) -> None:
        """Keeps just enough of a body that is over every limit for it to be refused."""
        if self.bytes_left >= 0:
            self.bytes_left -= len(data)
            super().handleContentChunk(data)


class Factory(HTTPFactory):
    def buildProtocol(self, addr: Any) -> Any:
        protocol = super().buildProtocol(addr)
        protocol.requestFactory = Request
        protocol.timeOut = shared.KEEP_ALIVE_SECONDS
        return protocol


class Server(daphne.Server):
    def __init__(self, listener: socket.socket) -> None:
        super().__init__(
            shared.load_application(),
            ["adopted"],
            signal_handlers=False,
            # Closing a connection does not cancel a call in the older protocol revisions.
            application_close_timeout=3600,
            ready_callable=self.adopt_listener,
        )
        self.endpoints: list[str] = []  # its `fd:` endpoint knows IPv4 alone
        self.listener = listener
        self.signals: list[int] = []
        self.flows: dict[Any, FlowControl] = {}  # by transport

    def adopt_listener(self) -> None:
        self.http_factory = Factory(self)
        self.listener.setblocking(False)
        self.port = reactor.adoptStreamPort(
            self.listener.fileno(), self.listener.family, self.http_factory
        )
        for number in shared.STOP_SIGNALS:
            daphne.twisted_loop.add_signal_handler(number, self.handle_signal, number)

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        if scope["type"] == "http":
            transport = protocol.channel.transport
            if transport not in self.flows:
                self.flows[transport] = FlowControl(transport)
            scope["state"] = {STATE_KEY: self.flows[transport]}
        return super().create_application(protocol, scope)

    def timeout_checker(self) -> None:
        for transport, flow in list(self.flows.items()):
            flow.drop_if_stalled(time.monotonic())
            if transport.disconnected:
                flow.stopProducing()  # a channel that is closing has unregistered it
                del self.flows[transport]
        began_by = time.time() - shared.REQUEST_SECONDS
        for request, details in list(self.connections.items()):
            is_arriving = not hasattr(request, "request_start") and "disconnected" not in details
            if is_arriving and details["connected"] <= began_by:
                request.channel.write(shared.timeout_response())
                request.channel.loseConnection()
        reactor.callLater(shared.SWEEP_SECONDS, self.timeout_checker)

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        if flow := protocol.channel and self.flows.get(protocol.channel.transport):
            await flow.writable.wait()
        if self.signals and message["type"] == "http.response.start" and protocol.channel:
            protocol.channel.persistent = False
            protocol.setHeader(b"connection", b"close")
        await super().handle_reply(protocol, message)

    def handle_signal(self, number: int) -> None:
        if not self.signals:
            spawn(self.drain())
        self.signals.append(number)

    async def drain(self) -> None:
        await self.port.stopListening().asFuture(daphne.twisted_loop)
        for accepted in shared.close_listener(self.listener):
            with accepted:
                accepted.setblocking(False)
                reactor.adoptStreamConnection(accepted.fileno(), accepted.family, self.http_factory)
        shared.begin_shutdown()
        await shared.linger(self.signals, self.transports)
        await shared.wait_while(self.is_busy, shared.DRAIN_SECONDS)
        await self.kill_all_applications()
        await lifecycle.shut_down()
        reactor.stop()

    def transports(self) -> list[Any]:
        return [each for each in reactor.getReaders() if isinstance(each, tcp.Server)]

    def running_requests(self) -> list[asyncio.Future[None]]:
        started = (details.get("application_instance") for details in self.connections.values())
        return [task for task in started if task and not task.done()]

    def is_busy(self) -> bool:
        """A request is arriving or being worked on, or a response is still unsent."""
        is_open = any("disconnected" not in details for details in self.connections.values())
        return bool(is_open or self.running_requests() or reactor.getWriters())

    def kill_all_applications(self) -> Any:
        tasks = self.running_requests()
        for task in tasks:
            task.cancel()
        return asyncio.gather(*tasks, return_exceptions=True)


def run(listener: socket.socket) -> None:
    Server(listener).run()
