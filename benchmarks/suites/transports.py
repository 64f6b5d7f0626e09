"""Echo calls to stdio and legacy Upstreams, beside FastMCP's proxy."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.frame import CORES, HERE, Bench, endpoint_of
from benchmarks.load import Endpoint, Request, WrongReply
from benchmarks.report import Row
from benchmarks.suites.core import echo, gateway_to
from benchmarks.upstream import LEGACY
from tests.support.clients.agent import Agent
from tests.support.servers.stdio import add_stdio

CONNECTIONS = 32


def legacy_echo(endpoint: Endpoint) -> Request:
    agent = Agent(endpoint.url, endpoint.token, LEGACY)
    agent.initialize()
    return replace(echo(endpoint), legacy_session=agent.session_id or "")


def stdio_fixture(path: str) -> list[str]:
    """It would otherwise inherit the core of the server being measured."""
    return ["taskset", "-c", str(CORES[-1]), sys.executable, "-P", str(HERE / "upstream.py"), path]


def direct_stdio_rate(command: list[str], request: Request, seconds: int) -> float:
    batch, calls = (request.body + b"\n") * CONNECTIONS, 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as fixture:
        assert fixture.stdin and fixture.stdout
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds:
            fixture.stdin.write(batch)
            fixture.stdin.flush()
            for _ in range(CONNECTIONS):
                if request.expect[0].encode() not in (reply := fixture.stdout.readline()):
                    raise WrongReply(f"The stdio fixture answered {reply!r}")
            calls += CONNECTIONS
    return calls / elapsed


def rows(bench: Bench, work: str, ours: Request, peer: Request, direct: float) -> Iterator[Row]:
    our, their = (each.per_second for each in bench.time(ours, peer, connections=CONNECTIONS))
    yield Row(f"{work}, {CONNECTIONS} connections", our, "calls/s", their, times_faster=3)
    yield Row("  its fixture, called directly", direct, "calls/s", their, times_faster=5)


def run(bench: Bench) -> Iterator[Row]:
    server = bench.server()
    for era, path, call in (("Modern", "/small", echo), ("Legacy", "/legacy", legacy_echo)):
        command, gateway = stdio_fixture(path), server.admin.create_gateway()
        add_stdio(server, gateway, {"command": command[0], "args": command[1:]})
        ours, peer = call(endpoint_of(gateway, "up")), call(bench.peer(shlex.join(command)))
        direct = direct_stdio_rate(command, peer, bench.seconds)
        yield from rows(bench, f"{era} client and stdio Upstream", ours, peer, direct)

    url = f"{bench.upstream_url}/legacy"
    ours, peer = legacy_echo(gateway_to(server, url)), legacy_echo(bench.peer(url))
    [alone] = bench.time(legacy_echo(Endpoint(url, "none")), connections=CONNECTIONS)
    yield from rows(bench, "Legacy client and HTTP Upstream", ours, peer, alone.per_second)
