"""Each caller has their own session, stream or process, in one worker and across replicas."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import failure, messages, meta, text
from tests.support.clients.console import Console
from tests.support.clients.http import expect
from tests.support.clients.people import apply, person_path
from tests.support.clients.streams import converse, notices
from tests.support.outside import npm_program
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.stdio import add_stdio, scripted
from tests.support.servers.talkative import TalkativeUpstream, elicit, session_of
from tests.support.servers.upstream import text_result
from tests.upstreams.mcp.transports.test_old_sse import SSE, OldServer

FORMS = {"elicitation": {}}
READ_ONLY = {"annotations": {"readOnlyHint": True}}


@pytest.fixture
def stateful():
    """Its tool `whose` names the session that it was called on."""
    with TalkativeUpstream(LEGACY) as upstream:
        upstream.capabilities = {"tools": {}, "resources": {"subscribe": True}}
        upstream.add_tool("whose", lambda request: text_result(session_of(request)), **READ_ONLY)
        upstream.on("DELETE", lambda request: upstream.sessions.discard(session_of(request)))
        yield upstream


@pytest.fixture
def spread(replicas):
    """A Gateway on the replicas."""
    return replicas[0].admin.create_gateway()


def new_caller(gateway, *arguments, **options):
    return gateway.agent(*arguments, token=gateway.create_key()["token"], **options)


def on_each(servers, gateway, *arguments, **options):
    """A new caller's agent for each server."""
    token = gateway.create_key()["token"]
    return [gateway.agent(*arguments, token=token, server=one, **options) for one in servers]


def session(agent):
    return text(agent.call("up__whose"))


def process(agent):
    return agent.call("up__about")["structuredContent"]["pid"]


def is_new(result):
    return meta(result, "invocation").get("newSession", False)


@pytest.mark.parametrize(("sessions", "count"), [("PER_CALLER", 2), ("SHARED", 1)])
def test_callers_share_an_http_session_only_if_so_chosen(gateway, stateful, sessions, count):
    gateway.add(stateful, mcp={"sessions": sessions})
    callers = [new_caller(gateway), new_caller(gateway, LEGACY, capabilities=FORMS)]
    callers += [gateway.agent(LEGACY, token=callers[0].token)]

    assert len({session(one) for one in callers * 2}) == count


@pytest.mark.parametrize("declared", [{}, FORMS])
def test_a_key_keeps_its_state_through_every_era_and_replica(replicas, spread, stateful, declared):
    spread.add(stateful, name="http")
    add_stdio(replicas[0], spread, scripted("legacy"))
    agents = [
        spread.agent(era, server=one, capabilities=declared)
        for era in (MODERN, LEGACY, "2025-06-18")
        for one in replicas
    ]

    with ThreadPoolExecutor(len(agents)) as threads:
        assert len(set(threads.map(process, agents))) == 1
        assert len(set(threads.map(lambda one: text(one.call("http__whose")), agents))) == 1


def test_a_console_user_has_their_own_session_in_the_playground(server, gateway, stateful):
    console = Console.of_operator(server)
    gateway.add(stateful)
    session(gateway.agent())

    for _ in range(2):
        console.submit(f"gateways/{gateway.id}/playground/?tool=up__whose")

    of_key, first, second = map(session_of, stateful.received())
    assert of_key != first == second


def test_a_person_keeps_their_sessions_until_blocked(signin_replicas, idp, stateful):
    company = signin_replicas[0].admin
    gateway = company.create_gateway()
    gateway.add(stateful)
    apply(gateway, idp, group="Buyers")
    ada, bob = idp.add_user("Buyers"), idp.add_user("Buyers")

    def sessions(login):
        return {
            session(gateway.agent(token=idp.token(login), server=one, capabilities=FORMS))
            for one in signin_replicas
        }

    [of_ada], [of_bob] = sessions(ada), sessions(bob)
    assert of_ada != of_bob

    expect(company.post(f"{person_path(company, ada)}/block"), 200)
    assert sessions(bob) == {of_bob}
    eventually(lambda: of_ada not in stateful.sessions)


def test_plain_callers_have_their_own_http_sessions(gateway, stateful):
    gateway.add(stateful)

    assert session(new_caller(gateway)) != session(new_caller(gateway))


