"""A redacted field's values leave a Surface by no other way either."""

import json

import pytest

from tests.support.clients.agent import failure, text
from tests.support.clients.surfaces import entity, field, store, tags

VECTOR = {"type": "vector", "vector_dim": 1, "source_field": "notes"}
PRODUCT = entity(
    "Product",
    "product:{id}",
    field("brand", "str", "tag", allowed_values=["Zenith", "Zephyr"]),
    field("kind", "str", "tag"),
    field("labels", "list[str]", "tag"),
    field("cost", "int", "numeric"),
    field("notes", "str", "text"),
    field("title", "str", "text"),
    field("seller"),
    field("v", "list[float]", VECTOR),
    relationships=[{"name": "sold_by", "target": "Seller", "source_field": "seller"}],
)
SELLER = {
    "name": "Seller",
    "redis_key_template": "seller:{email}",
    "fields": [field("email", is_key_component=True), field("city", "str", "tag")],
}
PATHS = ["$..brand", "$..cost", "$..notes", "$..seller", "$..email", "$..labels[*]"]
PRODUCTS = {"entity": "Product"}
ZENITH = {"tag_conditions": tags(brand="Zenith")}


@pytest.fixture
def shop(records):
    product = {"brand": "Zenith", "kind": "tent", "cost": 5, "seller": "zed@example.com"}
    store(records, {"product:1": product | {"title": "green tent", "notes": "secret"}})
    store(records, {"product:2": product | {"title": "tent", "notes": "green secret"}})
    store(records, {"seller:zed@example.com": {"email": "zed@example.com", "city": "Leeds"}})


def redact(surface, paths, *tools):
    policies = {tool: {"redact": paths} for tool in tools or surface.upstream.tools()}
    surface.upstream.change(toolPolicies=policies)
    return surface


def is_refused(result):
    is_invalid = result.get("isError") and failure(result)[0] == "invalid_arguments"
    return is_invalid and "is redacted" in str(result) and "Zephyr" not in str(result)


def test_no_query_may_use_a_redacted_field(on_sqlite, surface_on, shop):
    surface = redact(surface_on(on_sqlite, PRODUCT, SELLER).wait(), PATHS)

    for tool, arguments in [
        ("count_product", {"function": "count", "group_by": "brand"}),
        ("count_product", {"function": "count", "group_by": "labels"}),
        ("count_product", {"function": "count_distinct", "field": "brand"}),
        ("count_product", {"function": "count", **ZENITH}),
        ("summarize_product", {"function": "max", "field": "cost"}),
        ("filter_product", {"tag_conditions": tags(brand="not allowed")}),
        ("filter_product", {"numeric_conditions": [{"field": "cost", "min_value": 3}]}),
        ("list_product", {"sort_by": "cost"}),
        ("search_product_by_v_semantic", {"query": "secret"}),
        ("search_product_by_v_hybrid", {"query": "secret"}),
        ("except_results", {"sets": [PRODUCTS, PRODUCTS | ZENITH]}),
        ("union_results", {"sets": [PRODUCTS | {"expand_to": "sold_by"}] * 2}),
        ("expand_results", {"set": PRODUCTS, "relationship": "sold_by"}),
    ]:
        assert is_refused(surface.call(tool, **arguments)), (tool, arguments)
    by_kind = surface.ask("count_product", function="count", group_by="kind")
    assert by_kind["groups"] == [{"group_value": "tent", "value": 2}]
    assert "Zenith" not in json.dumps(surface.agent.tools())


def test_text_search_passes_over_a_redacted_field(on_both, surface_on, shop):
    surface = redact(surface_on(on_both, PRODUCT, SELLER).wait(), ["$..notes"])

    def search(query, mode="any"):
        page = surface.ask("search_product_by_text", query=query, match_mode=mode)
        assert page["total_count"] == page["count"] and "left out" not in page.get("warning", "")
        return [record["id"] for record in page["results"]]

    assert (
        search("secret") == search("tent secret", "all") == search("green secret", "phrase") == []
    )
    assert search("green") == search("green tent", "phrase") == ["product:1"]
    assert search("green tent") == ["product:1", "product:2"]
    redact(surface, ["$..notes", "$..title"])
    assert is_refused(surface.call("search_product_by_text", query="tent"))


