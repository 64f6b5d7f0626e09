"""How a Context Surface scales: the same calls on 100,000 records and on 10,000."""

import random
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy
from redis import Redis

from benchmarks.frame import Bench, endpoint_of
from benchmarks.report import Row
from tests.support.clients.admin import Gateway
from tests.support.clients.surfaces import Surface, entity, field, store, tags
from tests.support.processes import eventually

LARGE, SMALL = 100_000, 10_000
BASELINE = "10,000 records"
WORDS = [f"word{number}" for number in range(5000)]
ORDER = entity(
    "Order",
    "order:{id}",
    field("note", "str", "text"),
    field("customer", "str", "tag"),
    field("state", "str", "tag"),
    field("total", "float", "numeric"),
)
# Each of these finds as many records in the large set as in the small one.
SELECTIVE: dict[str, tuple[str, dict[str, Any], str]] = {
    "Lookup": ("get_order_by_id", {"id": "4242"}, '"customer":"c212"'),
    "Selective filter": (
        "filter_order",
        {"tag_conditions": tags(state="open", customer="c212")},
        '"total_count":5,',
    ),
    "Text search": ("search_order_by_text", {"query": "parcel212"}, '"total_count":20,'),
}
# These touch a fixed share of the records, so they grow with the set.
BROAD: dict[str, tuple[str, dict[str, Any], str]] = {
    "Filter on a quarter of all, sorted": (
        "filter_order",
        {"tag_conditions": tags(state="open"), "sort_by": "total", "sort_order": "desc"},
        '"count":10,',
    ),
    "Text search on a tenth of all": ("search_order_by_text", {"query": "urgent"}, '"count":10,'),
    "Count of all, per group": (
        "count_order",
        {"function": "count", "group_by": "state"},
        '"group_value":"open"',
    ),
}


def load(client: Redis, count: int) -> None:
    chance = random.Random(count)
    for start in range(0, count, 5000):
        orders = {
            f"order:{n}": {
                "id": str(n),
                "note": " ".join([*chance.choices(WORDS, k=12), f"parcel{n // 20}"])
                + ("" if n % 10 else " urgent"),
                "customer": f"c{n // 20}",
                "state": ("open", "paid", "sent", "closed")[n % 4],
                "total": round(chance.uniform(1, 500), 2),
            }
            for n in range(start, start + 5000)
        }
        store(client, orders)


def run(bench: Bench) -> Iterator[Row]:
    source = bench.redis()
    urls = {count: source.create_database() for count in (SMALL, LARGE)}
    databases = ",".join(f"r{count}={url}" for count, url in urls.items())
    server = bench.server(env={"CONTEXTGW_DATABASES": databases})
    gateway = server.admin.create_gateway()
    Surface(gateway, entity("Warm", "warm:{id}"), database=f"r{SMALL}", name="warm").wait()

    for count, url in urls.items():
        with Redis.from_url(url) as client:
            load(client, count)
    seconds: dict[int, list[float]] = {count: [] for count in urls}
    for name in ("first", "second", "r"):  # they take turns, and the last two are asked below
        for count in urls:
            started = time.perf_counter()
            surface = Surface(gateway, ORDER, database=f"r{count}", name=f"{name}{count}")
            while (index := surface.index())["state"] != "READY":
                time.sleep(0.05)
            seconds[count].append(time.perf_counter() - started)
            assert index["records"] == count
    small, large = map(statistics.median, seconds.values())
    yield Row("Indexing 100,000", large, "s", small, BASELINE, times_at_most=12)

    endpoints = [endpoint_of(gateway, f"r{count}") for count in (LARGE, SMALL)]
    for work, (tool, arguments, expected) in (SELECTIVE | BROAD).items():
        requests = [each.call(tool, arguments, expect=[expected]) for each in endpoints]
        large, small = (timing.p50_ms for timing in bench.time(*requests))
        most = 3 if work in SELECTIVE else 15
        yield Row(f"{work}, p50", large, "ms", small, BASELINE, times_at_most=most)
        if work in SELECTIVE:
            yield Row(f"{work}, p50", large, "ms", under=25)

    to_hold = {"name": f"r{SMALL}__list_order", "toolArgs": {}}
    capture = endpoint_of(gateway).call("run_tool_as_handle", to_hold, expect=['"items":10000'])
    held = statistics.median(capture.send()[1] for _ in range(3))
    yield Row("10,000 rows collected into a handle", held, "ms")
    yield similarity(bench, gateway, urls[SMALL])

    with Redis.from_url(urls[LARGE]) as client:
        delays = [delay_of_change(client, surface, number) for number in range(10)]
    yield Row("A change shows in a count, slowest of 10", max(delays), "s", under=2)


def similarity(bench: Bench, gateway: Gateway, url: str) -> Row:
    vectors = numpy.random.default_rng(6).standard_normal((SMALL, 384), dtype="f4")
    with Redis.from_url(url) as client, client.pipeline(transaction=False) as pipeline:
        for number, vector in enumerate(vectors):
            pipeline.hset(f"photo:{number}", "look", vector.tobytes())
        pipeline.execute()
    look = field("look", "list[float]", {"type": "vector", "vector_dim": 384})
    photo = entity("Photo", "photo:{id}", look, document_type="hash")
    Surface(gateway, photo, database=f"r{SMALL}", name="photos").wait()
    request = endpoint_of(gateway, "photos").call(
        "search_photo_by_look_similarity",
        {"vector": vectors[77].tolist()},
        expect=['"results":[{"id":"photo:77"'],
    )
    return Row("Nearest of 10,000 vectors of 384, p50", bench.time(request)[0].p50_ms, "ms")


def delay_of_change(client: Redis, surface: Surface, number: int) -> float:
    counting = {"function": "count", "tag_conditions": tags(state="lost")}
    started = time.perf_counter()
    store(client, {f"order:{number}": {"state": "lost"}})
    eventually(lambda: surface.ask("count_order", **counting)["value"] == number + 1)
    return time.perf_counter() - started
