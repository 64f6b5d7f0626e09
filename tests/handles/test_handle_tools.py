"""Capture and the handle tools, through a running server."""

import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import data
from tests.support.clients.admin import grant
from tests.support.clients.agent import failure, meta, text
from tests.support.clients.http import expect
from tests.support.processes import eventually
from tests.support.servers.upstream import data_result, text_result

ISSUES = data.issues(100_000)
HANDLE_TOOLS = [
    "run_tool_as_handle",
    "page_results",
    "query_results",
    "count_results",
    "aggregate_results",
    "describe_result",
    "release_results",
]
IMAGE = {"type": "image", "data": "AAAA" * 20_000, "mimeType": "image/png"}
seeded = settings(derandomize=True, max_examples=20, deadline=None, database=None)


@pytest.fixture(scope="module")
def source(start_module_upstream):
    upstream = start_module_upstream()
    upstream.add_tool("give", lambda request: request.arguments)
    for name in ("issues", "brief", "never"):
        upstream.add_tool(name, data_result({"issues": ISSUES}))
    upstream.add_tool("huge", lambda request: text_result("x" * (8 * 2**20 + 1)))
    return upstream


def set_up(admin, source):
    gateway = admin.create_gateway()
    policies = {
        "brief": {"compression": {"ttlSeconds": 1}},
        "never": {"compression": {"capture": "NEVER"}},
    }
    gateway.add(source, toolPolicies=policies)
    return gateway


@pytest.fixture(scope="module")
def gateway(admin, source):
    return set_up(admin, source)


@pytest.fixture(scope="module")
def agent(gateway):
    return gateway.agent()


@pytest.fixture(scope="module", params=["embedded", "redis"])
def agents(request, source):
    """One caller's clients: for making handles and, on another replica, for reading them."""
    if request.param == "embedded":
        return [request.getfixturevalue("agent")] * 2
    first, second = request.getfixturevalue("replicas")
    gateway = set_up(first.admin, source)
    return gateway.agent(), gateway.agent(server=second)


def answer(agent, tool, handle, **arguments):
    result = agent.call(tool, handle=handle, **arguments)
    assert json.loads(text(result)) == result["structuredContent"]
    return result["structuredContent"]


def as_handle(agent, tool, arguments=None):
    return agent.call("run_tool_as_handle", name=f"up__{tool}", toolArgs=arguments or {})


def hold(agent, value):
    given = text_result(value if isinstance(value, str) else json.dumps(value))
    return as_handle(agent, "give", given)["structuredContent"]["handle"]


def pages(agent, tool, handle, **arguments):
    page = {"nextOffset": 0}
    while "nextOffset" in page:
        page = answer(agent, tool, handle, offset=page["nextOffset"], **arguments)
        yield page


def test_the_handle_tools_are_listed_last_and_only_with_compression(admin, source, agent):
    tools = agent.tools()
    plain = admin.create_gateway(compression="DISABLED")
    plain.add(source)

    assert list(tools)[-7:] == HANDLE_TOOLS
    reading = [name for name in HANDLE_TOOLS if tools[name]["annotations"]["readOnlyHint"]]
    assert reading == HANDLE_TOOLS[1:-1]
    assert not set(HANDLE_TOOLS) & set(plain.agent().tools())
    assert plain.agent().call("up__issues")["structuredContent"] == {"issues": ISSUES}
    refused = plain.agent().error("tools/call", {"name": "page_results"})
    assert refused["data"]["reason"] == "unknown_tool"


def test_a_large_result_becomes_a_stub_that_describes_it(agents):
    maker, reader = agents

    result = maker.call("up__issues")

    stub = dict(result["structuredContent"])
    assert json.loads(text(result)) == stub
    assert re.fullmatch("h_[0-9a-f]{32}", handle := stub["handle"])
    assert stub.pop("preview") == ISSUES[:3]
    following = stub.pop("next")
    assert following == {"tool": "page_results", "arguments": {"handle": handle, "offset": 3}}
    assert stub == meta(result, "handle") == answer(reader, "describe_result", handle)
    assert stub["source"] == meta(result, "invocation")["tool"]
    assert (stub["variant"], stub["items"]) == ("collection", len(ISSUES))
    assert (stub["itemsPath"], stub["fields"]) == ("$.issues", list(ISSUES[0]))
    assert stub["bytes"] == len(json.dumps({"issues": ISSUES}, separators=(",", ":")))
    lifetime = datetime.fromisoformat(stub["expiresAt"]) - datetime.now(UTC)
    assert 800 < lifetime.total_seconds() <= 900
    assert answer(reader, following["tool"], **following["arguments"])["items"] == ISSUES[3:13]


