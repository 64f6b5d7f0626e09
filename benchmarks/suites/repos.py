"""Reading a repo's views beside an echo call, and gathering large repositories."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any

from benchmarks.frame import CORES, Bench, endpoint_of, on_core
from benchmarks.load import Endpoint, Request
from benchmarks.monorepo import build_monorepo
from benchmarks.report import Row
from benchmarks.suites.core import echo, gateway_to
from tests.support.clients.repos import repo_gateway, watch
from tests.support.server import Server, production_env
from tests.support.servers.services import Postgres

REPOS = 1000
FILES = 20_000


def run(bench: Bench) -> Iterator[Row]:
    yield from reading(bench)
    yield from gathering(bench)


def reading(bench: Bench) -> Iterator[Row]:
    """On PostgreSQL and Redis. No job worker runs, and only the repo that is read is gathered."""
    folder = bench.folder()
    env = production_env(bench.enter_context(Postgres()), bench.redis())
    env |= {"CONTEXTGW_REPO_ROOTS": folder, "CONTEXTGW_DATA_DIR": folder / "data"}
    with on_core(CORES[0]):
        server = bench.enter_context(Server(folder, env=env))
        plain = bench.enter_context(Server(folder, env=env | {"CONTEXTGW_HOT_VIEWS": "off"}))
    git = build_monorepo(folder / "services", 2500)
    with ThreadPoolExecutor(16) as threads:
        *_, repo = threads.map(lambda _: watch(server.admin, git), range(REPOS))
    server.run("gather", repo.slug)
    gateway = repo_gateway(server.admin)

    def context(endpoint: Endpoint, source: str) -> Request:
        expect = [f'"source":"{source}"', git.head, "blocking_shell"]
        return endpoint.call("get_repo_context", {"repo": repo.slug}, expect=expect)

    relayed, hot, cold = bench.time(
        echo(gateway_to(server, f"{bench.upstream_url}/small")),
        context(endpoint_of(gateway, "repos"), "hot"),
        context(Endpoint(gateway.endpoint(plain), gateway.token, "repos__"), "cold"),
    )
    yield Row("Repo context, hot, p50", hot.p50_ms, "ms", relayed.p50_ms, "echo", times_at_most=3)
    yield Row("Repo context, hot, p99", hot.p99_ms, "ms", cold.p99_ms, "cold", under=5)
    yield Row("Repo context, cold, p50", cold.p50_ms, "ms", hot.p50_ms, "hot")


def gathering(bench: Bench) -> Iterator[Row]:
    """From a gather's start to the moment it shows as published."""
    folder = bench.folder()
    admin = bench.server(env={"CONTEXTGW_REPO_ROOTS": folder}).admin
    small, large = (build_monorepo(folder / str(size), size) for size in (FILES // 10, FILES))
    watch(admin, small).finished(1)  # the worker imports the probes
    rounds = []
    for number in range(min(bench.rounds, 3)):
        tenth = seconds(watch(admin, small).finished(1), small.head)
        first = seconds((repo := watch(admin, large)).finished(1, interval=0.5), large.head)
        large.commit({"services/s1/src/part0/module0.py": f"os.system('make {number}')\n"})
        again = seconds(repo.finished(repo.queue(), interval=0.5), large.head)
        assert "spawns_shell" in str(repo.context()["views"]["risk_flags"])
        rounds.append((tenth, first, again))
    tenth, first, again = map(statistics.median, zip(*rounds, strict=True))
    yield Row("First gather of 20,000 files", first, "s", tenth, "2,000 files", times_at_most=12)
    yield Row("Gather after a one-file commit", again, "s", first, "first", times_faster=5)


def seconds(gather: dict[str, Any], commit: str) -> float:
    assert (gather["status"], gather["commit"]) == ("PUBLISHED", commit), gather
    started, finished = (datetime.fromisoformat(gather[key]) for key in ("startedAt", "finishedAt"))
    return (finished - started).total_seconds()
