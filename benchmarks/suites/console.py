"""Every console page, with 1,000 Upstreams, 10,000 keys and a million logged calls."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.frame import Bench
from benchmarks.report import Row
from tests.support.clients.console import Console
from tests.support.crowd import crowd
from tests.support.routes import survey_routes

TARGET_MS = 300
ALWAYS_SHOWN = ["/admin/", "/admin/upstreams/", "/admin/keys/", "/admin/calls/", "/admin/audit/"]


def median_ms(bench: Bench, get: Callable[[], Any]) -> float:
    times = []
    for _ in range(bench.rounds + 2):
        started = time.perf_counter()
        get().raise_for_status()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def run(bench: Bench) -> Iterator[Row]:
    server = bench.server(env={"CONTEXTGW_CATALOG_CHECK_SECONDS": 0})  # the Upstreams are made up
    crowd(server, upstreams=1000, keys=10_000, calls=1_000_000)
    console = Console.of_operator(server)
    gateway = server.admin.items("/gateways")[0]["gatewayId"]

    def page_ms(path: str) -> float:
        return median_ms(bench, partial(console.get, server.url + path))

    pages = {
        route: page_ms(page["path"])
        for route, page in survey_routes(server).items()
        if page.get("status") == 200 and not page["download"]
    }
    for route in ALWAYS_SHOWN:
        yield Row(f"Console {route}", pages.pop(route), "ms", under=TARGET_MS)
    slowest = max(pages, key=pages.__getitem__)
    yield Row(f"Slowest of {len(pages)} others: {slowest}", pages[slowest], "ms", under=TARGET_MS)

    for work, path in {
        "Dashboard, 30 days": "?period=month",
        "Keys, last page": "keys/?page=200",
        "Keys, searched": "keys/?q=agent-99",
        "Audit trail, searched": "audit/?q=agent-99",
        "Call log, failures": "calls/?outcome=failed",
        "Call log, one trace": f"calls/?q={'0' * 32}",
        "Call log, a search that finds nothing": "calls/?q=nothing",
        "Call log, the same in one Gateway": f"calls/?q=nothing&gateway={gateway}",
        "Playground, searching 1,000 tools": f"gateways/{gateway}/playground/?q=list+issues",
    }.items():
        yield Row(work, page_ms(f"/admin/{path}"), "ms", under=TARGET_MS)
    for work, path in {
        "REST call log, a filter that finds nothing": f"/gateways/{gateway}/calls?tool=nothing",
        "REST audit trail": "/audit",
    }.items():
        yield Row(work, median_ms(bench, partial(server.admin.get, path)), "ms", under=TARGET_MS)
