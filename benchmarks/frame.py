"""What a suite works with: servers on the right cores, and alternating timed rounds.

The server under test has the first core. wrk, the Upstream, Redis and PostgreSQL share the last.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.load import Endpoint, Request, Timing, run_wrk
from tests.support.clients.admin import Gateway
from tests.support.processes import Process, clean_env, free_port, is_listening
from tests.support.server import Server, production_env
from tests.support.servers.services import Postgres, Redis

HERE = Path(__file__).parent
PEER_ENVIRONMENT = HERE.parent / ".tools" / "fastmcp"
CORES = sorted(os.sched_getaffinity(0))


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """Processes started inside stay on this core, and so do their children."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def endpoint_of(gateway: Gateway, namespace: str = "") -> Endpoint:
    return Endpoint(gateway.endpoint(), gateway.token, namespace and f"{namespace}__")


def memory_mib(url: str) -> float:
    """Resident memory of the largest process that listens on the URL's port."""
    port = int(url.split("/")[2].rpartition(":")[2])
    listening = subprocess.check_output(["ss", "-Hltnp", f"sport = :{port}"], text=True)
    pids = [part.partition(",")[0] for part in listening.split("pid=")[1:]]
    pages = max(int(Path("/proc", pid, "statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


class Bench(ExitStack):
    """One per suite. Whatever it starts stops when the suite ends."""

    def __init__(self, *, quick: bool, production: bool) -> None:
        super().__init__()
        self.quick = quick
        self.production = production
        self.rounds, self.seconds = (1, 1) if quick else (5, 2)

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="contextgw-bench-")))

    def redis(self) -> Redis:
        return self.enter_context(Redis())

    def server(self, *arguments: str, env: dict[str, Any] | None = None) -> Server:
        """`contextgw serve` with default settings, its job worker included."""
        return self.start(self.deployment(*arguments, env=env, jobs=True))

    def deployment(
        self, *arguments: str, env: dict[str, Any] | None = None, jobs: bool = False
    ) -> Server:
        """An empty one, whose server is not started."""
        env = env or {}
        if self.production:
            env = production_env(self.enter_context(Postgres(fsync="on")), self.redis()) | env
        return Server(self.folder(), *arguments, env=env, jobs=jobs)

    def start(self, server: Server) -> Server:
        with on_core(CORES[0]):
            return self.enter_context(server)

    @cached_property
    def upstream_url(self) -> str:
        """The origin of the fixture in upstream.py."""
        return self._listen(sys.executable, "upstream.py")

    def peer(self, upstream_url: str) -> Endpoint:
        with on_core(CORES[0]):
            url = self._listen(PEER_ENVIRONMENT / "bin" / "python", "peer.py", upstream_url, "key")
        return Endpoint(f"{url}/mcp", "key")

    def time(
        self, *requests: Request, connections: int = 1, more: int = 1, longer: int = 1
    ) -> list[Timing]:
        """Medians for each request. They take turns, so a noisy moment falls on all alike.

        `more` multiplies the number of rounds, and `longer` their length, unless the run is quick.
        """

        def one_round(seconds: int) -> list[Timing]:
            return [run_wrk(each, connections=connections, seconds=seconds) for each in requests]

        if self.quick:
            return one_round(self.seconds)
        one_round(seconds=1)  # warm-up
        rounds = [one_round(self.seconds * longer) for _ in range(self.rounds * more)]
        return [
            Timing(*map(statistics.median, zip(*map(astuple, timings), strict=True)))
            for timings in zip(*rounds, strict=True)
        ]

    def _listen(self, python: str | Path, script: str, *arguments: str) -> str:
        port = free_port()
        command = [python, "-P", HERE / script, port, *arguments]
        process = self.enter_context(Process(command, env=clean_env()))
        process.wait_until(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"