def test_ids_that_are_made_of_a_redacted_field_are_redacted(on_sqlite, surface_on, shop):
    surface = redact(surface_on(on_sqlite, PRODUCT, SELLER).wait(), ["$..email"])

    assert surface.ids("list_seller") == ["[redacted]"]
    assert surface.ask("union_results", sets=[{"entity": "Seller"}] * 2)["ids"] == ["[redacted]"]
    expanded = surface.ask("expand_results", set=PRODUCTS, relationship="sold_by")
    held = surface.hold("list_seller")
    assert expanded["count"] == held["items"] == 1 and "zed" not in json.dumps([expanded, held])
    assert surface.ids("list_product") == ["product:1", "product:2"]


@pytest.mark.parametrize(
    ("path", "tool"),
    [
        ("$.results[*].brand", "list_product"),
        ("$.brand", "get_product_by_id"),
        ("$..brand", "count_product"),
    ],
)
def test_a_path_on_one_tool_binds_every_tool_that_reads_the_entity(
    on_sqlite, surface_on, shop, records, path, tool
):
    store(records, {"seller:1": {"stock": "1", "brand": "Own"}})
    stocks = {"name": "stocks", "target": "Product", "source_field": "stock"}
    seller = entity("Seller", "seller:{id}", field("stock"), field("brand"), relationships=[stocks])
    surface = redact(surface_on(on_sqlite, PRODUCT, seller).wait(), [path], tool)

    assert is_refused(surface.call("count_product", function="count", group_by="brand"))
    assert is_refused(surface.call("union_results", sets=[PRODUCTS | ZENITH] * 2))
    assert is_refused(surface.call("filter_product", **ZENITH))
    pages = [
        surface.ask("list_product"),
        surface.ask("search_product_by_text", query="tent"),
        surface.ask("expand_results", set={"entity": "Seller"}, relationship="stocks"),
    ]
    for record in [surface.ask("get_product_by_id", id="1"), *(p["results"][0] for p in pages)]:
        assert (record["brand"], record["kind"]) == ("[redacted]", "tent")
    assert surface.ask("get_seller_by_id", id="1")["brand"] == "Own"


def test_a_nested_value_is_redacted_by_a_tool_that_the_model_gains_later(
    on_sqlite, surface_on, records
):
    store(records, {"user:1": {"name": "Ann", "card": {"number": "4242", "kind": "visa"}}})
    surface = surface_on(on_sqlite, entity("User", "user:{id}", field("card", "any"))).wait()
    redact(surface, ["$..card.number"])

    surface.remodel(entity("User", "user:{id}", field("card", "any"), field("name", "str", "text")))

    [found] = surface.wait().ask("search_user_by_text", query="ann")["results"]
    assert found["card"] == {"number": "[redacted]", "kind": "visa"}


def test_a_field_that_points_to_redacted_keys_is_redacted(on_sqlite, surface_on, shop):
    fields = [field("id", is_key_component=True), field("seller", "str", "tag")]
    product = PRODUCT | {"fields": fields}
    surface = surface_on(on_sqlite, product, SELLER).wait()
    redact(surface, ["$..email"])

    assert surface.ask("get_product_by_id", id="1")["seller"] == "[redacted]"
    assert is_refused(surface.call("count_product", function="count", group_by="seller"))
    [seller] = surface.ask("expand_results", set=PRODUCTS, relationship="sold_by")["results"]
    assert seller["city"] == "Leeds"


def test_a_new_path_ends_the_handles_of_the_other_tools(on_sqlite, surface_on, shop):
    surface = surface_on(on_sqlite, PRODUCT, SELLER).wait()
    reading = {"handle": surface.hold("list_product")["handle"]}
    assert "Zenith" in text(surface.agent.call("page_results", reading))

    redact(surface, ["$..brand"], "get_product_by_id")

    assert failure(surface.agent.call("page_results", reading))[0] == "unknown_handle"


def test_an_absent_id_is_null_under_redaction(on_sqlite, surface_on, shop):
    surface = redact(surface_on(on_sqlite, PRODUCT, SELLER).wait(), PATHS)

    missing = surface.call("get_product_by_id", id="9")

    assert text(missing) == "null" and not missing.get("isError")
    assert surface.ask("get_product_by_id", id="1")["brand"] == "[redacted]"