def test_the_stub_alone_leads_to_a_right_count(agents):
    maker, reader = agents
    stub = maker.call("up__issues")["structuredContent"]
    tool, template = re.search(r'(\w+) \{handle, jsonpath: "(.+?)"', stub["usage"]).groups()
    path = template.replace("FIELD", "state").replace("VALUE", "open")

    counts = answer(reader, tool, stub["handle"], jsonpath=path, groupBy="user.login")

    expected = Counter(row["user"]["login"] for row in ISSUES if row["state"] == "open")
    ranked = sorted(expected.items(), key=lambda group: (-group[1], group[0]))
    assert counts == {
        "handle": stub["handle"],
        "count": expected.total(),
        "groups": [{"value": login, "count": count} for login, count in ranked],
        "distinct": len(expected),
        "missing": 0,
        "completeness": "unknown",
        "over": "captured",
    }
    assert answer(reader, "count_results", stub["handle"])["count"] == len(ISSUES)
    total = answer(reader, "aggregate_results", stub["handle"], jsonpath="$.issues[*].comments")
    assert total["sum"] == sum(row["comments"] for row in ISSUES)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@seeded
@given(st.lists(json_values, max_size=12), st.integers(1, 7), st.booleans())
def test_item_pages_join_up_to_the_original(agents, items, limit, wrapped):
    maker, reader = agents
    handle = hold(maker, {"名前": "[1]", "rows": items, "z": 0} if wrapped else items)
    path = "$.rows[*]" if wrapped else "$[*]"

    paged = [
        i for page in pages(reader, "page_results", handle, limit=limit) for i in page["items"]
    ]
    queried = pages(reader, "query_results", handle, jsonpath=path, limit=limit)

    assert json.dumps(paged) == json.dumps(items)
    assert json.dumps([match for page in queried for match in page["matches"]]) == json.dumps(items)


@seeded
@given(st.text(max_size=10), st.text('a\n"\\éж語😀\u0301', max_size=10), st.integers(1, 12))
def test_text_pages_join_up_in_any_script(agents, anything, mixed, limit):
    maker, reader = agents
    original = f"t{anything}{mixed}"

    read = list(pages(reader, "page_results", hold(maker, original), limit=limit))

    assert "".join(page["text"] for page in read) == original
    assert all(page["returned"] == len(page["text"].encode()) for page in read)
    assert all(page["returned"] <= limit or len(page["text"]) == 1 for page in read)


def test_a_text_offset_inside_a_character_moves_to_its_start(agent):
    page = answer(agent, "page_results", hold(agent, "a😀b"), offset=4)

    assert (page["offset"], page["text"]) == (1, "😀b")


def test_an_object_pages_as_its_json_text(agent):
    value = {f"key{n}": "語" * 9 for n in range(400)}

    read = pages(agent, "page_results", hold(agent, value))

    assert json.loads("".join(page["text"] for page in read)) == value


@pytest.mark.parametrize(
    ("tool", "arguments"), [("page_results", {}), ("query_results", {"jsonpath": "$[*]"})]
)
def test_pages_stop_at_32_kibibytes_but_hold_an_item(agent, tool, arguments):
    handle = hold(agent, ["x" * 40_000, *["y" * 10_000] * 5])

    assert [page["returned"] for page in pages(agent, tool, handle, **arguments)] == [1, 3, 2]
    for offset in (6, 10**18):
        past = answer(agent, tool, handle, offset=offset, **arguments)
        assert (past["returned"], past["total"], "nextOffset" in past) == (0, 6, False)


def test_figures_of_a_partial_result_carry_its_warning(agent):
    counted = answer(agent, "count_results", hold(agent, {"rows": [1, 2], "has_more": True}))

    assert (counted["completeness"], counted["over"]) == ("partial", "captured")
    assert "2 items" in counted["warning"]


@pytest.mark.parametrize(
    ("asked", "completeness"),
    [
        ({"offset": 0, "cursor": ""}, "complete"),
        ({"offset": 800}, "partial"),
        ({"query": {"pageToken": "t"}}, "partial"),
        ({"after": "2026-01-01"}, "unknown"),
    ],
)
def test_a_last_page_is_not_complete_if_the_call_skipped_the_first(agent, asked, completeness):
    arguments = data_result({"rows": [1, 2], "has_more": False}) | asked

    held = agent.call("run_tool_as_handle", name="up__give", toolArgs=arguments)

    assert held["structuredContent"]["completeness"] == completeness


@pytest.mark.parametrize(("size", "held"), [(32768, False), (32769, True)])
def test_the_threshold_is_the_size_of_the_payload(agent, size, held):
    payload = {"k": "é" * 1000 + "x" * (size - 2008)}

    result = agent.call("up__give", data_result(payload))

    assert (result["structuredContent"] != payload) == held


