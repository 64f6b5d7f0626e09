"""Run a call's blocking steps in threads, and turn their errors into tool failures."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import redis
from django.db import Error as DatabaseError
from django.db import connection

from gateways.core.errors import ToolFailure
from upstreams.models import Upstream
from upstreams.surfaces.configuration import redis_url_of
from upstreams.surfaces.redis.client import RedisSource, failure_of

T = TypeVar("T")

UNREGISTERED = "The Surface's Redis database is no longer registered."


@cache
def source_and_threads(url: str) -> tuple[RedisSource, ThreadPoolExecutor]:
    """Each database has its own threads, so one that hangs holds up no other."""
    return RedisSource(url), ThreadPoolExecutor(8, thread_name_prefix="surface")


@contextmanager
def redis_failures() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        reason, message = failure_of(error)
        raise ToolFailure(reason, message, stage="connect", cause=str(error)) from None


class CallRunner:
    def __init__(self, upstream: Upstream) -> None:
        if not (url := redis_url_of(upstream)):
            raise ToolFailure("upstream_unavailable", UNREGISTERED, stage="connect")
        self.upstream_id = upstream.pk
        self.source, self._threads = source_and_threads(url)
        self.deadline = time.monotonic() + upstream.timeout_seconds

    async def run(self, step: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._guarded, step, arguments)

    def _guarded(self, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            with redis_failures():
                return step(*arguments)
        except OverflowError:
            raise call_failure("upstream_error", "The figure is too large for a number.") from None
        except DatabaseError as error:
            connection.close()
            if time.monotonic() >= self.deadline:
                raise call_failure("timeout", "The query ran out of time. Narrow it.") from None
            message = "The index could not answer; it may be being replaced. Try again."
            raise call_failure("upstream_error", message, type(error).__name__) from None


def call_failure(reason: str, message: str, cause: str = "") -> ToolFailure:
    return ToolFailure(reason, message, completion="unknown", stage="call", cause=cause)
