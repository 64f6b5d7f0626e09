import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from tests.support.clients.agent import failure, messages, meta, official_client, text
from tests.support.clients.http import blamed
from tests.support.processes import eventually
from tests.support.protocol import MCP, MODERN
from tests.support.servers.sdk_upstream import serve_sdk
from tests.support.servers.upstream import data_result, text_result
from upstreams.redaction.results import redact

HIDDEN = "[redacted]"


def users(count, pin=lambda number: f"pin-{number}"):
    return {"users": [{"id": number, "pin": pin(number)} for number in range(count)]}


def test_selected_values_are_blanked_in_structure_and_text_and_in_the_cache(gateway, upstream):
    upstream.add_tool("users", data_result(users(2) | {"pin": "kept"}))
    policy = {"redact": ["$.users[*].pin"], "cache": {"ttlSeconds": 60}}
    gateway.add(upstream, toolPolicies={"users": policy})
    expected = users(2, lambda _: HIDDEN) | {"pin": "kept"}

    fresh, cached = (gateway.agent().call("up__users") for _ in range(2))

    assert meta(cached, "invocation")["cache"]["status"] == "hit"
    for result in (fresh, cached):
        assert result["structuredContent"] == json.loads(text(result)) == expected


def test_a_handle_holds_only_the_redacted_result(gateway, upstream):
    upstream.add_tool("users", data_result(users(5000)))
    gateway.add(upstream, toolPolicies={"users": {"redact": ["$..pin"]}})
    agent = gateway.agent()

    stub = agent.call("up__users")
    counted = agent.call("count_results", handle=meta(stub, "handle")["handle"], groupBy="pin")

    assert "pin-" not in json.dumps(stub)
    assert counted["structuredContent"]["groups"] == [{"value": HIDDEN, "count": 5000}]


@pytest.mark.parametrize(
    "result",
    [
        text_result("The pin is pin-1"),
        text_result("No user has pin-1", isError=True),
        text_result("Found pin-1", structuredContent={"pin": "pin-1"}),
        text_result("pin-1 " * 20_000),
        {"content": [{"type": "image", "data": "pin-1", "mimeType": "image/png"}]},
    ],
)
def test_a_result_that_is_not_all_json_is_withheld(gateway, upstream, result):
    upstream.add_tool("users", result)
    gateway.add(upstream, toolPolicies={"users": {"redact": ["$..pin"]}})

    answer = gateway.agent().call("up__users")

    assert failure(answer) == ("unsupported_upstream_result", "dispatched")
    assert "pin-1" not in json.dumps(answer)


@pytest.mark.parametrize("code", [-32603, 0])
def test_neither_metadata_nor_an_errors_text_gets_round_the_rules(gateway, upstream, code):
    aside = {"_meta": {"pin": "pin-1"}, "toolResult": {"pin": "pin-1"}}
    resource = {"uri": "file:///a", "text": "{}", **aside}
    parts = [{"type": "text", "text": "{}"}, {"type": "resource", "resource": resource}]
    upstream.add_tool("noted", {"content": [part | aside for part in parts], **aside})
    upstream.add_tool("failing", lambda request: request.error(code, "No user has pin-1"))
    gateway.add(
        upstream, toolPolicies={name: {"redact": ["$..pin"]} for name in ("noted", "failing")}
    )

    noted, failing = (gateway.agent().call(f"up__{name}") for name in ("noted", "failing"))

    assert (text(noted), meta(failing, "failure")["upstreamCode"]) == ("{}", code)
    assert noted["content"][1]["resource"] == {"uri": "file:///a", "text": "{}"}
    assert "pin-1" not in json.dumps([noted, failing])


def test_the_call_log_never_quotes_an_upstreams_error(gateway, upstream):
    upstream.add_tool("failing", lambda request: request.error(0, "No user has pin-1"))
    gateway.add(upstream)

    gateway.agent().call("up__failing")

    [logged] = eventually(lambda: gateway.admin.items(f"{gateway.path}/calls"))
    assert logged["error"] == "The Upstream answered with error 0."


def test_json_inside_a_string_is_redacted_and_otherwise_keeps_its_spelling(gateway, upstream):
    def wrapped(document):
        inner = json.dumps(document, separators=(",", ":"))
        return {"content": inner, "other": '{ "a": 1.0 }', "prose": "[1] is no JSON"}

    file, response = users(1), {"body": json.dumps(wrapped(users(1)))}
    upstream.add_tool("read", text_result(json.dumps(file), structuredContent=wrapped(file)))
    upstream.add_tool("fetch", data_result(response))
    paths = {"read": "$.users[*].pin", "fetch": "$..pin"}
    gateway.add(upstream, toolPolicies={name: {"redact": [path]} for name, path in paths.items()})

    read, fetched = (gateway.agent().call(f"up__{name}") for name in paths)

    expected = wrapped(users(1, lambda _: HIDDEN))
    assert read["structuredContent"] == expected
    assert json.loads(fetched["structuredContent"]["body"]) == expected
    assert "pin-0" not in json.dumps([read, fetched])


