"""Imports the libraries once, then forks a `contextgw` process for each request on its stdin.

A request is four descriptors: a socket, and the new process's standard streams. Over the socket
come the command line, environment and folder. The process id goes back, and later the exit status.
None of the product is imported before the fork, so each process reads its own settings.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

LIBRARIES = Path(__file__).with_name("libraries.txt")


def next_request():
    """Returns only in a newly forked process, with its descriptors."""
    requests = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def fork_and_report(channel):
    """Returns only in the child. The parent stays to report how it ended."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            channel.sendall(b"%d\n" % status)
        os._exit(0)
    os.setsid()
    channel.sendall(b"%d\n" % os.getpid())


def start_as_python_would(streams, command, env, cwd):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = command
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    if find_spec("sitecustomize"):
        import_module("sitecustomize")


if __name__ == "__main__":
    gc.disable()
    for name in LIBRARIES.read_text().split():
        import_module(name)
    gc.freeze()
    gc.enable()
    channel_descriptor, *streams = next_request()
    with socket.socket(fileno=channel_descriptor) as channel, channel.makefile() as lines:
        request = json.loads(lines.readline())
        fork_and_report(channel)
    start_as_python_would(streams, **request)
    import_module("gateway_project.cli").main()
