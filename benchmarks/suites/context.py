"""Tool search, result handles and the cache: their speed, and the bytes they spare an agent."""

import itertools
import json
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.frame import Bench, endpoint_of
from benchmarks.load import Endpoint, Request, WrongReply
from benchmarks.report import Row
from benchmarks.suites.core import echo, gateway_to
from tests.support import data
from tests.support.clients.agent import meta
from tests.support.server import Server
from tests.support.servers.sdk_upstream import serve_sdk
from tests.support.servers.upstream import ScriptedUpstream, data_result, text_result

KIB, MIB = 2**10, 2**20
CATALOG_SIZE = 10_000
OPEN_PER_AUTHOR = {"jsonpath": "$.result[?@.state=='open']", "groupBy": "user.login"}


def run(bench: Bench) -> Iterator[Row]:
    issues = data.issues(MIB)
    # Started first, so that it outlasts the stream that the gateway keeps open to it.
    typed = bench.enter_context(serve_sdk(data.typed_issue_server(issues)))
    server = bench.server()
    plain = echo(gateway_to(server, f"{bench.upstream_url}/small"))
    yield from search_speed(bench, server, plain)
    yield from handle_speed(bench, server, plain)
    yield from counting_bytes(bench, server, typed, issues)
    if data.TOOL_SEARCH.exists():
        yield from finding_tools(bench, server)
    else:
        print(f"Skipping search quality: {data.TOOL_SEARCH} is absent.")


def serve_tools(bench: Bench, tools: list[dict[str, Any]]) -> ScriptedUpstream:
    upstream = bench.enter_context(ScriptedUpstream(page_size=1000))
    upstream.tools.clear()
    for tool in tools:
        upstream.add_tool(handler=text_result("done"), **tool)
    return upstream


def search_material() -> tuple[list[dict[str, Any]], list[str]]:
    """Real tools and queries, or made-up ones whose words are as unevenly common."""
    if data.TOOL_SEARCH.exists():
        tools = [tool for tools in data.public_tools().values() for tool in tools]
        return tools, [query["query"] for query in data.public_queries()]
    rng = random.Random(1)
    words = [f"word{rank}" for rank in range(3000)]
    weights = [1 / (rank + 10) for rank in range(len(words))]

    def phrase(length: int, separator: str = " ") -> str:
        return separator.join(rng.choices(words, weights, k=length))

    tools = [{"name": phrase(3, "_"), "description": phrase(30)} for _ in range(500)]
    return tools, [phrase(8) for _ in range(300)]