@pytest.mark.parametrize("manner", ["modern", "legacy"])
@pytest.mark.parametrize(("sessions", "count"), [("PER_CALLER", 2), ("SHARED", 1)])
def test_callers_share_a_process_only_if_so_chosen(replicas, spread, manner, sessions, count):
    add_stdio(replicas[0], spread, scripted(manner)).change(mcp={"sessions": sessions})
    first, second = on_each(replicas, spread), on_each(replicas[::-1], spread)

    processes = [{process(agent) for agent in agents * 2} for agents in (first, second)]

    assert list(map(len, processes)) == [1, 1]
    assert len(set.union(*processes)) == count


def test_each_caller_has_one_old_sse_stream(replicas, spread):
    with OldServer() as old:
        spread.add(old, mcp=SSE)
        for agent in on_each(replicas, spread) + on_each(replicas[::-1], spread):
            assert text(agent.call("up__echo")) == "heard"

    streams = [one.path for one in old.requests if b"tools/call" in one.body]
    assert [streams.index(one) for one in streams] == [0, 0, 2, 2]


def without_sessions(upstream):
    offer = {"protocolVersion": LEGACY, "capabilities": {"tools": {}}}

    def serve(request):
        if request.method == "initialize":
            request.reply(offer)
        elif request.method != "server/discover":
            request.headers["Mcp-Session-Id"] = "none"

    upstream.sessions.add("none")
    upstream.intercept = serve


def test_a_server_that_issues_no_session_id_costs_one_handshake(gateway, stateful):
    without_sessions(stateful)
    gateway.add(stateful)
    stateful.requests.clear()

    for _ in range(3):
        session(new_caller(gateway))

    assert [one.method or one.verb for one in stateful.requests] == [
        *("server/discover", "initialize", "notifications/initialized"),
        *["tools/call"] * 3,
    ]


def test_a_server_that_begins_to_issue_session_ids_shares_none(admin, stateful):
    gateway = admin.create_gateway(databaseId="default", cache="ENABLED")
    without_sessions(stateful)
    gateway.add(stateful, toolPolicies={"whose": {"cache": {"ttlSeconds": 60}}})
    callers = [new_caller(gateway) for _ in range(4)]
    text(callers[0].call("up__echo"))

    stateful.intercept = None

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(session, callers))) == 4


def test_a_cached_answer_from_a_session_is_its_callers_alone(admin, stateful):
    gateway = admin.create_gateway(databaseId="default", cache="ENABLED")
    gateway.add(stateful, toolPolicies={"whose": {"cache": {"ttlSeconds": 60}}})
    callers = [new_caller(gateway) for _ in range(2)]

    first, second, first_again, second_again = map(session, callers * 2)

    assert first == first_again != second == second_again
    assert len(stateful.received()) == 2


def test_a_result_says_when_its_session_is_new(replicas, spread, stateful):
    spread.add(stateful)
    one, other = on_each(replicas, spread)

    assert [is_new(agent.call("up__echo")) for agent in (one, other, one)] == [True, False, False]
    stateful.sessions.clear()
    assert [is_new(agent.call("up__echo")) for agent in (other, one)] == [True, False]


def test_a_session_outlasts_a_rotation_and_ends_with_its_key(admin, gateway, stateful):
    gateway.add(stateful)
    key = gateway.create_key()
    kept, first = session(gateway.agent()), session(gateway.agent(token=key["token"]))

    rotated = expect(admin.post(f"/v1/api-keys/{key['keyId']}/rotate?graceSeconds=0"), 200)
    assert session(gateway.agent(token=rotated["token"])) == first

    expect(admin.delete(f"/v1/api-keys/{rotated['keyId']}"), 204)
    assert session(gateway.agent()) == kept
    eventually(lambda: first not in stateful.sessions)


def test_pings_outside_a_call_are_answered_once(replicas, spread, stateful):
    spread.add(stateful)
    [own] = set(map(session, on_each(replicas, spread)))
    [stream] = eventually(lambda: [one for one in stateful.streams if session_of(one) == own])

    stateful.send(stream, {"id": "alive?", "method": "ping"})

    [answer] = eventually(lambda: [one for one in stateful.requests if one.id == "alive?"])
    assert answer.message["result"] == {}