def test_notes_and_metadata_beside_the_payload_are_kept(agent):
    note = {"type": "text", "text": "Archived issues are left out."}
    given = {"content": [note], "structuredContent": {"issues": ISSUES}, "_meta": {"theirs": 1}}

    result = agent.call("up__give", given)

    assert json.loads(result["content"][0]["text"])["items"] == len(ISSUES)
    assert (result["content"][1:], result["_meta"]["theirs"]) == ([note], 1)


@pytest.mark.parametrize(
    ("tool", "arguments", "outcome", "completion"),
    [
        ("give", {"content": [IMAGE]}, "unsupported_content", "dispatched"),
        ("huge", {}, "too_large", "dispatched"),
        ("never", {}, "opted_out", "not_dispatched"),
    ],
)
def test_what_cannot_be_held_comes_whole_or_fails_if_a_handle_was_asked_for(
    agent, source, tool, arguments, outcome, completion
):
    whole = agent.call(f"up__{tool}", arguments)
    calls = len(source.received())

    refused = as_handle(agent, tool, arguments)

    assert len(json.dumps(whole["content"])) > 80_000
    assert failure(refused) == ("handle_not_created", completion)
    assert meta(refused, "failure")["handleOutcome"] == outcome
    assert len(source.received()) - calls == (completion == "dispatched")


def test_a_tools_own_error_is_passed_on(agent):
    error = text_result("no " * 20_000, isError=True)

    for result in (agent.call("up__give", error), as_handle(agent, "give", error)):
        assert failure(result) == ("upstream_error", "dispatched")
        assert result["content"] == error["content"]


def test_holding_an_unknown_or_built_in_tool_fails(agent):
    for name in ("up__nothing", "page_results", "run_tool_as_handle"):
        result = agent.call("run_tool_as_handle", name=name, toolArgs={})
        assert failure(result) == ("unknown_tool", "not_dispatched")


@pytest.mark.parametrize(
    ("value", "tool", "arguments"),
    [
        ([1], "page_results", {"handle": "h_123"}),
        ([1], "page_results", {"handle": "h_" + "0" * 32 + "\n"}),
        ([1], "page_results", {"limit": 101}),
        ([1], "page_results", {"limit": 0}),
        ([1], "page_results", {"limit": True}),
        ([1], "page_results", {"offset": -1}),
        ([1], "page_results", {"offset": 1.5}),
        ([1], "describe_result", {"extra": 1}),
        ([1], "query_results", {}),
        ([1], "query_results", {"jsonpath": "$..a"}),
        ([1], "query_results", {"jsonpath": "$['" + "語" * 400 + "']"}),
        ([1], "query_results", {"jsonpath": "$[?" + "(" * 500 + "@" + ")" * 499 + "]"}),
        ([1], "count_results", {"groupBy": "x" * 257}),
        ({"a": 1}, "count_results", {}),
        ("text", "page_results", {"limit": 16385}),
        ("text", "count_results", {}),
        ("text", "aggregate_results", {"jsonpath": "$"}),
    ],
)
def test_bad_arguments_are_refused(agent, value, tool, arguments):
    result = agent.call(tool, {"handle": hold(agent, value)} | arguments)

    assert failure(result) == ("invalid_arguments", "not_dispatched")


def test_a_whole_number_may_be_written_as_a_float(agent):
    assert answer(agent, "page_results", hold(agent, [1, 2, 3]), limit=2.0)["items"] == [1, 2]


def test_foreign_expired_and_released_handles_look_alike(gateway, agent):
    expired = agent.call("up__brief")["structuredContent"]["handle"]
    live, released = hold(agent, [1]), hold(agent, [1])
    answer(agent, "query_results", released, jsonpath="$")
    assert answer(agent, "release_results", released) == {"handle": released, "released": True}
    neighbour = gateway.agent(token=gateway.create_key()["token"])
    eventually(lambda: agent.call("describe_result", handle=expired).get("isError"))
    attempts = [(agent, expired), (agent, released), (agent, "h_" + "0" * 32), (neighbour, live)]

    results = [
        caller.call(tool, arguments, handle=handle)
        for caller, handle in attempts
        for tool, arguments in [("query_results", {"jsonpath": "$"}), ("release_results", {})]
    ]

    assert {failure(result) for result in results} == {("unknown_handle", "not_dispatched")}
    assert len({json.dumps(result["content"]) for result in results}) == 1
    assert answer(agent, "count_results", live)["count"] == 1


def test_a_handle_survives_key_rotation_but_stays_on_its_gateway(admin, gateway):
    other = admin.create_gateway()
    key = admin.create_key(grant(gateway), grant(other))
    handle = hold(gateway.agent(token=key["token"]), [1, 2])

    token = expect(admin.post(f"/v1/api-keys/{key['keyId']}/rotate"), 200)["token"]

    assert answer(gateway.agent(token=token), "count_results", handle)["count"] == 2
    elsewhere = other.agent(token=token).call("count_results", handle=handle)
    assert failure(elsewhere)[0] == "unknown_handle"


