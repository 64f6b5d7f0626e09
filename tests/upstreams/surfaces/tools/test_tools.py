import json
import struct

import pytest

from tests.support.clients.agent import failure, official_client
from tests.support.clients.surfaces import entity, field, store, tags

LOCATION = entity(
    "Location", "location:{id}", field("name", "str", "text"), field("city", "str", "tag")
)
PROVIDER = entity(
    "Provider",
    "provider:{id}",
    field("specialty", "str", "tag", allowed_values=["cardiology", "oncology"]),
    field("location_id", "str", "tag"),
    relationships=[{"name": "works_at", "target": "Location", "source_field": "location_id"}],
)


@pytest.fixture
def clinics(records):
    for name in ("clinic-a", "clinic-b"):
        store(records, {f"location:{name}": {"id": name, "name": name, "city": "Leeds"}})
    for name, clinic in (("p1", "clinic-a"), ("p2", "clinic-a"), ("p3", "clinic-b")):
        provider = {"id": name, "specialty": "cardiology", "location_id": clinic, "pin": 1234}
        store(records, {f"provider:{name}": provider})


async def test_an_agent_finds_a_tool_filters_and_counts_per_clinic(on_both, surface_on, clinics):
    surface = surface_on(on_both, LOCATION, PROVIDER, name="scheduling").wait()
    gateway = surface.gateway.change(toolExposureMode="SEARCH")
    assert "search_provider_by_text" not in surface.upstream.tools()

    async with official_client(gateway.endpoint(), gateway.token) as client:

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).structured_content

        found = await call("search_tools", query="filter_provider")
        assert "scheduling__filter_provider" in [tool["name"] for tool in found["tools"]]
        target = {
            "tool": {"upstreamId": surface.upstream.id, "originalName": "filter_provider"},
            "toolArgs": {"tag_conditions": tags(specialty="cardiology"), "limit": 100},
        }
        assert [p["id"] for p in (await call("run_tool", **target))["results"]] == [
            "p1",
            "p2",
            "p3",
        ]
        stub = await call("run_tool_as_handle", **target)
        counted = await call("count_results", handle=stub["handle"], groupBy="location_id")

    assert counted["groups"] == [
        {"value": "clinic-a", "count": 2},
        {"value": "clinic-b", "count": 1},
    ]


def test_each_entity_gets_the_read_only_tools_that_its_fields_allow(on_sqlite, surface_on):
    vector = {"type": "vector", "vector_dim": 2}
    doc = entity(
        "PolicyDoc",
        "doc:{id}",
        field("body", "str", "text"),
        field("year", "int", "numeric"),
        field("look", "list[float]", vector),
        field("sense", "list[float]", vector | {"source_field": "body"}),
        description="Rules for staff.",
    )
    tools = surface_on(on_sqlite, doc, {"name": "Bare", "fields": [field("x")]}).agent.tools()
    ours = {name.removeprefix("data__"): tool for name, tool in tools.items() if "__" in name}

    assert set(ours) == {
        *(f"{verb}_policydoc" for verb in ("filter", "list", "count", "summarize")),
        *(f"search_policydoc_by_{how}" for how in ("text", "look_similarity", "sense_semantic")),
        *(f"{verb}_results" for verb in ("intersect", "union", "except", "expand")),
        *("search_policydoc_by_sense_hybrid", "get_policydoc_by_id", "list_bare", "count_bare"),
    }
    assert "Rules for staff." in ours["filter_policydoc"]["description"]
    for tool in ours.values():
        assert tool["annotations"] == {"readOnlyHint": True, "destructiveHint": False}
        assert "outputSchema" not in tool