def search_speed(bench: Bench, server: Server, plain: Request) -> Iterator[Row]:
    tools, queries = search_material()
    copies = zip(range(CATALOG_SIZE), itertools.cycle(tools))
    gateway = server.admin.create_gateway(toolExposureMode="SEARCH")
    gateway.add(serve_tools(bench, [t | {"name": f"{t['name']}_{n}"} for n, t in copies]))
    endpoint = endpoint_of(gateway)
    requests = [endpoint.call("search_tools", {"query": q}, expect=["matched"]) for q in queries]

    yield Row("First search of 10,000 tools, which builds the index", requests[0].send()[1], "ms")
    # wrk repeats one request, so it gets a query of middling cost and one of the dearest.
    requests.sort(key=lambda request: min(request.send()[1] for _ in range(3)))
    middling, dear = requests[len(requests) // 2], requests[len(requests) * 95 // 100]
    baseline, *timings = bench.time(plain, middling, dear)
    for which, timing in zip(("median", "95th-percentile"), timings, strict=True):
        work = f"Search of 10,000 tools, {which} query, p50"
        yield Row(work, timing.p50_ms, "ms", baseline.p50_ms, "echo", times_at_most=10)


def handle_speed(bench: Bench, server: Server, plain: Request) -> Iterator[Row]:
    upstream = bench.enter_context(ScriptedUpstream())
    rows = {"small": data.issues(64 * KIB), "large": data.issues(8 * MIB)}
    for name, items in rows.items():
        # As the official SDKs send it: once as JSON, once as text.
        payload = json.dumps({"result": items}, separators=(",", ":"))
        result = text_result(payload, structuredContent={"result": items}, resultType="complete")
        encoded = json.dumps(result, separators=(",", ":")).encode()
        upstream.add_tool(name, lambda request, encoded=encoded: request.reply_raw(encoded))
    upstream.add_tool("cached", data_result({"answer": 42}))
    gateway = server.admin.create_gateway()
    gateway.add(upstream, toolPolicies={"cached": {"cache": {"ttlSeconds": 3600}}})
    endpoint = endpoint_of(gateway)

    def hold(name: str) -> tuple[str, float]:
        result, milliseconds = endpoint.call(f"up__{name}", {}, expect=['"handle":"h_']).send()
        return result["structuredContent"]["handle"], milliseconds

    def middle_page(name: str) -> Request:
        offset = len(rows[name]) // 2
        arguments = {"handle": hold(name)[0], "offset": offset}
        return endpoint.call("page_results", arguments, expect=[f'"id":{offset + 9},'])

    cached = endpoint.call("up__cached", {}, expect=['"answer":'])
    small, large, hit, baseline = bench.time(*map(middle_page, rows), cached, plain)
    work = "Page of an 8 MiB handle, p50"
    yield Row(work, large.p50_ms, "ms", small.p50_ms, "of 64 KiB", times_at_most=2)
    yield Row("Cache hit, p50", hit.p50_ms, "ms", baseline.p50_ms, "echo")

    handle, milliseconds = hold("large")
    yield Row("8 MiB result held as a handle", milliseconds, "ms")
    yield from query_speed(endpoint, handle, rows["large"])

    done = threading.Event()
    opened = f'"count":{sum(row["state"] == "open" for row in rows["large"])},'

    def churn() -> None:
        while not done.is_set():
            held = {"handle": hold("large")[0]}
            endpoint.call("count_results", held | OPEN_PER_AUTHOR, expect=[opened]).send()
            endpoint.call("release_results", held, expect=["released"]).send()

    with ThreadPoolExecutor(4) as threads:
        churning = [threads.submit(churn) for _ in range(4)]
        try:
            [beside] = bench.time(plain, connections=8)
        finally:
            done.set()
        for each in churning:
            each.result()
    yield Row("Echo p99 beside four 8 MiB captures and queries", beside.p99_ms, "ms", under=50)


def query_speed(endpoint: Endpoint, handle: str, items: list[dict[str, Any]]) -> Iterator[Row]:
    text = json.dumps({"result": items}, separators=(",", ":"))

    def timed(tool: str, counter: str, least: int, **more: str) -> float:
        path = f"$.result[?@.state=='open' && @.comments>={least}]"
        matching = sum(row["state"] == "open" and row["comments"] >= least for row in items)
        arguments = {"handle": handle, "jsonpath": path, **more}
        return endpoint.call(tool, arguments, expect=[f'"{counter}":{matching},']).send()[1]

    def loads() -> float:
        started = time.perf_counter()
        _parsed = json.loads(text)
        return (time.perf_counter() - started) * 1000

    yield Row("First query of 8 MiB, which parses it", timed("query_results", "total", 9), "ms")
    rounds = [
        (
            timed("query_results", "total", least),
            timed("count_results", "count", least, groupBy="user.login"),
            loads(),
        )
        for least in range(7)
    ]
    *figures, baseline = map(statistics.median, zip(*rounds, strict=True))
    for work, figure in zip(("filter", "grouped count"), figures, strict=True):
        yield Row(f"New {work} on 8 MiB", figure, "ms", baseline, "json.loads", times_at_most=3)


def received(*results: dict[str, Any]) -> int:
    """The bytes of `content`, `structuredContent` and tool lists, as compact JSON."""
    members = ("content", "structuredContent", "tools")
    values = [result[name] for result in results for name in members if name in result]
    return sum(
        len(json.dumps(v, separators=(",", ":"), ensure_ascii=False).encode()) for v in values
    )


def share(work: str, size: float, whole: int, under: float | None) -> Row:
    return Row(f"{work}: {size:,.0f} of {whole:,} bytes", 100 * size / whole, "%", under=under)


def counting_bytes(
    bench: Bench, server: Server, typed: Any, items: list[dict[str, Any]]
) -> Iterator[Row]:
    expected = Counter(row["user"]["login"] for row in items if row["state"] == "open")
    untyped = bench.enter_context(ScriptedUpstream())
    untyped.add_tool("list_issues", data_result({"result": items}))
    directly = ("up__list_issues", {})
    as_handle = ("run_tool_as_handle", {"name": "up__list_issues", "toolArgs": {}})

    for work, upstream, call, widen, under in [
        ("tool with no output schema", untyped, directly, False, 1),
        ("typed SDK tool, widened", typed, directly, True, 1),
        ("typed SDK tool, not widened", typed, directly, False, None),
        ("typed SDK tool, by run_tool_as_handle", typed, as_handle, False, 1),
    ]:
        gateway = server.admin.create_gateway(widenOutputSchemas=widen)
        gateway.add(upstream)
        agent = gateway.agent()
        stub = agent.call(*call)
        counts = agent.call("count_results", OPEN_PER_AUTHOR, handle=meta(stub, "handle")["handle"])
        if {g["value"]: g["count"] for g in counts["structuredContent"]["groups"]} != expected:
            raise WrongReply(f"Wrong counts: {counts}")
        size = meta(stub, "handle")["bytes"]
        yield share(f"Open issues per author, {work}", received(stub, counts), size, under)


def finding_tools(bench: Bench, server: Server) -> Iterator[Row]:
    gateway, servers = server.admin.create_gateway(), {}
    for name, tools in data.public_tools().items():
        added = gateway.add(serve_tools(bench, tools), namespace=data.namespace_for(name))
        servers[added.id] = name
    agent = gateway.agent()
    full_list = agent.result("tools/list")
    gateway.change(toolExposureMode="SEARCH")
    listing, sizes, ranks = agent.result("tools/list"), [], []

    def identities(result: dict[str, Any]) -> list[dict[str, str]]:
        entries = [meta(tool, "tool") for tool in result["structuredContent"]["tools"]]
        return [{key: entry[key] for key in ("upstreamId", "originalName")} for entry in entries]

    for query in data.public_queries():
        every = identities(agent.call("search_tools", query=query["query"], limit=100))
        labels = [f"{servers[tool['upstreamId']]}/{tool['originalName']}" for tool in every]
        ranks.append(data.rank_of_first(query["relevant"], labels))
        if query["kind"] == "search" and every:
            found = agent.call("search_tools", query=query["query"])
            called = agent.call("run_tool", tool=identities(found)[0], toolArgs={})
            sizes.append(received(listing, found, called))

    work = (
        f"Listing, finding and calling one of {sum('_meta' in t for t in full_list['tools'])} tools"
    )
    yield share(f"{work}, mean", statistics.mean(sizes), received(full_list), 5)
    yield share(f"{work}, worst", max(sizes), received(full_list), None)
    yield Row("Search quality", statistics.mean(rank <= 5 for rank in ranks), "hit@5")
    yield Row("Search quality", statistics.mean(1 / rank for rank in ranks), "MRR")
