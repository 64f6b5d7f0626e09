"""What both servers do alike: loading the application, and stopping without losing a call."""

import asyncio
import gc
import logging
import os
import signal
import socket
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from django.conf import settings
from django.core.signals import request_started
from django.urls import get_resolver

from gateways.core.errors import Problem
from gateways.core.lifecycle import lifecycle
from gateways.core.stores import get_store

logger = logging.getLogger(__name__)

BACKLOG = 4096
# Longer than the idle timeout of common load balancers, which must be the side that closes.
KEEP_ALIVE_SECONDS = 75
REQUEST_SECONDS = 60  # for a request's head to arrive, and again for its body
SWEEP_SECONDS = 2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Closing a connection as a proxy sends on it would lose a call that the proxy cannot repeat.
# So open ones are served this much longer, which is more than deploy/nginx.conf keeps them idle.
LINGER_SECONDS = 1
DRAIN_SECONDS = 30
CLEAN_UP_SECONDS = 4


def load_application() -> Any:
    from gateway_project.asgi import application

    get_resolver().url_patterns  # noqa: B018 - import the views now, not during a request
    for database_id in settings.GATEWAY_DATABASES:
        get_store(database_id)  # likewise the Redis client; nothing connects yet
    # WhiteNoise hands Django files that it then reads in a thread, as it should.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous")
    # What start-up built lives for good; scanning it again and again showed in p99.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    request_started.connect(collect_leftovers)
    # Having freed one block of this size, glibc reuses smaller ones rather than map each anew.
    # Otherwise page faults take half the time of relaying a large result.
    bytes(8 * 2**20)
    return application


def collect_leftovers(**details: Any) -> None:
    """Large pages leave cycles. Freed after each, they do not add up to one long pause."""
    if gc.get_count()[1] > 1:
        gc.collect(1)


def begin_stopping() -> None:
    # A thread that waits for a frozen database would keep the process alive for good.
    deadline = threading.Timer(LINGER_SECONDS + DRAIN_SECONDS + CLEAN_UP_SECONDS, _give_up)
    deadline.daemon = True
    deadline.start()
    lifecycle.begin_draining()


def _give_up() -> None:
    logger.error("Exiting before the clean-up has finished")
    os._exit(1)


def accept_waiting(listener: socket.socket) -> list[socket.socket]:
    waiting: list[socket.socket] = []
    listener.setblocking(False)
    with suppress(OSError):
        while len(waiting) < BACKLOG:
            waiting.append(listener.accept()[0])
    return waiting


def close_listener(listener: socket.socket) -> list[socket.socket]:
    """Returns the connections that were waiting, which closing alone would reset."""
    with listener:
        return accept_waiting(listener)


async def linger(signals: list[int], has_connections: Callable[[], object]) -> None:
    """Not after SIGINT, which comes from a person at a terminal with no proxy in front."""
    await wait_while(lambda: signal.SIGINT not in signals and has_connections(), LINGER_SECONDS)


async def wait_while(condition: Callable[[], object], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while condition():  # noqa: ASYNC110 - neither server has an event for this
                await asyncio.sleep(0.02)


def refusal(status: int, kind: str, detail: str) -> bytes:
    """A whole response, for a request that the application cannot be given."""
    body = msgspec.json.encode(Problem(status, kind, detail).document())
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
    )
    return head.encode() + body


def too_slow() -> bytes:
    return refusal(408, "request-timeout", f"The request took over {REQUEST_SECONDS} s to arrive.")
