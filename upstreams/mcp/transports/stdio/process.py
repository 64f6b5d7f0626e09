"""One stdio server's process, which cannot outlive the gateway."""

import contextlib
import errno
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from io import FileIO

from django.conf import settings

from upstreams.mcp.transports.stdio.sandbox import Sandbox, Unavailable
from upstreams.mcp.transports.stdio.servers import Command, is_installed

INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")
# Waits on a pipe that only the gateway holds, then ends the process group that it is given. The
# pipe closes when the server is to stop, or when the gateway dies, however it dies.
WATCHDOG = "trap '' HUP INT TERM; read _; sleep 1; kill -TERM -$0 && sleep 2 && kill -KILL -$0"
KILL_DELAY_SECONDS = 2  # as in WATCHDOG
STDERR_TAIL_BYTES = 2**14
STDERR_PAUSE_SECONDS = 0.005


class Process:
    """Starting and waiting block, so a thread of its own does both."""

    def __init__(self, command: Command, on_gone: Callable[[], None]) -> None:
        self._command = command
        self._sandbox: Sandbox | None = None
        self._stderr_tail = b""
        self._child_stdin, self.stdin = pipe()
        self.stdout, self._child_stdout = pipe()
        self._watchdog_stdin, self._watchdog_pipe = pipe()
        # Resolved once its whole process group has exited.
        self.exit_message: Future[str] = Future()
        self.exit_message.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self.exit_message.add_done_callback(lambda _: on_gone())
        threading.Thread(target=self._supervise, name="stdio server", daemon=True).start()

    @property
    def stderr_tail(self) -> str:
        return self._stderr_tail.decode(errors="replace")

    @property
    def has_outdated_sandbox(self) -> bool:
        return self._sandbox is not None and self._sandbox.is_outdated()

    def stop(self) -> None:
        """Close its input too: a server that ends with it needs no signal."""
        self._watchdog_pipe.close()

    def _supervise(self) -> None:
        exit_message = "It could not be started."
        try:
            with self._child_stdin, self._child_stdout, self._watchdog_stdin:
                exit_message = self._run()
        except OSError as error:
            exit_message = f"It could not be started: {error.strerror}: {error.filename}"
        except ValueError as error:
            exit_message = f"It could not be started: {error}."
        finally:
            self.exit_message.set_result(exit_message)

    def _run(self) -> str:
        with contextlib.ExitStack() as started:
            server = self._start()
            started.callback(end_group, server)
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", WATCHDOG, str(server.pid)],
                stdin=self._watchdog_stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            started.callback(end_group, watchdog)
            self._child_stdin.close()
            self._child_stdout.close()
            listener = threading.Thread(target=self._keep_stderr, args=[server], daemon=True)
            listener.start()
            status = server.wait()
            if self._sandbox and status == -signal.SIGTERM:
                # That ended only bubblewrap. The sandbox holds standard error until it is empty.
                listener.join(KILL_DELAY_SECONDS)
        listener.join(1)
        return f"It exited with status {status}." if status >= 0 else f"Signal {-status} ended it."

    def _start(self) -> subprocess.Popen[bytes]:
        command = self._command
        if command.cwd:
            folder = settings.STDIO_SERVERS.parent / command.cwd
        else:
            # Not the data directory itself, which a server that is given "." would expose.
            folder = settings.DATA_DIR / "stdio"
            folder.mkdir(exist_ok=True)
        env = {name: os.environ[name] for name in INHERITED if name in os.environ} | command.env
        arguments = [command.command, *command.args]
        if command.sandbox:
            with contextlib.suppress(Unavailable):  # `doctor` and the Upstream's page say so
                self._sandbox = Sandbox()
        if self._sandbox:
            if not is_installed(command.command, folder, command.env):
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), command.command)
            arguments = self._sandbox.wrap(command, folder.resolve(), env)
        return subprocess.Popen(
            arguments,
            stdin=self._child_stdin,
            stdout=self._child_stdout,
            stderr=subprocess.PIPE,
            env=env,
            cwd=folder,
            start_new_session=True,
        )

    def _keep_stderr(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stderr
        with server.stderr as stream:
            while chunk := os.read(stream.fileno(), 2**16):
                self._stderr_tail = (self._stderr_tail + chunk)[-STDERR_TAIL_BYTES:]
                time.sleep(STDERR_PAUSE_SECONDS)  # throttles a server that floods stderr


def pipe() -> tuple[FileIO, FileIO]:
    reading, writing = os.pipe()
    return FileIO(reading, "r"), FileIO(writing, "w")


def end_group(leader: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
    # As the first process of a container, the gateway inherits the rest of the group.
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-leader.pid, 0)
