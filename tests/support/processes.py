"""Free ports, patient waiting, and child processes that leave nothing behind."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE = 90  # seconds; long enough for an overloaded CI machine


def free_port():
    """A loopback port below the ephemeral range, so no outgoing connection takes it first."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(pid):
    """A zombie counts while it has other threads: its parent cannot yet tell that it has ended."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
    return not ("State:\tZ" in status and "Threads:\t1\n" in status)


def eventually(check, timeout=30):
    """Poll `check` until it returns something true, and return that."""
    began = time.monotonic()
    while not (value := check()):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"Still {value!r} after {timeout} s")
        time.sleep(min(0.01 + waited / 5, 0.1))  # most waits are short, and polling takes CPU
    return value


def clean_env(**extra):
    """This process's environment without gateway, Django or proxy settings."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("CONTEXTGW_", "DJANGO_")) and not name.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in extra.items() if value is not None}


class Process:
    """A child in a process group of its own, with its output kept."""

    def __init__(self, command, *, stop_signal=signal.SIGTERM, popen=subprocess.Popen, **options):
        self.command = [str(part) for part in command]
        self._stop_signal = stop_signal
        self._log = tempfile.NamedTemporaryFile(prefix="contextgw-output-")  # noqa: SIM115
        with Path(os.devnull).open() as nothing:
            streams = {"stdin": nothing, "stdout": self._log, "stderr": self._log}
            self.popen = popen(self.command, start_new_session=True, **streams, **options)
        self.pid = self.popen.pid

    @property
    def output(self):
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self, check):
        """Like `eventually`, but stops the process and shows its output if that goes wrong."""

        def alive_and_ready():
            if self.popen.poll() is not None:
                raise ChildProcessError(f"it exited with status {self.popen.returncode}")
            return check()

        try:
            return eventually(alive_and_ready, PATIENCE)
        except BaseException as error:
            self.kill()
            error.add_note(f"$ {' '.join(self.command)}\n{self.output}")
            raise

    def stop(self):
        """Ask the process to end, then sweep up whatever is left of its group."""
        self.popen.send_signal(self._stop_signal)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(20)
        self.kill()

    def kill(self):
        """End the whole group at once, as a crash would."""
        if self.pid is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait()
            self.pid = None  # the system may now give the id to someone else

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
