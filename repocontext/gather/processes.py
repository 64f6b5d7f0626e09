"""Runs gathers in processes of their own, so that none can block or crash the job worker.

They are forked by a launcher process, which has the code loaded but never opens a connection or
starts a thread. So a gather starts in milliseconds, and inherits nothing that a fork would break.
"""

import logging
import multiprocessing
import os
import signal
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from gateways.core.concurrency import log_errors
from repocontext.gather.worker import pending_gathers, run_next

logger = logging.getLogger(__name__)

MAX_PROCESSES = min(4, max(2, os.cpu_count() or 1))
TIME_LIMIT_SECONDS = 1800
STOP_GRACE_SECONDS = 3  # a longer gather is killed, and taken over by the next worker

_fork = multiprocessing.get_context("fork")


class GatherLauncher:
    """Enter it before this process opens a connection or starts a thread."""

    def __enter__(self) -> "GatherLauncher":
        requests, self._requests = _fork.Pipe(duplex=False)
        self._process = _fork.Process(target=self._serve, args=[requests])
        self._process.start()
        requests.close()
        return self

    def __exit__(self, *error: object) -> None:
        self._requests.close()
        self._process.join()

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def start_pending_gathers(self) -> None:
        if wanted := pending_gathers()[:MAX_PROCESSES].count():
            self._requests.send(wanted)

    def _serve(self, requests: Connection) -> None:
        """The launcher's loop. It ends when the job worker closes the pipe, or dies."""
        self._requests.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the whole process group
        running: list[BaseProcess] = []
        with suppress(EOFError):
            while wanted := requests.recv():
                running = [process for process in running if not _has_ended(process)]
                for _ in range(min(wanted, MAX_PROCESSES - len(running))):
                    running.append(_fork.Process(target=_run_pending_gathers))
                    running[-1].start()
        deadline = time.monotonic() + STOP_GRACE_SECONDS
        for process in running:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()


def _has_ended(process: BaseProcess) -> bool:
    if (status := process.exitcode) == -signal.SIGALRM:
        logger.warning("A gather was stopped at its time limit of %s s", TIME_LIMIT_SECONDS)
    elif status:
        logger.warning("A gather's process ended with status %s", status)
    return status is not None


def _run_pending_gathers() -> None:
    with log_errors("A gather"):
        while gather := pending_gathers().first():
            signal.alarm(TIME_LIMIT_SECONDS)  # unhandled, so it ends the process even inside C code
            run_next(gather.repo_id)
