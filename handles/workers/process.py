"""A process that captures, redacts and queries payloads, within limits on CPU time and memory.

It imports no Django, and ends when its channel closes, so it never outlives the web process.
"""

import gc
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from handles import queries, stubs
from handles.errors import HandleError, invalid
from handles.workers import channel
from handles.workers.channel import Job, JobResult

MEMORY_BYTES = 1024**3
# Parsed, JSON takes about eight times its size. The newest payload is kept whatever its size.
PARSED_SOURCE_BYTES = 16 * 1024**2

# A query is stopped at its deadline, unless a busy machine has hardly let it run.
QUERY_SECONDS = 1.2
QUERY_MIN_CPU_SECONDS = 0.25
# Past this the kernel ends the process, whatever it is doing.
JOB_MAX_CPU_SECONDS = 10

QUERIES: dict[str, Callable[..., queries.Answer]] = {
    "query": queries.query,
    "read": queries.read,
    "count": queries.count,
    "aggregate": queries.aggregate,
}


class Worker:
    def __init__(self) -> None:
        # By handle, least recently used first: the size of the payload, and its value.
        self.parsed: dict[str, tuple[int, Any]] = {}

    def answer(self, header: bytes, *bodies: bytes) -> list[bytes]:
        job = msgspec.json.decode(header, type=Job)
        signal.setitimer(signal.ITIMER_PROF, JOB_MAX_CPU_SECONDS)
        error, parts = None, list[bytes]()
        try:
            run = self.query if job.operation in QUERIES else getattr(self, job.operation)
            parts = run(job, *bodies)
        except HandleError as failure:
            error = (failure.code, str(failure))
        except (MemoryError, RecursionError):
            error = ("too_costly", "")
        signal.setitimer(signal.ITIMER_PROF, 0)
        return [msgspec.json.encode(JobResult(list(self.parsed), error)), *parts]

    def capture(self, job: Job, content: bytes, structured: bytes) -> list[bytes]:
        capture = msgspec.convert(job.arguments, stubs.CaptureRequest)
        captured, record = stubs.build_handle(capture, content, structured)
        return [msgspec.json.encode(captured), record]

    def redact(self, job: Job, *bodies: bytes) -> list[bytes]:
        from upstreams.redaction.results import NotRedactable, redact_bodies

        try:
            return redact_bodies(job.arguments["kind"], job.arguments["paths"], *bodies)
        except NotRedactable:
            raise HandleError("unsupported_content", "") from None

    def canonical(self, job: Job, arguments: bytes) -> list[bytes]:
        from gateways.core.json_text import canonical

        return [canonical(arguments)]

    def query(self, job: Job, payload: bytes = b"") -> list[bytes]:
        root = self.root(job.handle, payload)
        with _query_deadline():
            return [msgspec.json.encode(QUERIES[job.operation](root, **job.arguments))]

    def root(self, handle: str, payload: bytes) -> Any:
        entry = self.parsed.pop(handle, None)
        if entry is None:
            room = PARSED_SOURCE_BYTES - len(payload)
            while self.parsed and sum(size for size, _ in self.parsed.values()) > room:
                del self.parsed[next(iter(self.parsed))]
            try:
                entry = (len(payload), msgspec.json.decode(payload))
            except msgspec.DecodeError as error:
                raise invalid(
                    f"The result cannot be queried ({error}). Use page_results."
                ) from error
            gc.freeze()
        self.parsed[handle] = entry
        return entry[1]


@contextmanager
def _query_deadline() -> Iterator[None]:
    """Exit the process when a query overruns, since nothing else interrupts RE2."""
    started, done = time.process_time(), threading.Event()
    deciding = threading.Lock()  # so that the end never falls on the next job

    def watch() -> None:
        pause = QUERY_SECONDS
        while not done.wait(pause):
            with deciding:
                if not done.is_set() and time.process_time() - started > QUERY_MIN_CPU_SECONDS:
                    os._exit(1)
            pause = 0.02

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        with deciding:
            done.set()


def main() -> None:
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    os.nice(7)  # Ordinary calls come first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the web process to handle.
    # Left to itself, the collector would walk every parsed payload again and again.
    gc.disable()
    worker = Worker()
    with socket.socket(fileno=sys.stdin.fileno()) as parent, suppress(EOFError, ConnectionError):
        while True:
            channel.send(parent, worker.answer(*channel.receive(parent)))
            gc.collect(0)


if __name__ == "__main__":
    main()