def test_racing_first_calls_end_on_one_session_and_no_id_is_used_twice(replicas, spread, stateful):
    spread.add(stateful)

    with ThreadPoolExecutor(8) as threads:
        sessions = set(threads.map(session, on_each(replicas, spread) * 4))

    assert sessions == stateful.sessions
    assert len(sessions) == 1
    assert len({one.id for one in stateful.received()}) == 8


def test_a_session_in_doubt_is_replaced_on_every_replica(replicas, spread, stateful):
    stateful.add_tool("pay", lambda request: request.error(-32000, "session not closed", 400))
    spread.add(stateful)
    one, other = on_each(replicas, spread)
    first = session(one)

    failure(other.call("up__pay"))

    assert first != session(one) == session(other)


@pytest.mark.parametrize("era", [MODERN, LEGACY])
def test_a_question_on_the_sessions_stream_reaches_either_replica(replicas, spread, stateful, era):
    def ask(request):
        answers = stateful.ask(request, {"who": elicit("Who?")}, outside=True)
        return text_result(answers["who"]["action"])

    stateful.add_tool("ask", ask)
    spread.add(stateful)

    for agent in on_each(replicas, spread, era, capabilities=FORMS):
        done = converse(agent, "tools/call", {"name": "up__ask"}, lambda _: {"action": "decline"})
        assert text(done["result"]) == "decline"


def test_a_subscription_is_on_the_callers_session_wherever_that_is(replicas, spread, stateful):
    stateful.add_resource("note://1", "first")
    spread.add(stateful)
    holder, other = on_each(replicas, spread)
    own = session(holder)

    with notices(other, ["note://1"]) as inbox:
        assert session_of(stateful.wait_for("resources/subscribe")) == own
        stateful.announce("notifications/resources/updated", uri="note://1")
        assert inbox.next()["params"]["uri"] == "note://1"
    stateful.wait_for("resources/unsubscribe")


def test_a_forwarded_call_has_progress_large_messages_and_cancellation(replicas, spread, tmp_path):
    add_stdio(replicas[0], spread, scripted("legacy"), toolPolicies=NEVER_HELD)
    holder, other = on_each(replicas, spread)
    process(holder)

    params = {"name": "up__count", "arguments": {"to": 3, "label": ""}}
    counting = other.message("tools/call", params | {"_meta": {"progressToken": "mine"}})
    *progress, _ = messages(other.post(counting))
    assert [one["params"]["progress"] for one in progress] == [1, 2, 3]

    assert other.call("up__big", size=5 * 10**6)["structuredContent"]["text"] == "é" * 5 * 10**6
    assert other.call("up__echo", x="x" * 10**6)["structuredContent"] == {"x": "x" * 10**6}

    with other.stream(endless_count(other)) as response:
        next(messages(response))
    eventually(lambda: "notifications/cancelled" in str(holder.call("up__received")))
    assert failure(other.call("up__crash")) == ("connection_lost", "unknown")


NEVER_HELD = {name: {"compression": {"capture": "NEVER"}} for name in ("big", "echo", "received")}


def endless_count(agent, to=10**4):
    params = {"name": "up__count", "arguments": {"to": to, "label": ""}}
    return agent.message("tools/call", params | {"_meta": {"progressToken": 1}})


def test_questions_prompts_and_reads_reach_a_process_on_another_replica(replicas, spread):
    add_stdio(replicas[0], spread, {"command": str(npm_program("mcp-server-everything"))})
    holder, other = on_each(replicas, spread, capabilities=FORMS)
    made = holder.call("up__gzip-file-as-resource", name="a.gz", data="data:text/plain,hello")
    accept = {"action": "accept", "content": {"name": "Ada"}}
    asking = {"name": "up__trigger-elicitation-request"}

    assert other.result("resources/read", {"uri": made["content"][0]["uri"]})["contents"][0]["blob"]
    assert other.result("prompts/get", {"name": "up__simple-prompt"})["messages"]
    assert "Ada" in text(converse(other, "tools/call", asking, lambda _: accept)["result"])
