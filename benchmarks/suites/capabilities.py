"""What a client pays for declaring that it can be asked questions, as most do."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.frame import Bench
from benchmarks.report import Row
from benchmarks.suites.core import echo, gateway_to
from benchmarks.upstream import LEGACY
from tests.support.clients.agent import Agent

DECLARED = {"elicitation": {}, "roots": {"listChanged": True}}


def run(bench: Bench) -> Iterator[Row]:
    server = bench.server()
    for upstream_era, path in (("modern", "/small"), ("legacy", "/legacy")):
        gateway = gateway_to(server, bench.upstream_url + path)
        agent = Agent(gateway.url, gateway.token, LEGACY, capabilities=DECLARED)
        agent.initialize()
        plain = echo(gateway)
        modern = replace(plain, capabilities=DECLARED)
        legacy = replace(plain, legacy_session=agent.session_id)
        timings = bench.time(plain, modern, legacy, connections=32)
        clients = ("plain", "modern, can be asked", "legacy, can be asked")
        for client, timing in zip(clients, timings, strict=True):
            yield Row(f"Echo, {upstream_era} Upstream; {client}", timing.per_second, "calls/s")
