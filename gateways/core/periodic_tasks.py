"""Functions that the job worker calls at intervals, each in a thread of its own.

`gateway_project.startup` lists them. Every replica runs them, so one that must not run twice
claims its row first: see `gateways.core.claims`.
"""

import logging
import threading
from collections.abc import Callable

from django.db import OperationalError, connections

from gateways.core.concurrency import log_errors

logger = logging.getLogger(__name__)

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
    in_outage = False
    while not stopping.is_set():
        with log_errors(f"The task {task.__name__}"):
            try:
                task()
                in_outage = False
            except OperationalError as error:
                if not in_outage:  # one line for an outage, not a traceback at every run
                    message = "No jobs run until the database can be read (%s): %r"
                    logger.warning(message, task.__name__, error)
                in_outage = True
            finally:
                connections.close_all()
        stopping.wait(seconds)
