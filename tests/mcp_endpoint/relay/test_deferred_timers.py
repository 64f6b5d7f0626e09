import asyncio
import random
import time
from contextvars import ContextVar
from functools import partial

from mcp_endpoint.relay.deferred_timers import SLOW_SECONDS, SlowRequests


async def test_only_requests_that_are_still_running_are_called_back_and_none_early():
    slow, loop, rng = SlowRequests(), asyncio.get_running_loop(), random.Random(1)
    waited = {}

    def note(number, began):
        waited[number] = time.monotonic() - began

    for number in range(200):
        callback = partial(note, number, time.monotonic())
        waiting = slow.add(loop, callback)
        if number % 2:
            waiting.discard(callback)
        await asyncio.sleep(rng.random() / 1000)
    await asyncio.sleep(SLOW_SECONDS * 2)

    assert waited.keys() == set(range(0, 200, 2))
    assert min(waited.values()) >= SLOW_SECONDS


async def test_a_callback_sees_no_variable_of_the_request_that_set_the_timer():
    caller, loop = ContextVar("caller", default=None), asyncio.get_running_loop()
    seen = loop.create_future()
    caller.set("first")

    SlowRequests().add(loop, lambda: seen.set_result(caller.get()))

    assert await seen is None


async def test_a_callback_runs_although_another_failed():
    slow, called, attempts = SlowRequests(), asyncio.Event(), []

    def fail_at_first():
        attempts.append(None)
        if len(attempts) == 1:
            raise RuntimeError("unforeseen")
        called.set()

    for _ in range(2):
        slow.add(asyncio.get_running_loop(), lambda: fail_at_first())

    await asyncio.wait_for(called.wait(), 5)
