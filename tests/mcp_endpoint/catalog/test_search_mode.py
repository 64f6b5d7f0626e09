import json
import statistics

import msgspec
import pytest

from mcp_endpoint.catalog.search import Document, SearchIndex
from tests.support import data
from tests.support.clients.agent import failure, meta, text
from tests.support.servers.upstream import data_result
from upstreams.protocol.tool_definitions import Definition

ISSUES = data.issues(50_000)


@pytest.fixture(scope="module")
def source(start_module_upstream):
    upstream = start_module_upstream()
    schema = {"type": "object", "required": ["issues"]}
    upstream.add_tool("list.issues", data_result({"issues": ISSUES}), outputSchema=schema)
    upstream.add_tool("close", title="Resolve", description="Close an issue")
    for number in range(8):
        upstream.add_tool(f"wordy{number}", description="verbose " * 1300)
    return upstream


@pytest.fixture(scope="module")
def gateway(admin, source):
    gateway = admin.create_gateway(toolExposureMode="SEARCH")
    gateway.add(source, "tracker")
    return gateway


@pytest.fixture(scope="module")
def agent(gateway):
    return gateway.agent()


def search(agent, query, **arguments):
    result = agent.call("search_tools", query=query, **arguments)
    assert json.loads(text(result)) == result["structuredContent"]
    return result["structuredContent"]


def target(agent, query):
    entry = meta(search(agent, query)["tools"][0], "tool")
    return {key: entry[key] for key in ("upstreamId", "originalName")}


def test_only_built_in_tools_are_listed_and_run_tool_is_not_read_only(agent):
    tools = agent.tools()

    assert list(tools)[:3] == ["search_tools", "run_tool", "run_tool_as_handle"]
    assert len(tools) == 9
    assert tools["search_tools"]["annotations"]["readOnlyHint"] is True
    for name in ("run_tool", "run_tool_as_handle"):
        hints = tools[name]["annotations"]
        assert (hints["readOnlyHint"], hints["destructiveHint"]) == (False, True)
        assert "outputSchema" not in tools[name]
    direct = agent.error("tools/call", {"name": "tracker__echo"})
    assert direct["data"]["reason"] == "unknown_tool"


def test_the_default_instructions_explain_search_and_handles_where_they_are_on(admin, agent):
    plain = admin.create_gateway(compression="DISABLED").agent()

    ours, without = (each.result("server/discover")["instructions"] for each in (agent, plain))

    assert all(word in ours for word in ("tracker", "search_tools", "count_results"))
    assert "search_tools" not in without and "handle" not in without


def test_a_search_gives_the_definitions_that_full_mode_lists(gateway, source):
    agent = gateway.agent()
    found = search(agent, "  issues ", limit=1)
    try:
        listed = gateway.change(toolExposureMode="FULL").agent().tools()
        refused = agent.error("tools/call", {"name": "search_tools"})
    finally:
        gateway.change(toolExposureMode="SEARCH")

    assert found == {
        "query": "issues",
        "returned": 1,
        "matched": 2,
        "truncated": True,
        "tools": [listed["tracker__list_issues"]],
    }
    assert refused["data"]["reason"] == "unknown_tool"


def test_titles_and_original_names_are_searched(agent):
    assert target(agent, "resolving")["originalName"] == "close"
    assert target(agent, "list.issues")["originalName"] == "list.issues"


def test_a_search_answer_is_capped_in_size_and_never_held(agent):
    found = search(agent, "verbose", limit=100)

    assert (found["returned"], found["matched"], found["truncated"]) == (3, 8, True)
    assert search(agent, "*")["matched"] == 11


def test_a_search_sees_a_new_catalog_at_once(admin, upstream):
    gateway = admin.create_gateway(toolExposureMode="SEARCH")
    added = gateway.add(upstream)
    assert search(gateway.agent(), "forecast")["tools"] == []

    upstream.add_tool("forecast")
    added.refresh()
    assert search(gateway.agent(), "forecast")["matched"] == 1

    chosen = target(gateway.agent(), "forecast")
    added.change(enabled=False)
    assert search(gateway.agent(), "*")["matched"] == 0
    result = gateway.agent().call("run_tool", tool=chosen, toolArgs={})
    assert failure(result) == ("unknown_tool", "not_dispatched")


def test_run_tool_gives_the_targets_result(agent):
    echo = target(agent, "echo")

    result = agent.call("run_tool", tool=echo, toolArgs={"n": 2**70})

    assert result["structuredContent"] == {"n": 2**70}
    assert meta(result, "invocation")["tool"] == echo


@pytest.mark.parametrize("runner", ["run_tool", "run_tool_as_handle"])
def test_a_large_result_is_a_plain_stub_whatever_its_output_schema(agent, runner):
    stub = agent.call(runner, tool=target(agent, "list"), toolArgs={})["structuredContent"]

    counted = agent.call("count_results", handle=stub["handle"])

    assert counted["structuredContent"]["count"] == len(ISSUES)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"query": " "}, {"query": "x" * 201}, {"query": 1}]
    + [{"query": "x", **more} for more in ({"limit": 0}, {"limit": 101}, {"offset": 1})],
)
def test_a_bad_search_is_refused(agent, arguments):
    assert failure(agent.call("search_tools", arguments)) == ("invalid_arguments", "not_dispatched")


@pytest.mark.parametrize("runner", ["run_tool", "run_tool_as_handle"])
def test_a_bad_target_or_bad_arguments_run_nothing(agent, source, runner):
    echo = target(agent, "echo")
    calls = len(source.received())

    for arguments in [
        {"tool": echo},
        {"tool": echo, "toolArgs": "{}"},
        {"tool": echo, "toolArgs": None},
        {"tool": "tracker__echo", "toolArgs": {}},
        {"name": "tracker__echo", "toolArgs": {}},
        {"tool": echo | {"catalogRevision": "1"}, "toolArgs": {}},
    ]:
        assert failure(agent.call(runner, arguments)) == ("invalid_arguments", "not_dispatched")
    unknown = agent.call(runner, tool=echo | {"originalName": "nothing"}, toolArgs={})

    assert failure(unknown) == ("unknown_tool", "not_dispatched")
    assert "tool" not in meta(unknown, "invocation")
    assert len(source.received()) == calls


@pytest.mark.skipif(not data.TOOL_SEARCH.exists(), reason=f"needs {data.TOOL_SEARCH}")
def test_real_tools_are_found_by_real_queries():
    labels, documents = {}, []
    for server, tools in data.public_tools().items():
        for tool in tools:
            name = f"{data.namespace_for(server)}__{tool['name']}"
            labels[name] = f"{server}/{tool['name']}"
            documents.append(
                Document.of(name, msgspec.json.decode(json.dumps(tool), type=Definition))
            )
    index = SearchIndex(documents)

    ranks = []
    for query in data.public_queries():
        found = [labels[name] for name in index.search(query["query"]).names]
        ranks.append(data.rank_of_first(query["relevant"], found))

    assert statistics.mean(rank <= 5 for rank in ranks) >= 0.81
    assert statistics.mean(1 / rank for rank in ranks) >= 0.65
