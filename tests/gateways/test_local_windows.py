import threading
import time

from limits.strategies import MovingWindowRateLimiter

from gateways.rate_limits import Limit, LocalWindows, count_call


def test_windows_are_swept_by_one_thread_and_freed_once_they_have_passed(monkeypatch):
    windows = LocalWindows()
    limiter, limits = MovingWindowRateLimiter(windows), [Limit("This key", "key", 1)]
    time.sleep(0.05)  # by now the library's own timer has ended, and it would start the next
    with monkeypatch.context() as patch:
        patch.setattr(threading, "Timer", None)
        assert count_call(limiter, limits) is None

    windows.sweep(time.time())
    assert count_call(limiter, limits).limit == limits[0]

    windows.sweep(time.time() + 61)
    assert (windows.events, windows.locks) == ({}, {})
