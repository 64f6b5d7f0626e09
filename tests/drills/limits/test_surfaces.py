"""From docs/data-models.md, surface-tools.md and context-surfaces.md."""

import json

import pytest
from redis import Redis

from tests.drills.limits.edges import KIB, MIB, names, padded
from tests.support.clients.agent import failure
from tests.support.clients.surfaces import Surface, entity, field, store, tags
from tests.support.processes import eventually

FIELDS = (
    field("state", index="tag"),
    field("total", "int", "numeric"),
    field("note", index="text"),
)


@pytest.fixture
def redis(records):
    with Redis.from_url(records.url()) as client:
        yield client
        client.flushdb()


@pytest.fixture
def follow(gateway, redis):
    """A Surface of the orders that are stored by then."""
    made = []

    def follow(*fields, **expected):
        made.append(Surface(gateway, entity("Order", "order:{id}", *FIELDS, *fields)))
        return made[-1].wait(**expected)

    yield follow
    for surface in made:
        surface.upstream.remove()


def test_limits_of_a_surfaces_tools(follow):
    surface = follow()
    tag, number = {"field": "state", "value": "a"}, {"field": "total", "min_value": 1}

    for tool, most, arguments in [
        ("filter_order", 16, lambda n: {"tag_conditions": [tag] * n}),
        ("filter_order", 16, lambda n: {"numeric_conditions": [number] * n}),
        ("search_order_by_text", 1000, lambda n: {"query": "x" * n}),
        ("search_order_by_text", 200, lambda n: {"query": " ".join(names(n))}),
    ]:
        assert not surface.call(tool, **arguments(most)).get("isError")
        assert failure(surface.call(tool, **arguments(most + 1)))[0] == "invalid_arguments"


# The most that is indexed, the least that is skipped, and the key and value of such a record.
RECORDS = {
    "size": (8 * MIB, 8 * MIB + 1, lambda n: (f"order:{n}", padded({}, n))),
    "key": (KIB, KIB + 1, lambda n: ("order:".ljust(n, "x"), "{}")),
    "nesting": (128, 129, lambda n: (f"order:{n}", '{"a":' * n + "0" + "}" * n)),
}


@pytest.mark.parametrize("name", RECORDS)
def test_limit_of_a_record(name, redis, follow):
    most, past, record_with = RECORDS[name]
    redis.mset(dict(map(record_with, (most, past))))

    surface = follow(records=1, skipped=1)

    (found,) = surface.ask("union_results", sets=[{"entity": "Order"}] * 2)["ids"]
    assert found == record_with(most)[0]


# The same for one field, which alone is left out of the index.
VALUES = {
    "integer": (2**63 - 1, 2**63, lambda n: {"total": n}),
    "words": (35_000, 40_000, lambda n: {"note": " ".join(names(n))}),
}


@pytest.mark.parametrize("name", VALUES)
def test_limit_of_a_field(name, redis, follow):
    most, past, record_with = VALUES[name]
    store(redis, {"order:most": record_with(most)})
    surface = follow(records=1, mistyped=0)

    store(redis, {"order:past": record_with(past)})

    assert surface.wait(records=2).index()["mistyped"] == 1


def test_the_largest_value_that_redis_takes_is_skipped_unread(redis, follow):
    redis.setrange("order:huge", 512 * MIB - 1, "x")
    store(redis, {"order:small": {}})

    surface = follow(records=1, skipped=1)

    assert "over 8 MiB" in str(surface.call("get_order_by_id", id="huge"))


def test_many_large_records_among_small_ones_are_indexed_and_a_page_of_them_is_refused(
    redis, follow, gateway
):
    """Together they are over the memory cap."""
    store(redis, {f"order:{name}": {} for name in names(1000)})
    surface = follow(field("body"), records=1000)
    redis.set("large", json.dumps({"state": "large", "body": "x" * (8 * MIB - KIB)}))
    with redis.pipeline() as at_once:
        for name in names(130):
            at_once.copy("large", f"order:large-{name}")
        at_once.execute()
    surface.wait(records=1130)
    gateway.change(compression="DISABLED")
    large = {"tag_conditions": tags(state="large")}

    assert len(surface.ids("filter_order", **large, limit=4)) == 4
    for limit in (5, 100):
        refused = surface.call("filter_order", **large, limit=limit)
        assert failure(refused)[0] == "invalid_arguments" and "32 MiB" in str(refused)
    sets = [{"entity": "Order", **large}] * 2
    assert len(surface.ask("union_results", sets=sets, limit=100)["ids"]) == 100


def test_limits_of_a_page_and_a_handle(redis, follow):
    store(redis, {f"order:{name}": {"state": "a"} for name in names(10_000)})
    store(redis, {"order:last": {"state": "b"}})
    surface = follow(records=10_001)

    def held(tool, **arguments):
        stub = surface.hold(tool, **arguments)
        return stub["items"], stub["completeness"]

    assert len(surface.ids("list_order", limit=101)) == 100
    eventually(lambda: held("filter_order", tag_conditions=tags(state="a")) == (10_000, "complete"))
    eventually(lambda: held("list_order") == (10_000, "partial"))
