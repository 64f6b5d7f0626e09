"""A web worker's id, and the hooks that its server runs as it starts, drains and shuts down."""

import secrets
from collections.abc import Awaitable, Callable

from gateways.core.concurrency import log_errors

WORKER_ID = secrets.token_hex(8)


class Lifecycle:
    """`gateway_project.startup` fills the lists. Each runs from first to last, on the loop."""

    def __init__(self) -> None:
        self.on_start: list[Callable[[], None]] = []
        self.on_draining: list[Callable[[], None]] = []
        self.on_shutdown: list[Callable[[], Awaitable[object]]] = []
        self.is_started = self.is_draining = False

    def start(self) -> None:
        self.is_started = True
        for hook in self.on_start:
            hook()

    def begin_draining(self) -> None:
        """The server now waits for open requests, so those that never end by themselves must."""
        self.is_draining = True
        for hook in self.on_draining:
            hook()

    async def shut_down(self) -> None:
        for hook in self.on_shutdown:
            with log_errors("A shutdown step"):
                await hook()


lifecycle = Lifecycle()
