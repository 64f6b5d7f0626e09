import random
import threading
import time

import pytest
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter

from gateways.rate_limits import SWEEP_SECONDS, Limit, LocalLimiter, count_call


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_windows_need_no_thread_and_are_freed_once_they_have_passed(monkeypatch, clock):
    monkeypatch.setattr(threading.Thread, "start", None)
    limiter, limits = LocalLimiter(), [Limit("This key", "key", 1)]
    assert count_call(limiter, limits) is None

    clock[0] += SWEEP_SECONDS
    assert count_call(limiter, limits).limit == limits[0]

    clock[0] += 61
    count_call(limiter, [Limit("Another key", "other", 1)])
    assert list(limiter._expiries) == [RateLimitItemPerMinute(1).key_for("other")]


def test_it_refuses_the_same_calls_as_the_library_and_for_as_long(clock):
    ours, theirs, choice = (
        LocalLimiter(),
        MovingWindowRateLimiter(MemoryStorage()),
        random.Random(1),
    )
    known = [Limit("A key", f"key-{amount}", amount) for amount in (1, 3, 10)]

    for _ in range(2000):
        clock[0] += choice.expovariate(0.2)
        limits = choice.sample(known, choice.randint(1, 2))
        assert count_call(ours, limits) == count_call(theirs, limits)
