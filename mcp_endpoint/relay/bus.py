"""Messages between the workers of a deployment, over the channel layer.

A worker has one listener, which hands each message to whoever waits on its topic. Messages are
not stored: one that nobody waits for is dropped.
"""

import asyncio
import contextlib
import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

from channels.layers import get_channel_layer

from gateways.core import lifecycle
from gateways.core.concurrency import log_errors, spawn
from mcp_endpoint.wire.responses import RpcFailure
from upstreams.protocol.versions import INTERNAL_ERROR

logger = logging.getLogger(__name__)

Receiver = Callable[[bytes], object]

EVERYONE = "all"
JOINED = "joined"  # delivered locally on each (re)connect, as messages may have been missed
WORKER_ID = re.compile("[0-9a-f]{16}")
LAYER_SECONDS = 5


class Bus:
    def __init__(self) -> None:
        self.worker = lifecycle.WORKER_ID
        self._receivers: dict[str, list[Receiver]] = {}
        self._listener: asyncio.Task[None] | None = None
        self._connect_attempted = asyncio.Event()
        self._layer: Any = None

    def start(self) -> None:
        if self._listener is None:
            self._listener = spawn(self._listen_forever())

    async def ready(self) -> None:
        """Wait for this before telling anyone to answer to this worker."""
        self.start()
        await self._connect_attempted.wait()

    def receive(self, topic: str, receiver: Receiver) -> None:
        self._receivers.setdefault(topic, []).append(receiver)

    @contextlib.contextmanager
    def receiving(self, topic: str, receiver: Receiver) -> Iterator[None]:
        self.receive(topic, receiver)
        try:
            yield
        finally:
            self._receivers[topic].remove(receiver)
            if not self._receivers[topic]:
                del self._receivers[topic]

    @contextlib.contextmanager
    def inbox(self, topic: str) -> Iterator[asyncio.Queue[bytes]]:
        queue: asyncio.Queue[bytes] = asyncio.Queue()
        with self.receiving(topic, queue.put_nowait):
            yield queue

    async def send(self, worker: str, topic: str, body: bytes = b"") -> bool:
        """To one worker, or to EVERYONE. False if the channel layer did not take it."""
        if worker in (self.worker, EVERYONE):
            self._deliver(topic, body)
        if worker == self.worker:
            return True
        await self.ready()
        message = {"type": "relay", "from": self.worker, "topic": topic, "body": body}
        try:
            async with asyncio.timeout(LAYER_SECONDS):
                await self._layer.group_send(f"workers.{worker}", message)
        except Exception as error:  # each backend has errors of its own
            logger.warning("Cannot reach the other workers: %r", error)
            return False
        return True

    async def send_for_client(self, worker: str, topic: str, body: bytes) -> None:
        """Send a client's message, or fail its request with 503 so that it retries."""
        if not await self.send(worker, topic, body):
            message = "The answer cannot be passed on. Send it again shortly."
            raise RpcFailure(INTERNAL_ERROR, message, status=503)

    def _deliver(self, topic: str, body: bytes) -> None:
        for receiver in tuple(self._receivers.get(topic, ())):
            with log_errors("Handling a message from a worker"):
                receiver(body)

    async def _listen_forever(self) -> None:
        self._layer = await asyncio.to_thread(get_channel_layer)  # its import is slow
        failed_before = False
        while True:
            try:
                await self._listen()
            except Exception as error:
                if not failed_before:
                    logger.warning("Cannot listen to the other workers: %r", error)
                failed_before = True
            self._connect_attempted.set()
            await asyncio.sleep(1)

    async def _listen(self) -> None:
        await self._layer.flush()  # whatever an earlier attempt joined
        async with asyncio.timeout(LAYER_SECONDS):
            channel = await self._layer.new_channel()
            for name in (self.worker, EVERYONE):
                await self._layer.group_add(f"workers.{name}", channel)
        self._connect_attempted.set()
        self._deliver(JOINED, b"")
        while True:
            message = await self._layer.receive(channel)
            if message["from"] != self.worker:
                self._deliver(message["topic"], message["body"])


bus = Bus()