def test_runaway_queries_are_stopped_while_other_calls_go_on(gateway, agent):
    nested = hold(agent, json.loads("[" * 40 + "]" * 40))
    wide = hold(agent, list(range(3000)))
    letters = hold(agent, ["".join(f"{n * n:b}" for n in range(100_000))])
    runaways = {
        nested: "$" + "[*,*,*,*,*,*,*,*]" * 30,
        wide: "$[?$[?$[?@<0]]]",
        letters: "$[?search(@,'" + "[01]*1[01]{999}" * 20 + "2')]",
    }
    neighbour = gateway.agent(token=gateway.create_key()["token"])
    theirs = hold(neighbour, [1, 2])
    answered = threading.Event()

    def run_away(handle):
        result = agent.call("count_results", handle=handle, jsonpath=runaways[handle])
        answered.set()
        return result

    with ThreadPoolExecutor(3) as threads:
        results = threads.map(run_away, runaways)
        while not answered.is_set():
            assert answer(neighbour, "count_results", theirs, jsonpath="$[*]")["count"] == 2

    for result in results:
        assert failure(result) == ("invalid_arguments", "not_dispatched")
        assert "too much time or memory" in result["content"][0]["text"]
    assert answer(agent, "count_results", wide, jsonpath="$[?@<10]")["count"] == 10


@pytest.mark.skipif(not data.JSONPATH_SUITE.exists(), reason=f"needs {data.JSONPATH_SUITE}")
def test_queries_pass_the_rfc_9535_compliance_suite(agent):
    tally, handles = Counter(), {}
    for case in json.loads(data.JSONPATH_SUITE.read_text())["tests"]:
        document = json.dumps(case.get("document", []))
        handle = handles[document] = handles.get(document) or hold(agent, document)

        result = agent.call("query_results", handle=handle, jsonpath=case["selector"], limit=100)

        if result.get("isError"):
            assert failure(result)[0] == "invalid_arguments"
            assert case.get("invalid_selector") or ".." in case["selector"], case
            tally["refused"] += 1
        else:
            allowed = map(json.dumps, case.get("results") or [case["result"]])
            assert json.dumps(result["structuredContent"]["matches"]) in allowed, case
            tally["right"] += 1
    assert tally == {"right": 437, "refused": 266}


LONG_TEXT = "één regel 😀\n" * 4000


@pytest.mark.parametrize(
    "value",
    [
        {"labels": ["bug"], "the body": LONG_TEXT},
        {"files": [{"text": "short"}, {"text": LONG_TEXT}]},
        [LONG_TEXT],
        {"page": {"html": LONG_TEXT}},
    ],
)
def test_the_stub_leads_to_a_value_too_large_for_a_page_in_parts(agent, value):
    stub = answer(agent, "describe_result", hold(agent, value))
    path = re.search(r'page_results \{handle, jsonpath: "(.+)"\}', stub["usage"])[1]

    read = list(pages(agent, "page_results", stub["handle"], jsonpath=path, limit=9999))

    assert "".join(page["text"] for page in read) == LONG_TEXT
    assert max(page["returned"] for page in read) <= 9999


def test_the_stub_leads_to_a_count_of_a_nested_list(agent):
    value = {"errors": [], "data": {"repository": {"issues": {"nodes": ISSUES}}}}
    stub = answer(agent, "describe_result", hold(agent, value))
    path, fields = re.search(r"elements as (\S+), which have: (.+)\.", stub["usage"]).groups()

    assert fields.split(", ") == list(ISSUES[0])
    assert answer(agent, "count_results", stub["handle"], jsonpath=path)["count"] == len(ISSUES)


def test_a_value_too_large_for_a_page_comes_whole_after_a_hint(agent):
    handle = hold(agent, [LONG_TEXT, "short"])
    page = answer(agent, "page_results", handle)
    found = answer(agent, "query_results", handle, jsonpath="$[*]")

    assert page["items"] == found["matches"] == [LONG_TEXT]
    assert list(page)[1] == list(found)[1] == "hint"
    assert "hint" not in answer(agent, "page_results", handle, offset=1)
    several = agent.call("page_results", handle=handle, jsonpath="$[*]")
    assert failure(several) == ("invalid_arguments", "not_dispatched")


@pytest.mark.parametrize(
    ("sent", "title"), [('\ufeff[{"title": "a"}]', "a"), ('[{"title": "a\\ud83d"}]', "a\ufffd")]
)
def test_json_with_a_byte_order_mark_or_half_an_emoji_can_be_queried(agent, sent, title):
    found = answer(agent, "query_results", hold(agent, sent), jsonpath="$[*].title")

    assert found["matches"] == [title]
