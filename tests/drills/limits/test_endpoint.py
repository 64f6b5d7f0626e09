"""From docs/endpoint.md, handles.md, cache.md, stores.md, search.md and transports.md."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.drills.limits.edges import KIB, MIB, names, nested, padded
from tests.support.clients.agent import failure, meta, text
from tests.support.clients.http import problem
from tests.support.processes import eventually
from tests.support.protocol import OURS
from tests.support.servers.upstream import text_result

TOO_LARGE = ("unsupported_upstream_result", "unknown")
STORE_FULL = ("handle_storage_full", "dispatched")


@pytest.fixture
def agent(gateway, upstream):
    """Its tool `up__text` returns a text of `size` bytes."""
    upstream.add_tool("text", lambda request: text_result("x" * request.arguments["size"]))
    upstream.add_tool("ok", text_result("ok"))
    gateway.up = gateway.add(upstream)
    return gateway.agent()


def is_held(result):
    return OURS + "handle" in result["_meta"]


def test_limit_of_a_request(agent):
    message = agent.message("tools/call", {"name": "up__ok", "arguments": {}})

    def post(size):
        return agent.post(padded(message, size), agent.headers(message))

    assert "result" in post(4 * MIB).json()
    problem(post(4 * MIB + 1), 413, "payload-too-large")


def test_limit_of_requests_waiting_at_once(agent, upstream, server):
    """300 of 4 MiB, to a tool that answers none until the others have been refused."""
    arrived, refused, may_answer = [], [], threading.Event()

    def wait(request):
        arrived.append(True)
        may_answer.wait(60)
        return text_result("ok")

    def post(caller, tool):
        call = {"name": f"up__{tool}", "arguments": {"text": "x" * (4 * MIB - KIB)}}
        return caller.post(caller.message("tools/call", call))

    def call(_):
        if (response := post(agent, "text")).status_code != 200:
            refused.append(problem(response, 503, "resource-unavailable"))

    upstream.add_tool("text", wait)
    neighbour = server.admin.create_gateway()
    neighbour.add(upstream)

    with ThreadPoolExecutor(24) as pool:
        calls = pool.map(call, range(300))
        eventually(lambda: len(arrived) + len(refused) == 300)
        assert len(arrived) == 16
        assert "result" in post(neighbour.agent(), "ok").json()
        assert text(agent.call("up__ok")) == "ok"
        may_answer.set()
        list(calls)
    assert "result" in post(agent, "ok").json()


def test_limit_of_nesting(agent):
    def post(depth):
        call = {"name": "up__ok", "arguments": {"a": nested(depth - 3)}}
        return agent.post(agent.message("tools/call", call)).json()

    assert "result" in post(128)
    assert "128 levels" in post(129)["error"]["message"]


def test_limit_of_a_batch(gateway):
    agent = gateway.agent("2025-03-26")

    assert len(agent.post([agent.message("ping") for _ in range(100)]).json()) == 100
    assert agent.post([agent.message("ping") for _ in range(101)]).status_code == 400


def test_limit_of_a_rate(agent, gateway):
    gateway.change(callerRateLimit={"callsPerMinute": 50})

    assert not any(agent.call("up__ok").get("isError") for _ in range(50))
    assert failure(agent.call("up__ok")) == ("rate_limited", "not_dispatched")


def test_limit_of_a_reply(agent, upstream):
    def reply(request):
        message = {"jsonrpc": "2.0", "id": request.id, "result": text_result("")}
        room = request.arguments["size"] - len(json.dumps(message))
        request.send(200, message | {"result": text_result("x" * room)})

    upstream.add_tool("text", reply)

    assert not agent.call("up__text", size=32 * MIB).get("isError")
    assert failure(agent.call("up__text", size=32 * MIB + 1)) == TOO_LARGE


def test_limit_of_replies_arriving_at_once(agent, upstream):
    """Nine of 30 MiB, none of which ends until the gateway has given one up."""
    given_up = threading.Event()

    def reply(request):
        request.write(b"data: " + b" " * 30 * MIB)
        given_up.wait(60)
        request.drop()

    def call(_):
        result = agent.call("up__text")
        given_up.set()
        return failure(result)

    upstream.add_tool("text", reply)

    with ThreadPoolExecutor(9) as pool:
        assert TOO_LARGE in set(pool.map(call, range(9)))


def test_limits_of_what_is_held(agent):
    sizes = (32 * KIB, 32 * KIB + 1, 8 * MIB, 8 * MIB + 1)

    held = [is_held(agent.call("up__text", size=size)) for size in sizes]

    assert held == [False, True, True, False]


def test_limit_of_one_callers_handles(agent):
    def hold():
        return agent.call(
            "run_tool_as_handle", name="up__text", toolArgs={"size": 8 * MIB - 64 * KIB}
        )

    assert all(is_held(hold()) for _ in range(16))
    assert failure(hold()) == STORE_FULL


def test_limit_of_a_cached_result(agent, gateway):
    gateway.up.change(toolPolicies={"text": {"cache": {"ttlSeconds": 60}}})

    def is_cached(size):
        agent.call("up__text", size=size)
        return "cache" in meta(agent.call("up__text", size=size), "invocation")

    assert is_cached(255 * KIB) and not is_cached(256 * KIB + 1)


def test_limits_of_queries(agent):
    def handle_of(tool, **arguments):
        stub = agent.call("run_tool_as_handle", name=tool, toolArgs=arguments)
        return meta(stub, "handle")["handle"]

    rows, words = handle_of("up__echo", rows=names(200)), handle_of("up__text", size=MIB)
    for tool, most, arguments in [
        ("page_results", 100, lambda n: {"handle": rows, "limit": n}),
        ("page_results", 16_384, lambda n: {"handle": words, "limit": n}),
        ("query_results", 100, lambda n: {"handle": rows, "jsonpath": "$.rows[*]", "limit": n}),
        ("query_results", KIB, lambda n: {"handle": rows, "jsonpath": "$.".ljust(n, "x")}),
    ]:
        assert not agent.call(tool, arguments(most)).get("isError")
        assert failure(agent.call(tool, arguments(most + 1)))[0] == "invalid_arguments"

    explosive = "$" + f"[{','.join('0' * 20)}]" * 12
    deep = handle_of("up__echo", rows=nested(14))
    result = agent.call("count_results", handle=deep, jsonpath="$.rows" + explosive[1:])
    assert failure(result)[0] == "invalid_arguments"


def test_limits_of_a_search(agent, gateway):
    gateway.change(toolExposureMode="SEARCH")

    assert not agent.call("search_tools", query="x" * 200, limit=100).get("isError")
    for arguments in ({"query": "x" * 201}, {"query": "x", "limit": 101}):
        assert failure(agent.call("search_tools", arguments))[0] == "invalid_arguments"


def test_limit_of_a_catalogs_tools(gateway, upstream):
    for name in names(50_000 - len(upstream.tools)):
        upstream.add_tool(name)
    added = gateway.add(upstream)
    upstream.add_tool("one_more")

    assert "50,000" in gateway.admin.post(f"{added.path}/refresh").json()["detail"]
    assert len(gateway.agent().tools()) >= 50_000


def test_limit_of_a_catalogs_size(gateway, upstream):
    upstream.page_size = 1000
    for name in names(129 * MIB // (8 * KIB)):
        upstream.add_tool(name, description="x" * 8 * KIB)

    added = gateway.create_upstream(name="up", kind="MCP", mcp={"endpoint": upstream.url})

    assert "128 MiB" in str(added["initialCatalogFailure"])


def test_limits_of_a_store(start_own, upstream):
    """Of 1 GiB for handles, a sole tenant gets seven eighths and later ones half of what is left.

    The cache drops its oldest at 256 MiB.
    """
    server = start_own(env={"CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1"})
    upstream.add_tool("text", lambda request: text_result("x" * request.arguments["size"]))
    gateway = server.admin.create_gateway()
    gateway.add(upstream, "big")
    policy = {"cache": {"ttlSeconds": 600}, "compression": {"capture": "NEVER"}}
    gateway.add(upstream, toolPolicies={"text": policy})
    *agents, late = (gateway.agent(token=gateway.create_key()["token"]) for _ in range(8))

    def hold(agent):
        call = {"name": "big__text", "toolArgs": {"size": 8 * MIB - 32 * KIB}}
        return agent.call("run_tool_as_handle", call)

    def is_hit(number):
        return "cache" in meta(late.call("up__text", size=255 * KIB, n=number), "invocation")

    with ThreadPoolExecutor(2) as pool:
        stubs = list(pool.map(hold, agents * 16))
    assert all(map(is_held, stubs))
    assert failure(hold(late)) == STORE_FULL
    for number, share in enumerate([8, 4, 2, 1, 1, 0]):  # with the first 112, they fill it
        other = server.create_tenant(f"tenant-{number}").create_gateway()
        other.add(upstream, "big")
        newcomer = other.agent()
        assert all(is_held(hold(newcomer)) for _ in range(share))
        assert failure(hold(newcomer)) == STORE_FULL
    assert text(agents[0].call("page_results", handle=meta(stubs[0], "handle")["handle"]))

    assert not any(map(is_hit, range(1020))) and is_hit(0)
    assert not any(map(is_hit, range(1020, 1030))) and is_hit(1029) and not is_hit(0)