@pytest.mark.parametrize("era", [MODERN, "2025-11-25"])
def test_neither_progress_nor_the_log_gets_round_the_rules(gateway, talkative, era):
    def chatty(request):
        request.progress(1, total=2, message="Reading pin-1")
        upstream.log(request, "error", "Read pin-1")
        return data_result({})

    def notices():
        asked = {"progressToken": "mine", f"{MCP}logLevel": "info"}
        call = agent.message("tools/call", {"name": "up__chatty", "_meta": asked})
        return [notice["params"] for notice in messages(agent.post(call)) if "method" in notice]

    upstream = talkative(era)
    upstream.add_tool("chatty", chatty)
    added, agent = gateway.add(upstream), gateway.agent()
    assert json.dumps(notices()).count("pin-1") == 2

    added.change(toolPolicies={"chatty": {"redact": ["$..pin"]}})

    assert notices() == [{"progress": 1, "total": 2, "progressToken": "mine"}]


@pytest.mark.parametrize(
    "change",
    [
        {"toolPolicies": {"echo": {"redact": ["$.a", "$.pin"]}}},
        {"toolPolicies": {"echo": {"redact": ["$.pin"]}}, "enabled": False},
        {"toolPolicies": {"echo": {"enabled": False}}},
    ],
    ids=str,
)
def test_a_new_rule_or_the_switch_ends_the_handles_from_before(gateway, upstream, change):
    added = gateway.add(upstream, toolPolicies={"echo": {"redact": ["$.a", "$.b"]}})
    agent = gateway.agent()
    stub = agent.call("run_tool_as_handle", name="up__echo", toolArgs={"pin": "pin-1"})
    handle = meta(stub, "handle")["handle"]

    added.change(toolPolicies={"echo": {"redact": ["$.a"]}})
    assert "pin-1" in text(agent.call("page_results", handle=handle))

    added.change(**change)
    assert failure(agent.call("page_results", handle=handle))[0] == "unknown_handle"


class User(BaseModel):
    name: str
    pin: int


@pytest.mark.parametrize("path", ["$.pin", "$[*].pin", "$.result[*].pin"])
async def test_no_copy_in_an_sdk_servers_result_escapes(gateway, path):
    server = MCPServer("people", log_level=None)

    @server.tool()
    def listed() -> list[User]:
        return [User(name="a", pin=777_001), User(name="b", pin=777_002)]

    @server.tool()
    def as_string() -> str:
        return json.dumps([{"name": "a", "pin": 777_001}])

    with serve_sdk(server) as running:
        policies = {"listed": {"redact": [path]}, "as_string": {"redact": ["$[*].pin"]}}
        gateway.add(running, toolPolicies=policies)
        async with official_client(gateway.endpoint(), gateway.token) as client:
            results = [await client.call_tool(f"up__{name}", {}) for name in policies]

    assert results[0].structured_content == {"result": [{"name": n, "pin": HIDDEN} for n in "ab"]}
    assert json.loads(results[1].structured_content["result"]) == [{"name": "a", "pin": HIDDEN}]
    assert all("77700" not in part.text for result in results for part in result.content)


@pytest.mark.parametrize("path", ["$", "pin", "$.users[0]", "$.users[?(@.id)]", "$.a |", "$.a[1:]"])
def test_a_path_outside_names_and_wildcards_is_refused(gateway, upstream, path):
    body = {"name": "up", "kind": "MCP", "mcp": {"endpoint": upstream.url}}
    body["toolPolicies"] = {"echo": {"redact": [path]}}

    response = gateway.admin.post(f"{gateway.path}/upstreams", body)

    assert blamed(response) == {"/toolPolicies/echo/redact/0"}


def without_pins(value):
    if isinstance(value, dict):
        return {k: HIDDEN if k == "pin" else without_pins(v) for k, v in value.items()}
    return [without_pins(item) for item in value] if isinstance(value, list) else value


names = st.sampled_from(["pin", "a", "b"])
values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(names, values))
def test_redaction_changes_the_selected_values_and_nothing_else(document):
    content = json.dumps(data_result(document)["content"]).encode()

    content, structured = redact(["$..pin"], content, json.dumps(document).encode())

    assert json.loads(structured) == without_pins(document)
    assert json.loads(json.loads(content)[0]["text"]) == without_pins(document)


def test_a_tool_that_is_switched_off_exists_for_nobody(gateway, upstream):
    upstream.add_tool("wipe")
    added = gateway.add(upstream, toolPolicies={"wipe": {"enabled": False}})
    agent = gateway.agent()

    assert "up__wipe" not in agent.tools()
    assert agent.error("tools/call", {"name": "up__wipe"})["data"]["reason"] == "unknown_tool"
    assert (
        failure(agent.call("run_tool_as_handle", name="up__wipe", toolArgs={}))[0] == "unknown_tool"
    )

    gateway.change(toolExposureMode="SEARCH")
    target = {"upstreamId": added.id, "originalName": "wipe"}
    assert agent.call("search_tools", query="wipe")["structuredContent"]["matched"] == 0
    assert failure(agent.call("run_tool", tool=target, toolArgs={}))[0] == "unknown_tool"
    assert upstream.received() == []
