import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import data
from tests.support.clients.agent import failure, messages, meta
from tests.support.clients.http import expect
from tests.support.processes import eventually
from tests.support.servers.upstream import data_result, text_result

AN_HOUR = {"cache": {"ttlSeconds": 3600}}


def counter():
    numbers = itertools.count(1)
    return lambda request: data_result({"call": next(numbers)})


def cache(gateway, upstream, handler=None, policy=AN_HOUR):
    upstream.add_tool("read", handler or counter())
    return gateway.add(upstream, toolPolicies={"read": policy})


def read(agent, **arguments):
    return agent.call("up__read", arguments)["structuredContent"]["call"]


def test_only_a_tool_with_a_policy_is_cached_and_a_hit_says_so(gateway, upstream):
    upstream.add_tool("other", counter(), annotations={"readOnlyHint": True})
    cache(gateway, upstream)
    agent = gateway.agent()

    miss, hit = agent.call("up__read"), agent.call("up__read")

    assert hit["structuredContent"] == miss["structuredContent"] == {"call": 1}
    assert hit["content"] == miss["content"]
    assert "cache" not in meta(miss, "invocation")
    assert meta(hit, "invocation")["cache"]["status"] == "hit"
    assert meta(hit, "invocation")["cache"]["ageMs"] >= 0
    assert "upstreamDurationMs" not in meta(hit, "invocation")
    assert [agent.call("up__other")["structuredContent"]["call"] for _ in range(2)] == [1, 2]


def test_callers_eras_replicas_and_ways_of_calling_share_entries(replicas, upstream):
    first, second = replicas
    gateway = first.admin.create_gateway()
    tool = {"upstreamId": cache(gateway, upstream).id, "originalName": "read"}
    assert read(gateway.agent(), a=1, b={"x": 1, "y": 2}) == 1
    other = gateway.agent("2025-06-18", token=gateway.create_key()["token"], server=second)
    same = {"b": {"y": 2, "x": 1}, "a": 1}

    assert read(other, **same) == 1
    gateway.change(toolExposureMode="SEARCH")
    assert other.call("run_tool", tool=tool, toolArgs=same)["structuredContent"] == {"call": 1}
    held = other.call("run_tool_as_handle", tool=tool, toolArgs=same)
    assert held["structuredContent"]["preview"] == '{"call":1}'
    assert len(upstream.received()) == 1


@pytest.mark.parametrize("padding", [0, 70_000])
def test_arguments_that_differ_at_all_or_are_ambiguous_are_not_confused(gateway, upstream, padding):
    cache(gateway, upstream)
    agent = gateway.agent()
    message = agent.message("tools/call", {"name": "up__read", "arguments": "ARGUMENTS"})

    def call(arguments):
        arguments = f'{{"pad":"{"x" * padding}",{arguments[1:]}'
        body = json.dumps(message).replace('"ARGUMENTS"', arguments).encode()
        (reply,) = messages(agent.post(body, agent.headers(message)))
        return reply["result"]["structuredContent"]["call"]

    values = ["1", "true", "1.0", '"1"', "[1]", "0.1", "0.10000000000000000001", "null"]
    distinct = [f'{{"a":{value}}}' for value in values]
    ambiguous = ['{"a":2,"a":1}', '{"a":' + "[" * 70 + "]" * 70 + "}"]

    assert [call(arguments) for arguments in distinct * 2] == [*range(1, 9)] * 2
    assert [call(arguments) for arguments in ambiguous * 2] == [9, 10, 11, 12]
    assert call('{"a":1,"b":2}') == call('{"b": 2, "a": 1}')


def test_entries_are_retired_by_purge_refresh_and_any_change(admin, stranger, gateway, upstream):
    added = cache(gateway, upstream)
    agent = gateway.agent()
    changes = [
        lambda: expect(admin.delete(f"{gateway.path}/cache"), 204),
        added.refresh,
        lambda: added.change(mcp={"authentication": {"methods": [{"bearer": {"value": "s"}}]}}),
    ]
    assert read(agent) == 1
    assert stranger.delete(f"{gateway.path}/cache").status_code == 404
    assert read(agent) == 1

    for number, change in enumerate(changes, 2):
        change()
        assert [read(agent), read(agent)] == [number, number]

    gateway.reload().change(cache="DISABLED")
    assert [read(agent), read(agent)] == [5, 6]


def test_an_entry_ends_at_its_ttl(gateway, upstream):
    cache(gateway, upstream, policy={"cache": {"ttlSeconds": 1}})

    eventually(lambda: read(gateway.agent()) == 2)


