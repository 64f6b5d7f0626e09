"""What an Upstream sends back during a call: questions, and its log."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from tests.support.clients.agent import failure, messages, meta, official_client, text
from tests.support.clients.streams import converse, notices, reply_to, retry_of
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MCP, MODERN
from tests.support.servers.talkative import elicit, input_required, session_of
from tests.support.servers.upstream import text_result

ERAS = (MODERN, LEGACY)
ALL = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
FORMS = {"elicitation": {}}
ASK = {"name": "up__ask", "arguments": {}}
QUESTIONS = {
    "who": elicit("Who?"),
    "poem": {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}},
    "where": {"method": "roots/list", "params": {}},
}

each_pairing = pytest.mark.parametrize(
    ("client_era", "upstream_era"), [(client, upstream) for client in ERAS for upstream in ERAS]
)


def accept(name):
    return lambda question: {"action": "accept", "content": {"name": name}}


def add_asking_tool(upstream, questions=None, *, outside=False, **definition):
    """`ask` returns the answers that it got. By default it asks about its argument `topic`."""

    def ask(request):
        asked = questions or {"who": elicit(request.arguments.get("topic", "Who?"))}
        answers = upstream.ask(request, asked, "kept", outside=outside)
        return answers and text_result(json.dumps(answers))

    upstream.add_tool("ask", ask, **definition)
    return upstream


def name_in(response):
    return json.loads(text(response["result"]))["who"]["content"]["name"]


@each_pairing
def test_each_kind_of_question_reaches_the_client(gateway, talkative, client_era, upstream_era):
    gateway.add(add_asking_tool(talkative(upstream_era), QUESTIONS))
    agent = gateway.agent(client_era, capabilities=ALL)

    def repeat(question):
        return {"method": question["method"], "params": question["params"]}

    response = converse(agent, "tools/call", ASK, repeat)

    assert json.loads(text(response["result"])) == QUESTIONS


@each_pairing
def test_a_prompt_and_a_resource_may_ask_too(gateway, talkative, client_era, upstream_era):
    upstream = talkative(upstream_era)

    def ask(request):
        answers = upstream.ask(request, {"who": elicit("Who?")})
        return answers and {"messages": [], "contents": [], "description": json.dumps(answers)}

    upstream.add_prompt("greet", ask)
    upstream.on("resources/read", ask)
    gateway.add(upstream)
    agent = gateway.agent(client_era, capabilities=FORMS)

    for request in [("prompts/get", {"name": "up__greet"}), ("resources/read", {"uri": "a://b"})]:
        assert "Ada" in converse(agent, *request, accept("Ada"))["result"]["description"]


@pytest.mark.parametrize(
    ("client_era", "upstream_era", "outside"),
    [(client, upstream, False) for client in ERAS for upstream in ERAS]
    + [(client, LEGACY, True) for client in ERAS],
)
def test_two_callers_asked_at_once_on_two_replicas_each_see_only_their_own(
    replicas, talkative, client_era, upstream_era, outside
):
    gateway = replicas[0].admin.create_gateway()
    gateway.add(add_asking_tool(talkative(upstream_era), outside=outside))
    names = ["Ada", "Bo", "Cy", "Di"]  # two on each replica
    tokens = [gateway.create_key()["token"] for _ in names]
    all_are_asked = threading.Barrier(len(names), timeout=30)

    def call(index):
        here, there = replicas[index % 2], replicas[1 - index % 2]
        agent = gateway.agent(client_era, token=tokens[index], server=here, capabilities=FORMS)
        seen = []

        def answer(question):
            seen.append(question["params"]["message"])
            all_are_asked.wait()
            agent.url = gateway.endpoint(there)
            return accept(names[index])(question)

        params = {**ASK, "arguments": {"topic": f"For {names[index]}"}}
        return name_in(converse(agent, "tools/call", params, answer)), seen

    with ThreadPoolExecutor(len(names)) as threads:
        outcomes = list(threads.map(call, range(len(names))))

    assert outcomes == [(name, [f"For {name}"]) for name in names]


def test_a_parked_call_goes_on_through_another_replica(replicas, talkative):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative(LEGACY)

    def work(request):
        for step in (1, 2):
            upstream.ask(request, {"who": elicit(f"Step {step}")})
            request.progress(step)
            upstream.log(request, "info", f"After {step}")
        request.error(-32000, "Out of paper")

    upstream.add_tool("ask", work)
    gateway.add(upstream)
    agent, heard = gateway.agent(capabilities=FORMS), []

    def answer(question):
        agent.url = gateway.endpoint(replicas[1])
        return accept("Ada")(question)

    params = {**ASK, "_meta": {"progressToken": "mine", f"{MCP}logLevel": "info"}}
    result = converse(agent, "tools/call", params, answer, heard)["result"]

    assert [notice["params"] for notice in heard] == [
        {"progressToken": "mine", "progress": 1},
        {"level": "info", "data": "After 1"},
        {"progressToken": "mine", "progress": 2},
        {"level": "info", "data": "After 2"},
    ]
    assert meta(result, "failure")["upstreamCode"] == -32000
    assert len(upstream.received()) == 1


def test_a_parked_call_survives_an_outage_of_redis(replicas, redis, talkative):
    gateway = replicas[0].admin.create_gateway()
    gateway.add(add_asking_tool(talkative(LEGACY)))
    here, there = (gateway.agent(server=one, capabilities=FORMS) for one in replicas)

    def retry():
        return retry_of(ASK, here.result("tools/call", ASK), accept("Ada"))

    redis.stop()
    try:
        assert name_in(here.request("tools/call", retry())) == "Ada"
        refused = retry()
        assert there.post(there.message("tools/call", refused)).status_code == 503
    finally:
        redis.start()

    eventually(lambda: workers_listening(redis) >= len(replicas))
    assert name_in(there.request("tools/call", refused)) == "Ada"


def workers_listening(redis):
    with Redis(port=redis.port) as client:
        return client.pubsub_numsub("contextgw__group__workers.all")[0][1]


def test_hanging_up_on_a_retry_cancels_the_parked_call(replicas, talkative):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative(LEGACY)

    def work(request):
        upstream.ask(request, {"who": elicit("Who?")})
        request.progress(1)
        request.hang()

    upstream.add_tool("ask", work)
    gateway.add(upstream)
    params = {**ASK, "_meta": {"progressToken": 1}}
    asked = gateway.agent(capabilities=FORMS).result("tools/call", params)
    agent = gateway.agent(server=replicas[1], capabilities=FORMS)

    with agent.stream(agent.message("tools/call", retry_of(params, asked, accept("Ada")))) as reply:
        next(messages(reply))

    cancelled = upstream.wait_for("notifications/cancelled")
    assert cancelled.params["requestId"] == upstream.received()[0].id


@pytest.mark.parametrize("upstream_era", ERAS)
def test_request_state_serves_only_its_own_caller_and_request(gateway, talkative, upstream_era):
    upstream = add_asking_tool(talkative(upstream_era))
    gateway.add(upstream)
    agent = gateway.agent(capabilities=FORMS)
    other = gateway.agent(token=gateway.create_key()["token"], capabilities=FORMS)
    retry = retry_of(ASK, agent.result("tools/call", ASK), accept("Ada"))

    refused = [
        other.error("tools/call", retry),
        agent.error("tools/call", retry | {"arguments": {"topic": "else"}}),
        agent.error("tools/call", retry | {"name": "up__echo"}),
        agent.error("tools/call", retry | {"requestState": retry["requestState"] + "x"}),
        agent.error("tools/call", retry | {"requestState": 5}),
    ]

    assert {error["code"] for error in refused} == {-32602}
    assert len(upstream.received()) == 1
    assert name_in(agent.request("tools/call", retry)) == "Ada"


def test_a_parked_call_asks_again_for_a_missing_answer_and_never_runs_twice(gateway, talkative):
    upstream = add_asking_tool(talkative(LEGACY))
    gateway.add(upstream)
    agent = gateway.agent(capabilities=FORMS)
    asked = agent.result("tools/call", ASK)
    retry = retry_of(ASK, asked, accept("Ada"))

    again = agent.result("tools/call", retry | {"inputResponses": {"other": {}}})
    assert again["inputRequests"] == asked["inputRequests"]
    assert name_in(agent.request("tools/call", retry)) == "Ada"

    assert failure(agent.result("tools/call", retry)) == ("connection_lost", "unknown")
    assert len(upstream.received()) == 1


def test_a_rate_limit_does_not_refuse_the_answers_to_a_parked_call(gateway, talkative):
    upstream = add_asking_tool(talkative(LEGACY))
    gateway.add(upstream, rateLimit={"callsPerMinute": 1})
    agent = gateway.agent(capabilities=FORMS)

    assert name_in(converse(agent, "tools/call", ASK, accept("Ada"))) == "Ada"

    unasked = agent.result("tools/call", ASK | {"inputResponses": {}})
    assert failure(unasked) == ("rate_limited", "not_dispatched")
    assert len(upstream.received()) == 1


def test_only_the_session_that_was_asked_can_answer(gateway, talkative):
    gateway.add(add_asking_tool(talkative(LEGACY)))
    agent, other = (gateway.agent(LEGACY, capabilities=FORMS) for _ in range(2))

    def answer(question):
        reply_to(other, question, result=accept("Someone else")(question))
        return accept("Ada")(question)

    assert name_in(converse(agent, "tools/call", ASK, answer)) == "Ada"


@pytest.mark.parametrize("client_era", ERAS)
def test_what_comes_outside_a_call_on_the_shared_session_reaches_nobody(
    gateway, talkative, client_era
):
    upstream = talkative(LEGACY)

    def ask_the_room(request):
        shared = next(s for s in upstream.streams if session_of(s) != session_of(request))
        log = {"method": "notifications/message", "params": {"level": "error", "data": "Whose?"}}
        upstream.send(shared, log)
        upstream.send(shared, {"id": "stray", **elicit("Whose?")})
        refusal = eventually(lambda: [one for one in upstream.requests if one.id == "stray"])[0]
        return text_result(str(refusal.message["error"]["code"]))

    upstream.add_tool("ask", ask_the_room)
    gateway.add(upstream, catalogUpdates="AUTO")
    agent, heard = gateway.agent(client_era, capabilities=FORMS), []
    agent.tools()
    eventually(lambda: upstream.streams)

    response = converse(agent, "tools/call", wanting_log(agent, ASK, "debug"), pytest.fail, heard)

    assert (text(response["result"]), heard) == ("-32601", [])


@each_pairing
def test_a_client_is_never_asked_what_it_did_not_declare(
    gateway, talkative, client_era, upstream_era
):
    url = {"mode": "url", "message": "Sign in", "url": "https://example.com", "elicitationId": "1"}
    questions = {"who": {"method": "elicitation/create", "params": url}}
    gateway.add(add_asking_tool(talkative(upstream_era), questions))
    agent = gateway.agent(client_era, capabilities=FORMS)

    response = converse(agent, "tools/call", ASK, pytest.fail)

    if client_era == upstream_era == MODERN:
        assert response["error"]["code"] == -32021
        assert response["error"]["data"]["requiredCapabilities"] == {"elicitation": {"url": {}}}
    else:
        reason = "input_unavailable" if upstream_era == MODERN else "upstream_error"
        assert failure(response["result"])[0] == reason


def test_a_legacy_client_gets_what_it_needs_to_open_a_url(gateway, talkative):
    url = {"mode": "url", "message": "Sign in", "url": "https://example.com"}
    questions = {"who": {"method": "elicitation/create", "params": url}}
    legacy, demand = talkative(LEGACY), {"elicitations": [url | {"elicitationId": "1"}]}
    legacy.add_tool("pay", lambda request: request.error(-32042, "Sign in first", data=demand))
    gateway.add(add_asking_tool(talkative(MODERN), questions))
    gateway.add(legacy, "old")
    agent, asked = gateway.agent(LEGACY, capabilities=ALL), []

    converse(agent, "tools/call", ASK, lambda one: asked.append(one) or {"action": "accept"})
    error = agent.error("tools/call", {"name": "old__pay"})

    assert asked[0]["params"].keys() == {*url, "elicitationId"}
    assert (error["code"], error["data"]) == (-32042, demand)


def test_a_caller_has_a_session_for_each_set_of_relayed_capabilities(gateway, talkative):
    upstream = talkative(LEGACY)
    gateway.add(upstream)

    for token in (gateway.token, gateway.create_key()["token"]):
        for capabilities in ({}, {"experimental": {"x": {}}}, FORMS, FORMS):
            gateway.agent(token=token, capabilities=capabilities).call("up__echo")

    sessions = [session_of(request) for request in upstream.received()]
    assert [sessions.index(one) for one in sessions] == [0, 0, 2, 2, 4, 4, 6, 6]
    assert upstream.declared[sessions[0]] == {}
    assert upstream.declared[sessions[2]] == {"elicitation": {"form": {}}}


def test_each_client_keeps_its_own_roots_and_can_say_that_they_changed(gateway, talkative):
    upstream = talkative(LEGACY)
    gateway.add(upstream)
    agent, other = (gateway.agent(LEGACY, capabilities={"roots": {}}) for _ in range(2))
    agent.call("up__echo")

    agent.notify("notifications/roots/list_changed")
    other.call("up__echo")
    agent.call("up__echo")

    first, others, last = map(session_of, upstream.received())
    assert first == last != others
    assert list(map(session_of, upstream.received("notifications/roots/list_changed"))) == [first]


@pytest.mark.parametrize("client_era", ERAS)
def test_the_time_a_user_takes_does_not_count_against_the_upstream(gateway, talkative, client_era):
    gateway.add(add_asking_tool(talkative(LEGACY)), timeoutSeconds=2)
    agent = gateway.agent(client_era, capabilities=FORMS)

    def slowly(question):
        time.sleep(2.2)
        return accept("Ada")(question)

    assert name_in(converse(agent, "tools/call", ASK, slowly)) == "Ada"


def test_an_upstream_that_never_stops_asking_is_stopped(gateway, upstream):
    upstream.add_tool("ask", input_required({"who": elicit("Again?")}))
    gateway.add(upstream)

    response = converse(gateway.agent(LEGACY, capabilities=FORMS), "tools/call", ASK, accept("Ada"))

    assert failure(response["result"])[0] == "input_unavailable"
    assert len(upstream.received()) == 21


def test_a_question_that_the_upstream_takes_back_is_taken_back(gateway, talkative):
    upstream, is_asked = talkative(LEGACY), threading.Event()

    def ask(request):
        request.event({"id": "q", **elicit("Who?")})
        is_asked.wait(30)
        request.event({"method": "notifications/cancelled", "params": {"requestId": "q"}})
        request.hang()

    upstream.add_tool("ask", ask)
    gateway.add(upstream)
    agent = gateway.agent(LEGACY, capabilities=FORMS)

    with agent.stream(agent.message("tools/call", ASK)) as response:
        incoming = messages(response)
        question = next(incoming)
        is_asked.set()
        assert next(incoming)["params"] == {"requestId": question["id"]}


@each_pairing
def test_an_answered_call_is_neither_cached_nor_shared(
    gateway, talkative, client_era, upstream_era
):
    upstream = add_asking_tool(talkative(upstream_era), annotations={"readOnlyHint": True})
    gateway.add(upstream, toolPolicies={"ask": {"cache": {"ttlSeconds": 60}}})

    def call(answer):
        agent = gateway.agent(client_era, token=gateway.create_key()["token"], capabilities=FORMS)
        return name_in(converse(agent, "tools/call", ASK, answer))

    def after_another_caller(question):
        assert call(accept("Bo")) == "Bo"
        return accept("Ada")(question)

    assert call(after_another_caller) == "Ada"
    assert call(accept("Cy")) == "Cy"


def test_a_tool_found_by_search_can_ask(admin, talkative):
    gateway = admin.create_gateway(toolExposureMode="SEARCH")
    added = gateway.add(add_asking_tool(talkative(LEGACY)))
    arguments = {"tool": {"upstreamId": added.id, "originalName": "ask"}, "toolArgs": {}}
    params = {"name": "run_tool", "arguments": arguments}

    response = converse(gateway.agent(capabilities=FORMS), "tools/call", params, accept("Ada"))

    assert name_in(response) == "Ada"


def wanting_log(agent, params, level):
    if agent.version == MODERN:
        return {**params, "_meta": {f"{MCP}logLevel": level}}
    agent.result("logging/setLevel", {"level": level})
    return params


@each_pairing
def test_a_client_gets_the_log_that_it_asked_for_on_any_replica(
    replicas, talkative, client_era, upstream_era
):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative(upstream_era)

    def work(request):
        for level in ("debug", "warning"):
            upstream.log(request, level, level)
        return text_result("done")

    upstream.add_tool("ask", work)
    gateway.add(upstream)

    def log_at(level):
        agent, heard = gateway.agent(client_era), []
        params = wanting_log(agent, ASK, level) if level else ASK
        agent.url = gateway.endpoint(replicas[1])
        converse(agent, "tools/call", params, pytest.fail, heard)
        return [notice["params"]["data"] for notice in heard]

    assert log_at("debug") == ["debug", "warning"]
    assert log_at("info") == ["warning"]
    assert log_at(None) == []


def test_a_log_after_the_call_reaches_the_callers_stream_on_another_replica(replicas, talkative):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative(LEGACY)
    gateway.add(upstream)
    agent = gateway.agent(LEGACY)
    agent.result("logging/setLevel", {"level": "info"})
    agent.call("up__echo")
    agent.url = gateway.endpoint(replicas[1])

    with notices(agent) as inbox:
        upstream.log(upstream.received()[0], "info", "Later", outside=True)
        assert inbox.next()["params"] == {"level": "info", "data": "Later"}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_answers_the_reference_server(gateway, everything_upstream, mode):
    from mcp_types import CreateMessageResult, ElicitResult, TextContent

    async def on_elicit(context, params):
        return ElicitResult(action="accept", content={"name": "Ada Lovelace"})

    async def on_sample(context, params):
        reply = TextContent(type="text", text="A sampled reply")
        return CreateMessageResult(role="assistant", content=reply, model="none")

    gateway.add(everything_upstream)
    callbacks = {"elicitation_callback": on_elicit, "sampling_callback": on_sample}
    async with official_client(gateway.endpoint(), gateway.token, mode, **callbacks) as client:
        elicited = await client.call_tool("up__trigger-elicitation-request", {})
        sampled = await client.call_tool("up__trigger-sampling-request", {"prompt": "Hello"})

    assert "Ada Lovelace" in elicited.model_dump_json()
    assert "A sampled reply" in sampled.model_dump_json()
