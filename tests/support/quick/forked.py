"""`contextgw` processes from the fork server, used like those of `subprocess`."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from tests.support.processes import clean_env

_starting = threading.Lock()


@cache
def _fork_server():
    """The socket that takes its requests, and the process, which ends when that is closed."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-u", Path(__file__).with_name("fork_server.py")]
    env = clean_env(PYTHONPATH="", OPENBLAS_NUM_THREADS=1)  # no threads before a fork
    with theirs:
        return ours, subprocess.Popen(command, stdin=theirs, env=env)


class ForkedPopen:
    """The part of `subprocess.Popen` that tests use. The process leads a session of its own."""

    def __init__(self, command, *, stdin, stdout, stderr, env, cwd=None, start_new_session=True):
        self.args = [str(part) for part in command]
        self.returncode = None
        ours, theirs = socket.socketpair()
        with _starting, theirs:
            files = (theirs, stdin, stdout, stderr)
            socket.send_fds(_fork_server()[0], [b"."], [file.fileno() for file in files])
        with ours:
            request = {"command": self.args, "env": env, "cwd": str(cwd or Path.cwd())}
            ours.sendall(json.dumps(request).encode() + b"\n")
            self._reports = ours.makefile("rb", buffering=0)
        self.pid = int(self._reports.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            reports = select.poll()
            reports.register(self._reports, select.POLLIN)
            if not reports.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def run_forked(command, *, timeout, input="", **options):
    """Like `subprocess.run`, with the output captured as text."""
    with (
        tempfile.TemporaryFile("w+") as stdin,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        stdin.write(input)
        stdin.seek(0)
        process = ForkedPopen(command, stdin=stdin, stdout=stdout, stderr=stderr, **options)
        try:
            status = process.wait(timeout)
        finally:
            process.send_signal(signal.SIGKILL)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())
