"""Outside clients accept stubs, and can work with handles."""

import json
from collections import Counter

import pytest

from tests.support import data
from tests.support.clients.agent import meta, official_client
from tests.support.outside import NODE_SOURCES, node_modules, python_environment, run
from tests.support.processes import clean_env
from tests.support.servers.sdk_upstream import serve_sdk

ISSUES = data.issues(60_000)


@pytest.fixture(scope="module")
def tracker():
    with serve_sdk(data.typed_issue_server(ISSUES)) as running:
        yield running


@pytest.fixture(scope="module", params=[False, True], ids=["as-listed", "widened"])
def gateway(request, admin, tracker):
    gateway = admin.create_gateway(widenOutputSchemas=request.param)
    gateway.add(tracker)
    return gateway


def check_stub(gateway, result):
    (part,) = result["content"]
    stub = json.loads(part["text"])
    assert stub["items"] == meta(result, "handle")["items"] == len(ISSUES)
    whole = {"result": ISSUES}
    assert result["structuredContent"] == (stub if gateway["widenOutputSchemas"] else whole)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_accepts_a_held_result_of_a_typed_tool(gateway, mode):
    async with official_client(gateway.endpoint(), gateway.token, mode) as client:
        result = await client.call_tool("up__list_issues")

    check_stub(gateway, result.model_dump(by_alias=True, exclude_none=True))


@pytest.mark.parametrize("major", [1, 2])
def test_the_typescript_clients_accept_it_too(gateway, major):
    arguments = [node_modules().parent, major, gateway.endpoint(), gateway.token, "up__list_issues"]

    check_stub(gateway, json.loads(run("node", NODE_SOURCES / "call-tool.mjs", *arguments)))


async def test_a_schema_is_widened_only_on_request(gateway, tracker):
    async with official_client(tracker.url, None) as client:
        original = (await client.list_tools()).tools[0].output_schema

    listed = gateway.agent().tools()["up__list_issues"]["outputSchema"]

    assert (listed == original) != gateway["widenOutputSchemas"]


def test_json_that_the_sdk_wraps_as_a_string_is_held_as_json(gateway):
    held = meta(gateway.agent().call("up__export_issues"), "handle")

    assert (held["itemsPath"], held["items"]) == ("$", len(ISSUES))


IRIS_SCRIPT = """
import json, sys, redis_iris
gateway = redis_iris.ContextGateway.from_env()
name = (gateway.search("list issues") if sys.argv[1] == "SEARCH" else gateway.tools()[1:])[0].name
held = gateway.call_as_handle(name, {})
page, count = gateway.page(held).data, gateway.count(held, groupBy="state").data
print(json.dumps([name, held.items, page["items"], count["groups"]]))
"""


@pytest.mark.parametrize("mode", ["SEARCH", "FULL"])
def test_redis_iris_searches_holds_pages_and_counts(admin, tracker, mode):
    gateway = admin.create_gateway(toolExposureMode=mode)
    gateway.add(tracker)
    python = python_environment("iris", "redis-iris==0.1.0a6") / "python"
    env = clean_env(
        IRIS_CONTEXT_GATEWAY_URL=gateway.endpoint(), IRIS_CONTEXT_GATEWAY_API_KEY=gateway.token
    )

    name, total, items, groups = json.loads(run(python, "-c", IRIS_SCRIPT, mode, env=env))

    assert (name, total, items) == ("up__list_issues", len(ISSUES), ISSUES[:10])
    assert {g["value"]: g["count"] for g in groups} == Counter(row["state"] for row in ISSUES)
