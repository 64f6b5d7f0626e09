"""A page that becomes a handle takes its following pages along, and tells the truth about it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import text
from tests.support.clients.surfaces import entity, field, store, tags
from tests.support.processes import eventually

ROW = entity(
    "Row",
    "row:{id}",
    field("size", "str", "tag"),
    field("body"),
    field("v", "list[float]", {"type": "vector", "vector_dim": 1}),
)
SMALL, LARGE = ({"tag_conditions": tags(size=size)} for size in ("small", "large"))


@pytest.fixture
def rows(records):
    """600 small rows, then 200 of 10 KB."""
    for numbers, size, body in (
        (range(600), "small", ""),
        (range(600, 800), "large", "x" * 10_000),
    ):
        members = {"size": size, "body": body, "v": [1]}
        store(records, {f"row:{n:03}": {"id": f"{n:03}", **members} for n in numbers})


def partial(stub):
    assert (stub["completeness"], stub["over"]) == ("partial", "captured")
    return stub["warning"]


def whole(surface, **arguments):
    """An overloaded machine may make the index look behind for a moment."""
    return eventually(
        lambda: (
            (stub := surface.hold("filter_row", **arguments))["completeness"] == "complete" and stub
        )
    )


def test_a_handle_holds_every_match_whatever_the_limit_was(on_both, surface_on, rows):
    surface = surface_on(on_both, ROW).wait()

    stub = whole(surface, **SMALL, limit=3)

    assert (stub["items"], stub["totalItems"], stub["itemsPath"]) == (600, 600, "$.results")
    assert stub["over"] == "source" and "warning" not in stub
    counted = surface.agent.call("count_results", handle=stub["handle"], groupBy="id")
    assert counted["structuredContent"]["distinct"] == 600


def test_rows_bytes_offset_and_top_k_each_make_a_handle_partial(
    on_sqlite, surface_on, records, rows
):
    surface = surface_on(on_sqlite, ROW).wait()

    automatic = json.loads(text(surface.call("filter_row", **LARGE)))
    assert "limit of 1000000 bytes" in partial(automatic)
    assert 90 < automatic["items"] < 100 and automatic["totalItems"] == 200
    assert "limit of 1000000 bytes" in partial(surface.hold("filter_row", **LARGE, limit=100))

    shifted = surface.hold("filter_row", **SMALL, offset=50)
    assert "Holds 550 of 600 rows: it starts at offset 50." in partial(shifted)

    top = surface.hold("search_row_by_v_similarity", vector=[1], k=5)
    assert "top K" in partial(top) and top["items"] == 5

    store(records, {f"row:more{n}": {"size": "small"} for n in range(200)})
    capped = surface.wait(records=1000).hold("filter_row", **SMALL)
    assert "Holds 700 of 800 rows: the limit of 700 rows" in partial(capped)


def test_the_bytes_that_a_process_collects_at_once_are_limited(on_postgresql, surface_on, rows):
    surface = surface_on(on_postgresql, ROW).wait()

    assert "bytes being collected" in partial(surface.hold("filter_row", **LARGE))
    assert whole(surface, **SMALL)["items"] == 600  # and they are given back


def test_time_concurrency_and_a_failed_page_each_make_a_handle_partial(
    on_sqlite, surface_on, rows, relay
):
    surface = surface_on(on_sqlite, ROW, database="relayed").wait()

    with relay.stalling("row:599") as caught, ThreadPoolExecutor() as threads:
        slow = threads.submit(surface.hold, "filter_row", **SMALL)
        assert caught.wait(30)
        too_large = threads.submit(surface.hold, "filter_row", **LARGE, limit=100)
        crowded_out = surface.hold("filter_row", **LARGE, limit=2)
        assert "Holds 2 of 200 rows: the concurrency limit" in partial(crowded_out)
        assert "of 200 rows" in partial(too_large.result())
        assert "time limit of 2 s" in partial(slow.result())
        assert 10 < slow.result()["items"] < 600

    with relay.stalling("row:599", cut=True):
        assert "a later page failed" in partial(surface.hold("filter_row", **SMALL))


def test_a_handle_made_during_indexing_is_partial(on_sqlite, surface_on, rows, relay):
    with relay.stalling("row:799"):
        surface = surface_on(on_sqlite, ROW, database="relayed")
        assert "Indexing of Row has not finished" in partial(surface.hold("filter_row", **SMALL))