def test_records_are_looked_up_followed_and_guarded(on_sqlite, surface_on, clinics):
    surface = surface_on(on_sqlite, LOCATION, PROVIDER).wait()

    found = surface.call("get_provider_by_id", id="p3")["structuredContent"]
    assert found.pop("_retrieval")["source"] == surface.upstream.id
    assert found == {"id": "p3", "specialty": "cardiology", "location_id": "clinic-b"}
    missing = surface.call("get_provider_by_id", id="p*")
    assert missing["content"] == [{"type": "text", "text": "null"}]
    assert "structuredContent" not in missing and not missing.get("isError")

    at_a = {"entity": "Provider", "tag_conditions": tags(location_id="CLINIC-A")}
    expanded = surface.ask("expand_results", set=at_a, relationship="works_at")
    assert (expanded["ids"], expanded["results"][0]["city"]) == (["location:clinic-a"], "Leeds")
    assert surface.ask("list_provider", limit=10**30)["limit"] == 100

    for tool, arguments, cause in [
        ("filter_provider", {}, "at least one condition"),
        ("filter_provider", {"tag_conditions": tags(specialty="magic")}, "cardiology, oncology"),
        ("filter_provider", {"tag_conditions": tags(pin="1")}, "tag_conditions[0].field"),
        ("filter_provider", {"tag_conditions": tags(specialty="oncology") * 17}, "more than 16"),
        ("filter_provider", {"tag_conditions": tags(pin="1")}, "is not one of ['"),
        ("list_provider", {"colour": "red"}, "colour"),
        ("list_provider", {"offset": -1}, "offset"),
        ("count_provider", {"function": "count_distinct"}, "needs a field"),
        ("union_results", {"sets": [at_a, {"entity": "Location"}]}, "end on one entity"),
        ("union_results", {"sets": [at_a, at_a | {"text_query": "x"}]}, "no text field"),
        ("union_results", {"sets": [at_a, at_a | {"tag_conditions": tags(city="x")}]}, "no tag"),
        ("expand_results", {"set": {"entity": "Location"}, "relationship": "works_at"}, "no rel"),
    ]:
        refused = surface.call(tool, **arguments)
        assert failure(refused) == ("invalid_arguments", "not_dispatched")
        assert cause in refused["content"][0]["text"]


def test_hashes_and_unusual_keys_come_back_in_the_declared_types(on_both, surface_on, records):
    order = {
        "name": "Order",
        "redis_key_template": "o[*]:{region}:{number}:main",
        "document_type": "hash",
        "fields": [
            field("region", is_key_component=True),
            field("number", "int", "numeric", is_key_component=True),
            field("paid", "bool", "tag"),
            field("notes", "list[str]", "tag"),
            field("at", "timestamp", "numeric"),
            field("place", "geo", "geo"),
            field("look", "list[float]", {"type": "vector", "vector_dim": 2}),
        ],
    }
    stored = {"region": "eu", "number": "007", "paid": "True", "notes": "a,b", "at": ""}
    records.hset(
        "o[*]:eu:7:main", mapping=stored | {"place": "1,2", "look": struct.pack("2f", 1, 0)}
    )
    records.hset("o[*]:eu:7:other", mapping=stored)  # not this entity's key at all
    records.hset("o[*]:eu:8:main", "place", "north")
    records.hset(b"o[*]:eu:\xff:main", mapping=stored)
    records.hset(f"o[*]:eu:{'9' * 4000}:main", mapping=stored)
    records.rpush("o[*]:eu:9:main", "x")
    surface = surface_on(on_both, order).wait(records=2, mistyped=1, skipped=3)

    found = surface.ask("get_order_by_id", id="eu:7:main")

    del found["_retrieval"]
    typed = {
        "region": "eu",
        "number": 7,
        "paid": True,
        "notes": ["a,b"],
        "at": None,
        "place": "1,2",
    }
    assert found == {"id": "o[*]:eu:7:main", **typed}
    assert surface.ask("get_order_by_id", id="eu:8:main")["place"] == "north"
    assert surface.ids("search_order_by_look_similarity", vector=[2, 0]) == ["o[*]:eu:7:main"]


def test_text_search_ranks_rare_words_and_heavy_fields_first(on_both, surface_on, records):
    fields = field("title", "str", {"type": "text", "weight": 5}), field("body", "str", "text")
    filler = " ".join(f"w{number}" for number in range(20_000))
    docs = {
        **{f"common{n}": {"body": "policy notes"} for n in range(20)},
        "in-body": {"title": "notes", "body": "refund"},
        "in-title": {"title": "refund", "body": "notes"},
        "long": {"body": f"{'tail ' * 300} {filler} tail end"},
        "cjk": {"body": "東京都の天気"},
    }
    store(records, {f"doc:{name}": {"id": name, **doc} for name, doc in docs.items()})
    surface = surface_on(on_both, entity("Doc", "doc:{id}", *fields)).wait()
    surface.gateway.change(compression="DISABLED")

    def search(query, mode="any"):
        return surface.ids("search_doc_by_text", query=query, match_mode=mode)

    assert search("the policy on refunds")[:2] == ["in-title", "in-body"]
    assert search("tail end", "phrase") == ["long"]
    assert search("end tail", "phrase") == search("notes refund", "phrase") == []
    assert search("天気") == search("東京 天気", "all") == ["cjk"]
    assert search("気天") == search("refun*") == []
    assert search("refund NOT notes", "all") == []  # three plain words


