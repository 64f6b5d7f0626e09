"""Child processes that `serve` restarts when they die, and that end when it does."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

logger = logging.getLogger(__name__)

SUPERVISED = "CONTEXTGW_SUPERVISED"
MIN_SECONDS_BETWEEN_STARTS = 2  # for a process that cannot start
STOP_GRACE_SECONDS = 35


class SupervisedProcess:
    """A Python module run in a process group of its own, and restarted when it ends."""

    def __init__(self, name: str, arguments: Sequence[str], descriptors: Sequence[int] = ()):
        self.name = name
        self._command = [sys.executable, "-P", "-m", *arguments]
        self._descriptors = descriptors
        self._lock = threading.Lock()
        self._stopping = False
        self._process = self._spawn()
        threading.Thread(target=self._keep_running, name=name, daemon=True).start()

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,  # never written: it closes when the supervisor dies
            pass_fds=self._descriptors,
            env={**os.environ, SUPERVISED: "1"},
            start_new_session=True,
        )

    def _keep_running(self) -> None:
        is_running = True
        while True:
            next_start = time.monotonic() + MIN_SECONDS_BETWEEN_STARTS
            status = self._process.wait()
            if is_running:  # once only, since the number may later be another group's
                self._kill_group()
            time.sleep(max(0, next_start - time.monotonic()))
            with self._lock:
                if self._stopping:
                    return
                logger.warning("The %s ended with status %s; restarting it", self.name, status)
                try:
                    self._process, is_running = self._spawn(), True
                except Exception:  # such as a host that is out of memory or processes
                    logger.exception("Cannot start the %s", self.name)
                    is_running = False

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def ask_to_stop(self) -> None:
        with self._lock:
            if not self._stopping:
                self._stopping = True
                self._process.terminate()

    def stop(self) -> None:
        self.ask_to_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_GRACE_SECONDS)
        self._kill_group()


def end_with_supervisor() -> None:
    """In a child, kill its process group when the supervisor dies, even by SIGKILL."""

    def watch() -> None:
        os.read(stdin, 1)  # returns when the supervisor's end of the pipe closes
        os.killpg(0, signal.SIGKILL)

    if os.environ.pop(SUPERVISED, None):
        stdin = os.dup(0)
        threading.Thread(target=watch, name="supervisor watch", daemon=True).start()
