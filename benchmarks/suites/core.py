"""Relaying calls and listing tools, beside FastMCP's proxy."""

import statistics
from collections.abc import Iterator

from benchmarks.frame import Bench, endpoint_of, memory_mib
from benchmarks.load import Endpoint, Request
from benchmarks.report import Row
from benchmarks.upstream import BIG_BYTES, LAST_ROW, TOOL_COUNT
from tests.support.server import Server


def echo(endpoint: Endpoint) -> Request:
    return endpoint.call("echo", {"text": "there and back"}, expect=['"text":"there and back"'])


def big(endpoint: Endpoint, tool: str = "big") -> Request:
    return endpoint.call(tool, {}, expect=[LAST_ROW], least_bytes=BIG_BYTES)


def listing(endpoint: Endpoint) -> Request:
    names = ["tool_0000", f"tool_{TOOL_COUNT - 1:04}"]
    return endpoint.list_tools(expect=names, least_bytes=TOOL_COUNT * 300)


def gateway_to(server: Server, upstream_url: str, **settings: str) -> Endpoint:
    gateway = server.admin.create_gateway(**settings)
    upstream = gateway.create_upstream(name="up", kind="MCP", mcp={"endpoint": upstream_url})
    return endpoint_of(gateway, upstream["namespace"])


def run(bench: Bench) -> Iterator[Row]:
    small, many = f"{bench.upstream_url}/small", f"{bench.upstream_url}/many"
    server = bench.server()
    gateway, proxy = gateway_to(server, small), bench.peer(small)

    # On a shared machine, five rounds leave these two ratios a tenth out or more.
    ours, peer = bench.time(echo(gateway), echo(proxy), connections=32, more=5)
    yield Row("Echo, 32 connections", ours.per_second, "calls/s", peer.per_second, times_faster=10)
    yield Row("Echo p99, 32 connections", ours.p99_ms, "ms", peer.p99_ms)

    ours, peer = bench.time(echo(gateway), echo(proxy), more=5)
    yield Row("Echo p50, 1 connection", ours.p50_ms, "ms", peer.p50_ms, times_faster=4)

    relay = gateway_to(server, small, compression="DISABLED")
    ours, peer = bench.time(big(relay), big(proxy))
    yield Row("1 MiB result relayed, p50", ours.p50_ms, "ms", peer.p50_ms, times_faster=10)
    if offers_handles(gateway):
        yield captured(bench, gateway, peer.p50_ms)
    ours, peer = bench.time(big(relay, "big_text"), big(proxy, "big_text"))
    yield Row("1 MiB of text alone relayed, p50", ours.p50_ms, "ms", peer.p50_ms)

    long_proxy = bench.peer(many)
    ours, peer = bench.time(listing(gateway_to(server, many)), listing(long_proxy))
    yield Row("List of 1,000 tools, p50", ours.p50_ms, "ms", peer.p50_ms, times_faster=100)

    # One process of ours did all the work; the peer's was split over two, so take its larger.
    peer_memory = max(memory_mib(proxy.url), memory_mib(long_proxy.url))
    memory = memory_mib(server.url)
    yield Row("Web worker memory after load", memory, "MiB", peer_memory, times_at_most=1.5)


def offers_handles(gateway: Endpoint) -> bool:
    result, _ = gateway.list_tools(expect=["echo"]).send()
    return any(tool["name"] == "release_results" for tool in result["tools"])


def captured(bench: Bench, gateway: Endpoint, peer_ms: float) -> Row:
    """One call at a time, releasing each handle: under wrk the store would soon be full."""
    request = gateway.call("big", {}, expect=['"handle":"h_'])
    handles = Endpoint(gateway.url, gateway.token)
    times = []
    for _ in range(20 * bench.rounds):
        result, milliseconds = request.send()
        times.append(milliseconds)
        handle = result["_meta"]["com.redis.context-gateway/handle"]["handle"]
        handles.call("release_results", {"handle": handle}, expect=["released"]).send()
    return Row("1 MiB result held as a handle, p50", statistics.median(times), "ms", peer_ms)
