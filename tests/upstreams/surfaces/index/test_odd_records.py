"""Records and keys that do not fit the model: answers are right, or say what they lack."""

import json

import pytest

from tests.support.clients.agent import failure
from tests.support.clients.console import Console, words
from tests.support.clients.surfaces import entity, field, store, tags
from tests.support.processes import eventually
from upstreams.surfaces.redis import client as reading

ITEM = entity(
    "Item",
    "item:{id}",
    field("price", "int", "numeric"),
    field("brand", "str", "tag"),
    field("labels", "list[str]", "tag"),
    field("title", "str", "text"),
    field("maker"),
    field("v", "list[float]", {"type": "vector", "vector_dim": 1}),
    relationships=[{"name": "made_by", "target": "User", "source_field": "maker"}],
)
USER = entity("User", "user:{id}", field("name", "str", "tag"))
SOUND = {"price": 5, "brand": "a", "labels": ["x"], "title": "tent", "maker": "1", "v": [1]}


def warning(surface, tool, **arguments):
    """Less what a busy machine makes it say about being behind."""

    def current():
        answer = surface.ask(tool, **arguments)
        return "behind" not in answer.get("warning", "") and answer

    return eventually(current).get("warning", "")


def count(surface, name, **arguments):
    return surface.ask(f"count_{name}", function="count", **arguments)["value"]


def indexing_page(server, surface):
    return words(Console.of_operator(server).get(f"upstreams/{surface.upstream.id}/indexing/"))


def test_a_mistyped_record_is_counted_found_and_shown_until_it_is_mended(
    on_both, surface_on, records
):
    store(records, {"item:1": SOUND, "item:2": SOUND | {"price": 19.99, "brand": "b"}})
    surface = surface_on(on_both, ITEM, USER).wait()
    summing = {"function": "sum", "field": "price"}

    assert count(surface, "item") == 2
    found = surface.ask("get_item_by_id", id="2")
    assert found["price"] == 19.99 and "price" in found["_retrieval"]["warning"]
    assert surface.ids("filter_item", tag_conditions=tags(brand="b")) == ["item:2"]
    assert "price of 1 Item record" in warning(surface, "summarize_item", **summing)
    assert not warning(surface, "summarize_item", **summing, tag_conditions=tags(brand="a"))
    assert surface.hold("list_item", sort_by="price")["completeness"] == "partial"
    status = surface.index()
    assert (status["records"], status["mistyped"]) == (2, 1) and "price" in status["warning"]
    page = indexing_page(on_both, surface)
    assert "item:2 The field price is not of type int." in page and "Item Needs attention" in page
    assert "Ready" not in page
    console, gateway = Console.of_operator(on_both), surface.gateway.id
    for address in (f"gateways/{gateway}/", f"gateways/{gateway}/usage/"):
        assert "Needs attention" in words(console.get(address))
    assert "1 of 1 in trouble" in words(console.get(f"gateways/{gateway}/usage/"))

    store(records, {"item:2": SOUND})

    assert "warning" not in surface.wait(mistyped=0).index()
    assert not warning(surface, "summarize_item", **summing)


def test_only_answers_that_depend_on_a_mistyped_field_warn(on_sqlite, surface_on, records):
    every = {"entity": "Item"}
    questions = [
        (None, "list_item", {}),
        (None, "count_item", {"function": "count"}),
        ("price", "list_item", {"sort_by": "price"}),
        ("price", "filter_item", {"numeric_conditions": [{"field": "price", "min_value": 0}]}),
        ("brand", "count_item", {"function": "count", "group_by": "brand"}),
        ("labels", "count_item", {"function": "count_distinct", "field": "labels"}),
        (
            "labels",
            "except_results",
            {"sets": [every, every | {"tag_conditions": tags(labels="x")}]},
        ),
        ("title", "search_item_by_text", {"query": "tent"}),
        ("maker", "expand_results", {"set": every, "relationship": "made_by"}),
        ("v", "search_item_by_v_similarity", {"vector": [1]}),
    ]
    odd = {"price": float("nan"), "brand": 7, "labels": "x", "title": [], "maker": {}, "v": [1, 2]}
    surface = surface_on(on_sqlite, ITEM, USER).wait()

    for name, value in odd.items():
        store(records, {"item:1": SOUND | {name: value}})
        eventually(lambda: f"field {name} " in surface.index().get("warning", ""))  # noqa: B023

        assert count(surface, "item") == 1
        for needed, tool, arguments in questions:
            assert bool(warning(surface, tool, **arguments)) == (needed == name), (name, tool)


