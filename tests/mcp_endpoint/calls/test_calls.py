"""Calls that succeed, from each client era to each Upstream era."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import failure, messages, meta, text
from tests.support.protocol import LEGACY, MCP, MODERN, OURS, VERSIONS
from tests.support.servers.upstream import text_result

UPSTREAMS = {
    f"{version}-{reply}": {"version": version, "sse": reply == "sse"}
    for version in VERSIONS
    for reply in ("json", "sse")
}
NEW, OLD = f"{MODERN}-json", f"{LEGACY}-json"
RICH = {
    "content": [
        {"type": "text", "text": "naïve \u2028 😀\r\n", "annotations": {"priority": 0.5}},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    ],
    "structuredContent": {"big": 2**80, "nothing": None, "_meta": {"mine": 1}},
    "isError": False,
    "extension": [1],
}
LINK = {"type": "resource_link", "uri": "file:///report.txt", "name": "report"}
ROUTED = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "dry": {"type": "boolean", "x-mcp-header": "Dry"},
        "page": {"type": "object", "properties": {"n": {"type": "integer", "x-mcp-header": "N"}}},
    },
}


@pytest.fixture(scope="module")
def upstreams(start_module_upstream):
    started = {name: start_module_upstream(**options) for name, options in UPSTREAMS.items()}
    for upstream in started.values():
        upstream.add_tool("rich", RICH | {"_meta": {"own/key": 1, f"{OURS}handle": "forged"}})
        upstream.add_tool("structured", {"structuredContent": {"answer": 42}})
        upstream.add_tool("link", {"content": [LINK]})
        upstream.add_tool("failing", text_result("No such page", isError=True))
        upstream.add_tool("large", text_result("é" * 2**20))
    array = {"content": [], "structuredContent": [1, 2]}
    started[NEW].add_tool("array", array, outputSchema={"type": "array"})
    started[NEW].add_tool("routed", inputSchema=ROUTED)
    return started


@pytest.fixture(scope="module")
def gateway(admin, upstreams):
    gateway = admin.create_gateway(compression="DISABLED")
    for name, upstream in upstreams.items():
        gateway.add(upstream, name)
    return gateway


@pytest.mark.parametrize("target", UPSTREAMS)
@pytest.mark.parametrize("version", VERSIONS)
def test_each_client_version_reaches_each_upstream_version(gateway, upstreams, version, target):
    agent, arguments = gateway.agent(version), {"text": "héllo", "n": [2**80, None, 0.1]}

    result = agent.call(f"{target}__echo", arguments)

    assert json.loads(text(result)) == arguments
    assert result.get("resultType") == ("complete" if version == MODERN else None)
    received, upstream_version = upstreams[target].received()[-1], UPSTREAMS[target]["version"]
    assert received.params["name"] == "echo"
    assert any(key.startswith(MCP) for key in received.meta) == (upstream_version == MODERN)
    if upstream_version != "2025-03-26":
        assert received.headers["Mcp-Protocol-Version"] == upstream_version


@pytest.mark.parametrize("target", [NEW, OLD, f"{MODERN}-sse"])
@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_a_result_is_the_upstreams_own_apart_from_our_metadata(gateway, version, target):
    agent = gateway.agent(version)
    listed = meta(agent.tools()[f"{target}__rich"], "tool")

    result = agent.call(f"{target}__rich")

    invocation = meta(result, "invocation")
    assert re.fullmatch("[0-9a-f]{32}", invocation.pop("traceId"))
    assert invocation.pop("upstreamDurationMs") >= 0
    assert invocation == {
        "schemaVersion": 1,
        "tool": {"upstreamId": listed["upstreamId"], "originalName": "rich"},
        "catalogRevision": listed["catalogRevision"],
        "upstream": {"serverName": "scripted", "serverVersion": "1.2.3"},
    }
    others = {key for key in result.pop("_meta") if not key.startswith(MCP)}
    assert others == {"own/key", f"{OURS}invocation"}
    result.pop("resultType", None)
    assert result == RICH


def test_numbers_keep_every_digit_in_both_directions(gateway, start_upstream):
    exact = b"[0.10000000000000000000001,1e400,123456789012345678901234567890]"
    upstream = start_upstream()
    result = b'{"content":[],"structuredContent":{"n":%s}}' % exact
    upstream.add_tool("exact", lambda request: request.reply_raw(result))
    gateway.add(upstream, "numbers")
    agent = gateway.agent()
    message = agent.message("tools/call", {"name": "numbers__exact", "arguments": {"n": "RAW"}})

    response = agent.post(
        json.dumps(message).encode().replace(b'"RAW"', exact), agent.headers(message)
    )

    assert exact in upstream.received()[-1].body and exact in response.content


@pytest.mark.parametrize("target", [NEW, f"{LEGACY}-sse"])
def test_a_large_result_arrives_whole(gateway, target):
    assert text(gateway.agent().call(f"{target}__large")) == "é" * 2**20


@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_a_result_with_only_structured_content_is_a_success(gateway, version):
    result = gateway.agent(version).call(f"{OLD}__structured")

    assert result["structuredContent"] == {"answer": 42} and not result.get("isError")
    assert isinstance(result["content"], list)


def test_the_oldest_clients_get_as_text_what_they_cannot_read(gateway):
    agent = gateway.agent("2025-03-26")

    assert json.loads(text(agent.call(f"{NEW}__structured"))) == {"answer": 42}
    assert LINK["uri"] in text(agent.call(f"{NEW}__link"))
    assert gateway.agent(LEGACY).call(f"{NEW}__link")["content"] == [LINK]


def test_legacy_clients_never_meet_structured_content_that_is_not_an_object(gateway):
    name, old = f"{NEW}__array", gateway.agent(LEGACY)

    schema, result = old.tools()[name].get("outputSchema"), old.call(name)

    assert (schema is None) == ("structuredContent" not in result)
    assert schema is None or schema["type"] == "object"
    assert isinstance(result.get("structuredContent", {}), dict)
    assert "[1,2]" in json.dumps(result).replace(" ", "")
    assert gateway.agent().call(name)["structuredContent"] == [1, 2]


def test_a_tools_own_error_keeps_its_content(gateway):
    result = gateway.agent().call(f"{OLD}__failing")

    assert failure(result) == ("upstream_error", "dispatched")
    assert result["content"] == [{"type": "text", "text": "No such page"}]


def test_marked_arguments_are_repeated_as_headers(gateway, upstreams):
    def headers_for(**arguments):
        text(gateway.agent(LEGACY).call(f"{NEW}__routed", arguments))
        headers = upstreams[NEW].received()[-1].headers
        return [headers[f"Mcp-Param-{name}"] for name in ("Region", "Dry", "N")]

    assert headers_for(region="eu", dry=False, page={"n": 2}) == ["eu", "false", "2"]
    assert headers_for(region=None, page=7) == [None, None, None]
    assert headers_for(region="a\r\nb") == ["=?base64?YQ0KYg==?=", None, None]


@pytest.mark.parametrize("target", [NEW, f"{LEGACY}-sse"])
def test_callers_that_use_one_id_each_get_their_own_answer(gateway, upstreams, target):
    def call(number):
        return gateway.agent().call(f"{target}__echo", number=number)

    upstreams[target].requests.clear()
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(call, range(64)))

    assert [result["structuredContent"]["number"] for result in results] == list(range(64))
    assert len({meta(result, "invocation")["traceId"] for result in results}) == 64
    assert len({request.id for request in upstreams[target].received()}) == 64


@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"name": "nowhere__echo"}, "unknown_tool"),
        ({"name": f"{NEW}__missing"}, "unknown_tool"),
        ({"name": "echo"}, "unknown_tool"),
        ({}, "invalid_request"),
        ({"name": 7}, "invalid_request"),
        ({"name": f"{NEW}__echo", "arguments": [1]}, "invalid_request"),
        ({"name": f"{NEW}__echo", "arguments": "{}"}, "invalid_request"),
    ],
    ids=str,
)
def test_a_call_that_cannot_be_routed_is_a_json_rpc_error(gateway, params, reason):
    error = gateway.agent(LEGACY).error("tools/call", params)

    assert (error["code"], error["data"]["reason"]) == (-32602, reason)
    assert error["data"]["schemaVersion"] == 1
    assert re.fullmatch("[0-9a-f]{32}", error["data"]["traceId"])


def test_a_client_that_accepts_only_json_gets_json(gateway):
    agent = gateway.agent()
    message = agent.message("tools/call", {"name": f"{MODERN}-sse__echo"})

    response = agent.post(message, {"Accept": "application/json"})

    assert response.headers["content-type"].startswith("application/json")
    assert text(next(messages(response))["result"]) == "{}"
