"""A web worker's id, and what it must finish before it exits."""

import logging
import secrets
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

WORKER_ID = secrets.token_hex(8)

Hook = Callable[[], Awaitable[None]]
_hooks: list[Hook] = []


def on_shutdown(hook: Hook) -> Hook:
    _hooks.append(hook)
    return hook


async def shut_down() -> None:
    for hook in reversed(_hooks):
        try:
            await hook()
        except Exception:
            logger.exception("A shutdown step failed")


_draining = False
_drain_listeners: list[Callable[[], None]] = []


def on_draining(listener: Callable[[], None]) -> None:
    _drain_listeners.append(listener)


def is_draining() -> bool:
    return _draining


def begin_draining() -> None:
    """The server now waits for open requests, so those that never end by themselves must."""
    global _draining
    _draining = True
    for listener in _drain_listeners:
        listener()
