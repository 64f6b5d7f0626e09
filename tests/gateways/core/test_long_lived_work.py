"""An error that nobody foresaw ends no thread or task that is meant to last."""

import asyncio
import threading

from gateway_project import supervisor
from gateways.core import periodic_tasks
from mcp_endpoint.catalog import change_notifier as changes_module
from mcp_endpoint.catalog import upstream_watch
from tests.support.processes import eventually


def failing_once(then=lambda *arguments: None):
    calls = []

    def step(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise OSError("unforeseen")
        return then(*arguments)

    return step


def in_coroutine(step):
    async def run(*arguments):
        return step(*arguments)

    return run


def test_a_task_runs_again_after_its_connection_failed_to_close(monkeypatch):
    monkeypatch.setattr(periodic_tasks.connections, "close_all", failing_once())
    ran, stopping = threading.Semaphore(0), threading.Event()

    periodic_tasks.start([(0.01, ran.release)], stopping)
    ran_twice = all(ran.acquire(timeout=5) for _ in range(2))
    stopping.set()

    assert ran_twice


def test_a_child_is_started_again_after_a_start_that_failed(monkeypatch):
    monkeypatch.setattr(supervisor, "MIN_SECONDS_BETWEEN_STARTS", 0.2)
    child, started = supervisor.SupervisedProcess("test worker", ["keyword"]), []
    spawn = child._spawn
    child._spawn = failing_once(lambda: started.append(True) or spawn())

    try:
        eventually(lambda: started, timeout=5)
    finally:
        child.stop()


async def test_open_streams_hear_of_changes_after_a_failed_read_or_listener(monkeypatch):
    told, read = asyncio.Event(), asyncio.Event()
    confirm = in_coroutine(failing_once(lambda arrived: read.set()))
    monkeypatch.setattr(changes_module.lease, "confirm", confirm)
    changes, listener = changes_module.ChangeNotifier(), failing_once(told.set)

    with changes.listening(lambda: listener()), changes.listening(lambda: listener()):
        changes.notify_all()
        await asyncio.wait_for(asyncio.gather(told.wait(), read.wait()), 5)


async def test_a_gateways_upstreams_are_followed_after_a_failed_read(monkeypatch):
    monkeypatch.setattr(upstream_watch, "RETRY_SECONDS", 0.01)
    read = asyncio.Event()

    upstream_watch.watch_upstreams(
        "gw_unforeseen", in_coroutine(failing_once(lambda: read.set() or []))
    )

    await asyncio.wait_for(read.wait(), 5)