def test_a_set_is_cut_at_ten_thousand_ids_and_slow_counts_give_up(on_both, surface_on, records):
    store(records, {f"n:{n:05}": {"tags": [str(n), "x", "y"]} for n in range(10_050)})
    surface = surface_on(on_both, entity("N", "n:{id}", field("tags", "list[str]", "tag"))).wait()
    every = {"entity": "N"}

    cut = surface.ask("union_results", sets=[every, every], offset=9995)

    assert (cut["count"], cut["complete"], cut["has_more"]) == (10_000, False, False)
    assert len(cut["ids"]) == 5 and "10050" in cut["warning"]
    assert surface.ask("except_results", sets=[every, every])["ids"] == []
    slow = {"function": "count_distinct", "field": "tags", "group_by": "tags"}
    assert failure(surface.call("count_n", **slow, timeout_ms=1))[0] == "timeout"
    assert surface.ask("count_n", **slow)["groups"][0] == {"group_value": "x", "value": 10_052}


@pytest.mark.parametrize(
    ("metric", "order"),
    [("cosine", "abc"), ("dot_product", "bac"), ("euclidean", "acd")],
)
def test_similarity_follows_the_distance_metric(on_both, surface_on, records, metric, order):
    vectors = {"a": [1, 0], "b": [9, 3], "c": [0, 0], "d": [-5, 0], "misfit": [1, 2, 3]}
    store(records, {f"p:{name}": {"id": name, "v": v} for name, v in vectors.items()})
    index = {"type": "vector", "vector_dim": 2, "distance_metric": metric}
    surface = surface_on(on_both, entity("P", "p:{id}", field("v", "list[float]", index)))

    page = surface.wait(mistyped=1).ask("search_p_by_v_similarity", vector=[1, 0], k=3)

    assert "".join(each["id"] for each in page["results"]) == order
    scores = [each["_score"] for each in page["results"]]
    assert scores == sorted(scores, reverse=True) and "v" not in page["results"][0]


def notes(**index):
    index = {"type": "vector", "vector_dim": 2, "source_field": "body", **index}
    fields = field("body", "str", "text"), field("team", "str", "tag")
    return entity("Note", "note:{id}", *fields, field("v", "list[float]", index))


def test_semantic_and_hybrid_search_embed_the_query(on_both, surface_on, records, embedder):
    rows = {
        "near": ("cats", "x", [1, 0]),
        "both": ("dogs", "y", [1, 1]),
        "far": ("fish", "y", [0, 1]),
    }
    for name, row in rows.items():
        store(
            records, {f"note:{name}": dict(zip(("body", "team", "v"), row, strict=True), id=name)}
        )
    embedder.handle = lambda request: request.send(200, {"data": [{"embedding": [1, 0]}]})
    surface = surface_on(on_both, notes(embedding_model="tiny")).wait()

    assert surface.ids("search_note_by_v_semantic", query="dog") == ["near", "both", "far"]
    assert surface.ids("search_note_by_v_hybrid", query="dog", k=2) == ["both", "near"]
    in_y = {"query": "cat", "tag_conditions": tags(team="y")}
    assert surface.ids("search_note_by_v_hybrid", **in_y) == ["both", "far"]
    request = embedder.requests[-1]
    assert (request.path, request.headers["Authorization"]) == (
        "/v1/embeddings",
        "Bearer embedding-key",
    )
    assert json.loads(request.body) == {"model": "tiny", "input": ["cat"]}


def test_without_a_usable_embedding_only_those_searches_fail(on_sqlite, surface_on, embedder):
    surface = surface_on(on_sqlite, notes()).wait()

    def refusal():
        result = surface.call("search_note_by_v_semantic", query="x")
        assert failure(result) == ("embedding_unavailable", "not_dispatched")
        return result["content"][0]["text"]

    for embedder.handle, cause in [
        (lambda request: request.send(429), "HTTP 429"),
        (lambda request: request.drop(), "cannot be reached"),
        (lambda request: request.send(200, b"<html>"), "holds no vector"),
        (lambda request: request.send(200, {"data": [{"embedding": [1]}]}), "1 dimensions"),
    ]:
        assert cause in refusal()
    surface.remodel(notes(embedding_model="other"))
    assert "come from other" in refusal()
    assert surface.ask("list_note")["results"] == []


def test_extreme_numbers_give_the_same_answers_on_both_databases(on_both, surface_on, records):
    key = field("id", "int", is_key_component=True)
    star = {"name": "Star", "fields": [key, field("mass", "float", "numeric")]}
    store(records, {f"star:{n}": {"id": n, "mass": mass} for n, mass in enumerate([0, 1e308])})
    surface = surface_on(on_both, star).wait()

    assert surface.ask("get_star_by_id", id=1.0)["mass"] == 1e308
    assert surface.ask("summarize_star", field="mass", function="avg")["value"] == 5e307
    store(records, {"star:2": {"mass": 1e308}})
    overflowed = surface.wait(records=3).call("summarize_star", field="mass", function="sum")
    assert "too large for a number" in overflowed["content"][0]["text"]
