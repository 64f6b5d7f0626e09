"""Functions that the job worker calls again and again, each in a thread of its own.

An app lists them in its `chores` module. Every replica runs them, so one that must not run
twice claims its row first: see `gateways.core.claims`.
"""

import threading
from collections.abc import Callable

from django.db import connections

from gateways.core.concurrency import log_errors

# Rarer chores wait this long at a start, so that the work a dead worker left is taken over first.
SETTLING_SECONDS = 30

Chore = Callable[[], None]
_chores: list[tuple[Chore, float]] = []


def every(seconds: float) -> Callable[[Chore], Chore]:
    def register(chore: Chore) -> Chore:
        _chores.append((chore, seconds))
        return chore

    return register


def start(stopping: threading.Event) -> None:
    for chore, seconds in _chores:
        arguments = (chore, seconds, stopping)
        threading.Thread(target=_repeat, args=arguments, name=chore.__name__, daemon=True).start()


def _repeat(chore: Chore, seconds: float, stopping: threading.Event) -> None:
    if seconds > SETTLING_SECONDS:
        stopping.wait(SETTLING_SECONDS)
    while not stopping.is_set():
        with log_errors(f"The chore {chore.__name__}"):
            try:
                chore()
            finally:
                connections.close_all()
        stopping.wait(seconds)
