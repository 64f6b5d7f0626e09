"""On stdio all calls share one stream, so a question is relayed only if they are one caller's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import text
from tests.support.clients.streams import converse
from tests.support.outside import npm_program
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.stdio import add_stdio, scripted

FORMS = {"elicitation": {}}


def new_caller(gateway, version=MODERN, capabilities=FORMS):
    return gateway.agent(version, token=gateway.create_key()["token"], capabilities=capabilities)


def test_two_callers_asked_at_once_each_get_their_own_answer_back(server, gateway):
    add_stdio(server, gateway, {"command": str(npm_program("mcp-server-everything"))})
    both_are_asked = threading.Barrier(2, timeout=60)

    def call(version):
        def answer(question):
            both_are_asked.wait()
            return {"action": "accept", "content": {"name": f"User of {version}"}}

        params = {"name": "up__trigger-elicitation-request", "arguments": {}}
        return text(converse(new_caller(gateway, version), "tools/call", params, answer)["result"])

    with ThreadPoolExecutor(2) as threads:
        modern, legacy = threads.map(call, [MODERN, LEGACY])

    assert (MODERN in modern, LEGACY in modern) == (True, False)
    assert (MODERN in legacy, LEGACY in legacy) == (False, True)


@pytest.mark.parametrize("manner", ["modern", "legacy"])
def test_a_server_on_this_host_is_never_offered_a_clients_roots(server, gateway, manner):
    add_stdio(server, gateway, scripted(manner))
    agent = gateway.agent(capabilities={"roots": {}, **FORMS})

    received = str(agent.call("up__received")["structuredContent"])

    assert "elicitation" in received
    assert "roots" not in received


def test_a_shared_process_asks_the_only_caller_on_either_replica(replicas):
    gateway = replicas[0].admin.create_gateway()
    added = add_stdio(replicas[0], gateway, {"command": str(npm_program("mcp-server-everything"))})
    added.change(mcp={"sessions": "SHARED"})
    params = {"name": "up__trigger-elicitation-request", "arguments": {}}

    for server, version in zip(replicas, [MODERN, LEGACY], strict=True):
        token = gateway.create_key()["token"]
        agent = gateway.agent(version, token=token, capabilities=FORMS, server=server)
        accept = {"action": "accept", "content": {"name": version}}
        done = converse(agent, "tools/call", params, lambda _, accept=accept: accept)
        assert version in text(done["result"])


@pytest.mark.parametrize("timed_out", [False, True])
def test_a_question_that_may_be_for_another_callers_call_reaches_nobody(
    server, gateway, tmp_path, timed_out
):
    added = add_stdio(server, gateway, scripted("legacy"), timeoutSeconds=1 if timed_out else 60)
    added.change(mcp={"sessions": "SHARED"})
    plain, agent = gateway.agent(), new_caller(gateway)

    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(plain.call, "up__wait", until=str(tmp_path / "go"))
        eventually(lambda: waiting.done() if timed_out else list(tmp_path.glob("*.waiting")))
        asked = agent.call("up__ask")
        (tmp_path / "go").touch()

    assert asked["structuredContent"] == {}
    eventually(lambda: "No client can be asked" in str(agent.call("up__received")))
