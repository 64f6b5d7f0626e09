"""The web process's side of the workers: started on demand, reused, and ended when idle."""

import asyncio
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec

from gateways.core.fairness import FairSlots, Requester
from handles.errors import HandleError
from handles.workers import channel
from handles.workers.channel import Job, JobResult

MAX_WORKERS = 6  # and a spare one, for a tenant that has none
# Fewer than all, so that one caller's slow queries never make the rest wait.
MAX_WORKERS_PER_CALLER = 4
MAX_WAITING_QUERIES = 1000  # of one caller
IDLE_SECONDS = 300
# Only a worker that has been stopped from outside takes this long.
REPLY_SECONDS = 60

_threads = ThreadPoolExecutor(2 * (MAX_WORKERS + 1), thread_name_prefix="handles")


class WorkerLost(HandleError):
    """Something other than the job's own limits ended the worker."""


class WorkerProcess:
    def __init__(self) -> None:
        self.parsed_handles: list[str] = []
        self.killed = False
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "handles.workers.process"],
                stdin=theirs.fileno(),
                cwd=Path(__file__).parent.parent,
            )

    @property
    def alive(self) -> bool:
        return not self.killed and self._process.poll() is None

    async def run(self, job: Job, *bodies: bytes | msgspec.Raw) -> list[bytes]:
        """The worker's answer. Raises HandleError, with `too_costly` if a limit stopped it."""
        exchange = _threads.submit(self._exchange, [msgspec.json.encode(job), *bodies])
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                header, *parts = await asyncio.wrap_future(exchange)
        except (EOFError, OSError) as error:
            status = await asyncio.wrap_future(self.kill())
            is_lost = status < 0 and status != -signal.SIGPROF
            raise (WorkerLost if is_lost else HandleError)("too_costly", "") from error
        except asyncio.CancelledError:
            self.kill()  # Its answer would otherwise be read by the next job.
            raise
        outcome = msgspec.json.decode(header, type=JobResult)
        self.parsed_handles = outcome.parsed_handles
        if outcome.error:
            raise HandleError(*outcome.error)
        return parts

    def _exchange(self, message: Sequence[bytes | msgspec.Raw]) -> list[bytes]:
        channel.send(self._channel, message)
        return channel.receive(self._channel)

    def kill(self) -> Future[int]:
        """Kill the process. The future gives its exit status, its own if it had already exited."""
        # The socket is left to close with this object: a thread may still be reading it.
        self.killed = True
        self._process.kill()
        return _threads.submit(self._process.wait)


class WorkerPool:
    def __init__(self) -> None:
        self._slots = FairSlots(MAX_WORKERS, per_caller=MAX_WORKERS_PER_CALLER)
        # Most recently used last, each with the timer that will end it.
        self._idle: dict[WorkerProcess, asyncio.TimerHandle] = {}

    async def run(
        self,
        requester: Requester,
        job: Job,
        *bodies: bytes | msgspec.Raw,
        load: Callable[[], Awaitable[bytes]] | None = None,
    ) -> list[bytes]:
        """`load` gives the payload of the job's handle, for a worker that has not parsed it."""
        if job.handle and self._slots.waiting(requester) >= MAX_WAITING_QUERIES:
            message = f"This caller has {MAX_WAITING_QUERIES:,} queries waiting. Try again shortly."
            raise HandleError("gateway_unavailable", message)

        async def attempt(*, fresh: bool) -> list[bytes]:
            async with self._worker(requester, job.handle, fresh=fresh) as worker:
                if load and job.handle not in worker.parsed_handles:
                    return await worker.run(job, await load())
                return await worker.run(job, *bodies)

        # A job changes nothing, so it may run again. One that loses two workers is to blame.
        with suppress(WorkerLost):
            return await attempt(fresh=False)
        return await attempt(fresh=True)

    @asynccontextmanager
    async def _worker(
        self, requester: Requester, handle: str, *, fresh: bool
    ) -> AsyncIterator[WorkerProcess]:
        """A free worker; one that has `handle` parsed, if there is one."""
        loop = asyncio.get_running_loop()
        async with self._slots.slot(requester):
            idle = self._take_idle(handle)
            if idle and fresh:  # it may be dying of the same cause
                idle.kill()
            worker = (
                idle if idle and not fresh else await loop.run_in_executor(_threads, WorkerProcess)
            )
            try:
                yield worker
            finally:
                if worker.alive:
                    self._idle[worker] = loop.call_later(IDLE_SECONDS, self._retire, worker)

    def _take_idle(self, handle: str) -> WorkerProcess | None:
        # Newest first, so that the workers a burst left behind get to retire.
        for worker in sorted(self._idle, key=lambda w: handle in w.parsed_handles)[::-1]:
            self._idle.pop(worker).cancel()
            if worker.alive:
                return worker
        return None

    def _retire(self, worker: WorkerProcess) -> None:
        self._idle.pop(worker).cancel()
        worker.kill()
