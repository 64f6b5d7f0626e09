"""Functions that the job worker calls at intervals, each in a thread of its own.

`gateway_project.startup` lists them. Every replica runs them, so one that must not run twice
claims its row first: see `gateways.core.claims`.
"""

import threading
from collections.abc import Callable

from django.db import connections

from gateways.core.concurrency import log_errors

# Rarer tasks wait this long at a start, so that the work a dead worker left is taken over first.
STARTUP_DELAY_SECONDS = 30

Task = Callable[[], None]
Schedule = list[tuple[float, Task]]  # each with the seconds between its runs


def start(schedule: Schedule, stopping: threading.Event) -> None:
    for seconds, task in schedule:
        arguments = (task, seconds, stopping)
        threading.Thread(target=_repeat, args=arguments, name=task.__name__, daemon=True).start()


def _repeat(task: Task, seconds: float, stopping: threading.Event) -> None:
    if seconds > STARTUP_DELAY_SECONDS:
        stopping.wait(STARTUP_DELAY_SECONDS)
    while not stopping.is_set():
        with log_errors(f"The task {task.__name__}"):
            try:
                task()
            finally:
                connections.close_all()
        stopping.wait(seconds)
