"""From docs/protocol.md and transports.md."""

import asyncio
import os
import signal
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing

import aiohttp
import pytest

from tests.drills.limits.edges import KIB, MIB, names
from tests.drills.usage import send
from tests.support.clients.agent import failure, text
from tests.support.clients.streams import converse, notices
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.stdio import add_stdio, scripted
from tests.support.servers.talkative import TalkativeUpstream, elicit, input_required
from tests.support.servers.upstream import text_result
from tests.upstreams.mcp import test_isolation

FORMS = {"elicitation": {}}
DOWN = ("upstream_unavailable", "not_dispatched")


def answered(agent, times):
    call = {"name": "up__ask", "arguments": {"times": times}}
    return converse(agent, "tools/call", call, lambda question: {"action": "decline"})


@pytest.fixture
def asking(gateway):
    """A legacy Upstream whose tool `ask` asks `times` questions in turn."""

    def ask(request):
        asked = range(request.arguments["times"])
        return all(upstream.ask(request, {"a": elicit("?")}) for _ in asked) and text_result("")

    with TalkativeUpstream(LEGACY) as upstream:
        upstream.add_tool("ask", ask)
        gateway.add(upstream)
        yield upstream


def test_limit_of_questions_in_a_call(gateway, asking):
    agent = gateway.agent(LEGACY, capabilities=FORMS)

    assert not answered(agent, 100)["result"].get("isError")
    assert answered(agent, 101)["result"]["isError"]
    assert "at most 100 questions" in str([request.message for request in asking.requests])


def test_limit_of_parked_calls(gateway, asking):
    agent, other = (
        gateway.agent(token=gateway.create_key()["token"], capabilities=FORMS) for _ in range(2)
    )

    assert all("inputRequests" in agent.call("up__ask", times=1) for _ in range(32))
    assert agent.call("up__ask", times=1)["isError"]
    assert "inputRequests" in other.call("up__ask", times=1)


def test_limit_of_rounds(gateway, upstream):
    def ask(request):
        if (done := int(request.params.get("requestState", 0))) == request.arguments["times"]:
            return text_result("")
        return input_required({"a": elicit("?")}, str(done + 1))

    upstream.add_tool("ask", ask)
    gateway.add(upstream)
    agent = gateway.agent(LEGACY, capabilities=FORMS)

    assert not answered(agent, 20)["result"].get("isError")
    assert failure(answered(agent, 21)["result"]) == ("input_unavailable", "unknown")


def test_limits_of_subscriptions(gateway):
    def uris(count, length):
        return [f"a://{name}/".ljust(length, "x") for name in names(count)]

    with TalkativeUpstream(MODERN) as upstream:
        upstream.add_template("a://{path}")
        gateway.add(upstream)
        agent = gateway.agent()

        with notices(agent, uris(256, 2048)) as inbox:
            assert len(inbox.acknowledged["resourceSubscriptions"]) == 256
        for past in (uris(257, 10), uris(1, 2049)):
            wanted = {"notifications": {"resourceSubscriptions": past}}
            assert "256 URIs" in agent.error("subscriptions/listen", wanted)["message"]


async def test_limit_of_open_streams(gateway):
    agent = gateway.agent()
    message = agent.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    async with AsyncExitStack() as stack:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        await stack.enter_async_context(session)
        requests = (
            session.post(agent.url, json=message, headers=agent.headers(message))
            for _ in range(1001)
        )
        responses = await asyncio.gather(*map(stack.enter_async_context, requests))

        assert Counter(response.status for response in responses) == {200: 1000, 429: 1}
        assert agent.status() == 200


test_limit_of_waiting_calls = (
    test_isolation.test_a_worker_holds_thousands_of_slow_calls_and_refuses_more
)


def test_limit_of_sessions_whose_settings_are_kept(gateway, server):
    def session_with_a_level(_):
        gateway.agent(LEGACY, token=token).result("logging/setLevel", {"level": "debug"})

    token = gateway.token
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(session_with_a_level, range(1001)))

    with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3")) as database:
        query = "SELECT count(*) FROM mcp_endpoint_preferences WHERE gateway_id = ?"
        assert database.execute(query, [gateway.id]).fetchone() == (1000,)


def test_limit_of_an_offered_list(gateway):
    with TalkativeUpstream(MODERN) as upstream:
        for name in names(10_000):
            upstream.add_prompt(name, {})
        gateway.add(upstream)
        assert len(gateway.agent().result("prompts/list")["prompts"]) == 10_000
        upstream.add_prompt("one_more", {})

        # Not a refresh, which would race with the check that the Upstream's notice begins.
        (withheld,) = gateway.add(upstream, "more")["activeCatalog"]["withheldTools"]

    assert "10,000" in withheld["reason"] and "more__echo" in gateway.agent().tools()


def test_limit_of_a_stdio_message(server):
    gateway = server.admin.create_gateway(compression="DISABLED")
    add_stdio(server, gateway, scripted())
    agent, most = gateway.agent(), 32 * MIB // len("\\u00e9")

    assert not agent.call("up__big", size=most - 30).get("isError")
    assert failure(agent.call("up__big", size=most)) == ("unsupported_upstream_result", "unknown")
    assert not agent.call("up__echo").get("isError")


def test_limit_of_what_a_stdio_server_has_not_read(server, gateway):
    add_stdio(server, gateway, scripted(), timeoutSeconds=3)
    agent = gateway.agent()
    pid = agent.call("up__about")["structuredContent"]["pid"]

    def call(_):
        return failure(agent.call("up__received", text="x" * (4 * MIB - KIB)))

    os.kill(pid, signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(12) as pool:
            outcomes = Counter(pool.map(call, range(12)))
    finally:
        send([pid], signal.SIGCONT)

    assert outcomes == {("timeout", "unknown"): 9, DOWN: 3}
    eventually(lambda: not agent.call("up__echo").get("isError"))


def test_limit_of_stdio_processes(start_own, tmp_path):
    server, release = start_own(), tmp_path / "release"
    gateway = server.admin.create_gateway()
    with ThreadPoolExecutor(32) as pool:
        for name in names(33):
            add_stdio(server, gateway, scripted(), name)
        agent = gateway.agent()
        try:
            calls = [
                pool.submit(agent.call, f"{name}__wait", until=str(release)) for name in names(32)
            ]
            eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 32)
            assert failure(agent.call("n32__echo")) == DOWN
        finally:
            release.touch()

    assert [text(call.result()) for call in calls] == [""] * 32
    eventually(lambda: not agent.call("n32__echo").get("isError"))