def test_an_unreadable_record_is_admitted_and_a_key_of_another_kind_is_no_record(
    on_sqlite, surface_on, records
):
    store(records, {"user:1": {"name": "Ann"}, "user:count": 1})
    records.sadd("user:all", 1)
    surface = surface_on(on_sqlite, USER).wait(records=1, skipped=2)
    assert not warning(surface, "list_user")
    assert surface.ask("get_user_by_id", id="all") is None

    records.set("user:2", '{"name": "Bo')

    assert "1 User record could not be read" in warning(surface.wait(skipped=3), "list_user")
    refused = surface.call("get_user_by_id", id="2")
    assert failure(refused)[0] == "upstream_error" and "not a JSON object" in str(refused)
    records.delete("user:2")
    assert not warning(surface.wait(skipped=2), "list_user")


def test_sub_keys_are_not_records(on_both, surface_on, records):
    prefs = {"name": "dark", "font": "serif", "size": 12}
    for n in range(20):
        store(records, {f"user:{n}": {"name": "Ann"}, f"user:{n}:prefs": prefs})
    store(records, {"user:urn:7": {"id": "urn:7"}, "user:gone:prefs": {"theme": "dark"}})
    records.rpush("user:1:log", "x")
    user = entity("User", "user:{id}", field("name"), field("age", "int"), field("city"))
    surface = surface_on(on_both, user).wait()

    assert count(surface, "user") == 21 and not warning(surface, "list_user")
    assert surface.ask("get_user_by_id", id="1:prefs") is None
    assert surface.ask("get_user_by_id", id="urn:7")["id"] == "urn:7"
    assert (surface.index()["subKeys"], surface.index()["skipped"]) == (22, 0)
    assert "22 sub-keys" in indexing_page(on_both, surface)

    records.delete("user:3")  # now nothing tells whether user:3:prefs is a user
    assert "ids_hold_separator" in warning(surface.wait(records=20), "list_user")
    store(records, {"user:3": {}})
    assert not warning(surface.wait(records=21), "list_user")


def test_a_key_below_a_record_is_not_left_out_in_silence_if_it_looks_like_one(
    on_sqlite, surface_on, records
):
    store(records, {"user:1": {"name": "Ann"}, "user:1:2": {"name": "Bo", "age": 3}})
    surface = surface_on(on_sqlite, USER).wait()

    assert count(surface, "user") == 1 and "1 key" in warning(surface, "list_user")
    assert "ids_hold_separator" in str(surface.call("get_user_by_id", id="1:2"))

    store(records, {"user:1:2": {"theme": "dark"}})
    eventually(lambda: not warning(surface, "list_user"))


def test_the_model_settles_whether_ids_hold_the_separator(on_sqlite, surface_on, records):
    store(records, {"user:eu:1": {"name": "Ann"}, "user:eu:2": {"name": "Bo"}})
    surface = surface_on(on_sqlite, USER).wait()
    assert "2 keys" in warning(surface, "count_user", function="count")
    assert "2 keys" in surface.index()["warning"]

    surface.remodel(USER | {"ids_hold_separator": True})
    assert surface.wait(records=2).ask("get_user_by_id", id="eu:1")["name"] == "Ann"
    assert not warning(surface, "list_user")

    surface.remodel(USER | {"ids_hold_separator": False})
    assert not warning(surface.wait(records=0, subKeys=2), "list_user")


def test_included_and_excluded_add_up(on_both, surface_on, records):
    kinds = [{"labels": ["x"], "brand": "x"}, {"labels": ["y"], "brand": "y"}, {"labels": []}]
    kinds += [{"labels": None, "brand": None}, {}, {"labels": 1, "brand": 1}]
    store(records, {f"item:{n}": record for n, record in enumerate(kinds)})
    surface = surface_on(on_both, ITEM, USER).wait()

    for name in ("labels", "brand"):
        excluded = [{"field": name, "value": "x", "exclude": True}]
        assert count(surface, "item", tag_conditions=tags(**{name: "x"})) == 1
        assert count(surface, "item", tag_conditions=excluded) == 5
        assert len(surface.ids("filter_item", tag_conditions=excluded)) == 5


