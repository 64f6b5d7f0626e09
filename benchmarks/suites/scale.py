"""Whether a call costs the same on a very large Gateway, and among very many."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from benchmarks.frame import Bench, endpoint_of, memory_mib
from benchmarks.load import Request
from benchmarks.report import Row
from benchmarks.suites.core import echo, gateway_to
from benchmarks.upstream import OTHER_ADDRESSES, TOOL_COUNT
from tests.support.server import Server

TOOLS = 10_000
GATEWAYS = 1000
CHANGE_SECONDS = 5


def run(bench: Bench) -> Iterator[Row]:
    small, many = f"{bench.upstream_url}/small", f"{bench.upstream_url}/many"
    server = bench.server()

    large = server.admin.create_gateway()
    large.create_upstream(name="up", kind="MCP", mcp={"endpoint": small})
    for number in range(TOOLS // TOOL_COUNT):
        large.create_upstream(name=f"more-{number}", kind="MCP", mcp={"endpoint": many})
    plain, on_large = echo(gateway_to(server, small)), echo(endpoint_of(large, "up"))
    own_servers = [small.replace("127.0.0.1", address) for address in OTHER_ADDRESSES[:GATEWAYS]]
    on_one, on_own = across(server, [small] * GATEWAYS), across(server, own_servers)
    for endpoint in (*on_one.also_to, *on_own.also_to):
        echo(endpoint).send()  # so that even one quick round finds them all in use
    on_large.send()

    plain_rate, large_rate, one_rate, own_rate = rates(bench, plain, on_large, on_one, on_own)
    for work, rate in (
        (f"Echo beside {TOOLS:,} tools", large_rate),
        (f"Echo across {GATEWAYS:,} Gateways, keys and Upstreams", one_rate),
        ("The same, each Upstream on a server of its own", own_rate),
    ):
        yield Row(work, rate, "calls/s", plain_rate, "plain", times_faster=0.8)
    with changing_meanwhile(server):
        plain_rate, rate = rates(bench, plain, on_one)
    work = f"Across {GATEWAYS:,} Gateways, with a change every {CHANGE_SECONDS} s"
    yield Row(work, rate, "calls/s", plain_rate, "plain")
    yield Row("Web worker memory after all these", memory_mib(server.url), "MiB")


def rates(bench: Bench, *requests: Request) -> list[float]:
    # Long rounds, so that each pays for counting its calls, which is done every 10 s.
    return [each.per_second for each in bench.time(*requests, connections=32, more=2, longer=5)]


def across(server: Server, upstream_urls: list[str]) -> Request:
    with ThreadPoolExecutor(16) as threads:
        first, *others = threads.map(partial(gateway_to, server), upstream_urls)
    return replace(echo(first), also_to=others)


@contextmanager
def changing_meanwhile(server: Server) -> Iterator[None]:
    """Each change makes the worker read its keys and Gateways again."""
    done = threading.Event()

    def keep_changing() -> None:
        while not done.wait(CHANGE_SECONDS):
            server.admin.create_gateway()

    with ThreadPoolExecutor(1) as thread:
        changes = thread.submit(keep_changing)
        try:
            yield
        finally:
            done.set()
        changes.result()
