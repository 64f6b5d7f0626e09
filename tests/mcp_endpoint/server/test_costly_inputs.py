"""Small inputs whose work on the event loop must stay in proportion to their size."""

import asyncio
import json
import sys
from types import SimpleNamespace

import pytest

from gateways.core.fairness import Requester
from mcp_endpoint.calls.search_tools import rank
from mcp_endpoint.catalog.search import Document, SearchIndex
from tests.support.servers.upstream import data_result
from upstreams.redaction.results import redact_bodies


def run_counted(work, most):
    """Counted rather than timed, and given up as soon as there are too many."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1
        assert count <= most

    sys.setprofile(note)
    try:
        return work()
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("descents", [5, 25])
def test_stacked_descendant_segments_visit_each_value_once(descents):
    def nested(value):
        return json.loads('{"a":' * 30 + json.dumps({"x": value}) + "}" * 30)

    result = data_result(nested("secret"))
    bodies = [json.dumps(result[name]).encode() for name in ("content", "structuredContent")]
    paths = ["$" + "..*" * descents + "..x"]
    redact_bodies("result", paths, b"[]", b"{}")  # compiles the path

    _, structured, _ = run_counted(lambda: redact_bodies("result", paths, *bodies), most=20_000)

    assert json.loads(structured) == nested("[redacted]")


async def test_a_search_that_reads_many_postings_lets_the_loop_run():
    query = " ".join(f"w{number}" for number in range(50))
    names = [f"up__{number}" for number in range(1100)]
    index = SearchIndex(Document(name, name, query, "") for name in names)
    toolset = SimpleNamespace(by_name=set(names), search_index=lambda: built)
    request = SimpleNamespace(requester=Requester("acme", "ann"))
    built, turns = asyncio.Future(), []
    built.set_result(index)
    asyncio.get_running_loop().call_soon(turns.append, "another call")

    assert (await rank(request, toolset, "w1")).matched == 1100
    assert not turns
    assert await rank(request, toolset, query) == index.search(query)
    assert turns