def test_a_tool_that_turns_destructive_is_no_longer_cached(gateway, upstream):
    added = cache(gateway, upstream)
    upstream.tools["read"]["annotations"] = {"destructiveHint": True}
    added.refresh()

    assert [read(gateway.agent()) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    "result", [text_result("no", isError=True), text_result("x" * 262_144)], ids=["error", "large"]
)
def test_errors_and_large_results_are_not_stored(gateway, upstream, result):
    cache(gateway, upstream, result)

    for _ in range(2):
        gateway.agent().call("up__read")

    assert len(upstream.received()) == 2


def test_each_hit_on_a_large_result_gets_a_handle_of_its_own(gateway, upstream):
    cache(gateway, upstream, data_result({"issues": data.issues(50_000)}))
    agents = [gateway.agent(), gateway.agent(token=gateway.create_key()["token"])]

    handles = [agent.call("up__read")["structuredContent"]["handle"] for agent in agents]

    assert len(upstream.received()) == 1
    for agent, handle in zip(agents, handles, strict=True):
        assert not agent.call("page_results", handle=handle).get("isError")


@pytest.fixture
def held_up(gateway, upstream):
    """The tool's first call waits for `held_up.set()`, then does as its arguments say."""
    go, count = threading.Event(), counter()

    def slowly(request):
        go.wait(60)
        return request.drop() if request.arguments.get("drop") else count(request)

    cache(gateway, upstream, slowly)
    yield go
    go.set()


def test_equal_calls_in_flight_together_reach_the_upstream_once(gateway, upstream, held_up):
    agent = gateway.agent()
    with ThreadPoolExecutor(9) as threads:
        equal = [threads.submit(read, agent) for _ in range(8)]
        upstream.wait_for()
        different = threads.submit(read, agent, other=True)
        upstream.wait_for(count=2)
        held_up.set()

    assert {call.result() for call in equal} == {3 - different.result()}
    assert len(upstream.received()) == 2


def test_a_call_outlives_an_equal_one_whose_client_left(gateway, upstream, held_up):
    agent = gateway.agent()
    message = agent.message("tools/call", {"name": "up__read", "arguments": {}})
    with ThreadPoolExecutor(2) as threads:
        leaving = threads.submit(agent.post, message, timeout=1)
        upstream.wait_for()
        staying = threads.submit(read, agent)
        assert leaving.exception()
        held_up.set()

    assert staying.result() in (1, 2)


def test_a_failure_reaches_every_waiting_call_and_is_not_kept(gateway, upstream, held_up):
    agent = gateway.agent()
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(agent.call, "up__read", drop=True) for _ in range(3)]
        upstream.wait_for()
        held_up.set()
    sent = len(upstream.received())

    assert {failure(call.result())[0] for call in calls} == {"connection_lost"}
    assert failure(agent.call("up__read", drop=True))[0] == "connection_lost"
    assert len(upstream.received()) == sent + 1


def read_with(agent, sent_meta):
    result = agent.result("tools/call", {"name": "up__read", "arguments": {}, "_meta": sent_meta})
    return result["structuredContent"]["call"]


def test_forwarded_meta_is_in_the_key_and_trace_context_is_not(gateway, upstream):
    cache(gateway, upstream)
    ada, bo = gateway.agent(), gateway.agent("2025-06-18", token=gateway.create_key()["token"])
    traced = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "a=b"}

    assert read_with(ada, {"user": "ada", "locale": {"a": 1, "b": 2}}) == 1
    assert read_with(bo, {"user": "bo", "locale": {"a": 1, "b": 2}}) == 2
    assert read_with(bo, {}) == 3
    assert read_with(bo, {"baggage": "user=bo"}) == 4
    assert read_with(bo, {"locale": {"b": 2, "a": 1}, "user": "ada", **traced}) == 1
    assert read_with(ada, {"progressToken": 7, **traced}) == 3


def test_a_clients_id_for_one_call_is_neither_in_the_key_nor_forwarded(gateway, upstream):
    cache(gateway, upstream)

    assert [read_with(gateway.agent(), {"claudecode/toolUseId": one}) for one in "ab"] == [1, 1]
    assert "claudecode/toolUseId" not in upstream.received()[0].meta


def test_capabilities_and_log_level_are_in_the_key(gateway, upstream):
    cache(gateway, upstream)
    plain, sampling = gateway.agent(), gateway.agent(capabilities={"sampling": {}})
    verbose = {"io.modelcontextprotocol/logLevel": "debug"}

    for _ in range(2):
        assert [read(plain), read(sampling), read_with(plain, verbose)] == [1, 2, 3]


def test_calls_in_flight_with_different_meta_are_not_merged(gateway, upstream, held_up):
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(read_with, gateway.agent(), {"user": name}) for name in "ab"]
        upstream.wait_for(count=2)
        held_up.set()

    assert {call.result() for call in calls} == {1, 2}
