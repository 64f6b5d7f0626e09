"""Shared by both servers: timeouts, loading the application, and graceful shutdown."""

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
    request_started.connect(collect_garbage)
    # Having freed one block of this size, glibc reuses smaller ones rather than map each anew.
    # Otherwise page faults take half the time of relaying a large result.
    bytes(8 * 2**20)
    return application


def collect_garbage(**details: Any) -> None:
    """Free the reference cycles of large pages often, to avoid one long collection."""
    if gc.get_count()[1] > 1:
        gc.collect(1)


def begin_shutdown() -> None:
    # A thread that waits for a frozen database would keep the process alive for good.
    deadline = threading.Timer(LINGER_SECONDS + DRAIN_SECONDS + CLEAN_UP_SECONDS, _force_exit)
    deadline.daemon = True
    deadline.start()
    lifecycle.begin_draining()


def _force_exit() -> None:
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
    """Keep serving open connections briefly. Not after SIGINT: a terminal has no proxy."""
    await wait_while(lambda: signal.SIGINT not in signals and has_connections(), LINGER_SECONDS)


async def wait_while(condition: Callable[[], object], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while condition():  # noqa: ASYNC110 - neither server has an event for this
                await asyncio.sleep(0.02)


def error_response(status: int, kind: str, detail: str) -> bytes:
    """A raw HTTP response, for a request that never reaches the application."""
    body = msgspec.json.encode(Problem(status, kind, detail).document())
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
    )
    return head.encode() + body


def timeout_response() -> bytes:
    return error_response(
        408, "request-timeout", f"The request took over {REQUEST_SECONDS} s to arrive."
    )