def test_every_id_that_a_tool_gives_finds_its_record(on_both, surface_on, records):
    def keyed(name, template, *keys):
        fields = [field(key, is_key_component=True) for key in keys]
        fields += [field("id", "int"), field("n", "int")]
        return {"name": name, "redis_key_template": template, "fields": fields}

    model = [
        entity("Customer", "customer:{id}", field("n", "int")),
        entity("Profile", "profile:{id}:main", field("n", "int")),
        keyed("Product", "product:{sku}", "sku"),
        keyed("Order", "order:{region}:{number}", "region", "number"),
    ]
    stored = {
        "customer:3": {},
        "customer:4": {"id": 4},
        "customer:5": {"id": "customer:5"},
        "customer:6": {"id": "c-6"},
        "customer:7": {"id": "8"},
        "customer:8": {"id": "9"},
        "product:17": {"id": 18},
        "profile:3:main": {},
        "product:a": {"id": 17},
        "order:eu:1": {},
        "order:eu:2": {"id": 2},
    }
    numbers = {key: n for n, key in enumerate(stored)}
    store(records, {key: record | {"n": numbers[key]} for key, record in stored.items()})
    surface = surface_on(on_both, *model).wait(records=11)

    for name in (each["name"] for each in model):
        get = f"get_{name.lower()}_by_id"
        for record in surface.ask(f"list_{name.lower()}")["results"]:
            assert (surface.ask(get, id=record["id"]) or {}).get("n") == record["n"], record
        for key in surface.ask("union_results", sets=[{"entity": name}] * 2)["ids"]:
            assert surface.ask(get, id=key)["n"] == numbers[key]
    assert surface.ask("get_customer_by_id", id="profile:3:main") is None
    assert "whole key" in surface.ask("get_product_by_id", id=17)["_retrieval"]["warning"]
    assert "warning" not in surface.ask("get_product_by_id", id="a")["_retrieval"]

    store(records, {"order:us:2": {"id": 2}})
    assert "Several" in str(surface.wait(records=12).call("get_order_by_id", id=2))


def test_a_relationship_may_hold_the_ids_that_tools_give(on_sqlite, surface_on, records):
    store(records, {"item:1": {"maker": "user:1"}, "item:2": {"maker": "2"}})
    store(records, {f"user:{n}": {} for n in (1, 2, 3)})
    surface = surface_on(on_sqlite, ITEM, USER).wait()

    found = surface.ask("expand_results", set={"entity": "Item"}, relationship="made_by")

    assert found["ids"] == ["user:1", "user:2"]


def test_a_cache_policy_never_serves_a_record_as_it_was(on_sqlite, surface_on, records):
    store(records, {f"user:{n}": {"name": "Ann"} for n in (1, 2, 3)})
    tools = ["get_user_by_id", "list_user", "count_user"]
    policies = {tool: {"cache": {"ttlSeconds": 600}} for tool in tools}
    surface = surface_on(on_sqlite, USER, toolPolicies=policies).wait()

    def names():
        return [(surface.ask("get_user_by_id", id=n) or {}).get("name") for n in "1234"]

    assert names() == ["Ann", "Ann", "Ann", None]
    assert not warning(surface, "list_user") and count(surface, "user") == 3
    records.delete("user:1")
    records.pexpireat("user:2", 1)
    store(records, {"user:3": {"name": "Bo"}, "user:4": {"name": "Cy"}})

    assert names() == [None, None, "Bo", "Cy"]
    assert "Ann" not in json.dumps(surface.ask("list_user"))
    assert count(surface.wait(records=2), "user") == 2
    assert surface.upstream.refresh() and surface.upstream.reload()["toolPolicies"] == policies


@pytest.mark.parametrize("as_hash", [False, True])
def test_reads_are_bounded_where_memory_usage_is_refused(source, records, monkeypatch, as_hash):
    monkeypatch.setattr(reading, "MAX_KEY_MEMORY", 2 << 20)
    for name, size in {"a": 700_000, "b": 700_000, "c": 10, "huge": 3 << 20}.items():
        records.hset(name, "body", "x" * size) if as_hash else records.set(name, "x" * size)
    unsized = reading.RedisSource(source.url().replace("//", "//unsized:secret@"))

    first, second = unsized.read([b"a", b"b", b"c", b"absent", b"huge"], expect_hash=as_hash)

    assert list(first) == [b"a", b"b"] and second[b"c"] and second[b"absent"] is None
    assert second[b"huge"] == "value that is too large"
