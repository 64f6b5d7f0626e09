"""Upstreams that misbehave, on real sockets."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import failure, meta, text
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.upstream import text_result

MEBIBYTE = b" " * 2**20
UNRELAYABLE = ("unsupported_upstream_result", "unknown")
LOST = ("connection_lost", "unknown")
ERRED = ("upstream_error", "unknown")


def cut_off_midway(request):
    request.write(b'data: {"jsonrpc": "2.0", ')
    request.drop()


def endless(content_type):
    def handler(request):
        request.write(b"data: ", {"Content-Type": content_type})
        for _ in range(64):
            request.write(MEBIBYTE)

    return handler


FAULTS = {
    "401": (lambda r: r.send(401), ("upstream_rejected_credentials", "not_dispatched")),
    "403": (lambda r: r.send(403), ("upstream_permission_denied", "not_dispatched")),
    "400": (lambda r: r.send(400, b"Bad request"), ERRED),
    "500": (lambda r: r.send(500, b"\xff<html>"), ERRED),
    "rpc-error": (lambda r: r.error(-32000), ERRED),
    "drop": (lambda r: r.drop(), LOST),
    "cut-off": (cut_off_midway, LOST),
    "no-answer": (lambda r: r.write(b": bye\n\n"), LOST),
    "not-json": (lambda r: r.send(200, b"{oops"), UNRELAYABLE),
    "not-utf8": (
        lambda r: r.reply_raw(b'{"content":[{"type":"text","text":"\xff"}]}'),
        UNRELAYABLE,
    ),
    "not-object": (lambda r: r.reply([1]), UNRELAYABLE),
    "bad-content": (lambda r: r.reply({"content": "text"}), UNRELAYABLE),
    "too-deep": (lambda r: r.reply_raw(b'{"a":%s}' % (b"[" * 10**5 + b"]" * 10**5)), UNRELAYABLE),
    "unknown-type": (lambda r: r.reply({"resultType": "riddle"}), UNRELAYABLE),
    "other-id": (lambda r: r.send(200, {"jsonrpc": "2.0", "id": "x", "result": {}}), UNRELAYABLE),
    "huge-json": (endless("application/json"), UNRELAYABLE),
    "huge-event": (endless("text/event-stream"), UNRELAYABLE),
}
STREAMS = {
    "empty-first": b"id: 1\ndata:\n\ndata: \n\ndata: BODY\n\n",
    "comments": b": hello\n\n:\nretry: 5\nevent: message\n: inside\ndata: BODY\n\n",
    "crlf": b"event: message\r\ndata: BODY\r\n\r\n",
    "cr": b"event: message\rdata: BODY\r\r",
    "no-space": b"data:BODY\n\n",
    "bom": b"\xef\xbb\xbfdata: BODY\n\n",
    "multi-line": b"data: LINES\r\n\r\n",
    "other-event": b"event: heartbeat\ndata: tick\n\ndata: BODY\n\n",
    "notification": b'data: {"jsonrpc":"2.0","method":"notifications/odd"}\n\ndata: BODY\n\n',
}


def stream_as(template):
    def handler(request):
        answer = {"jsonrpc": "2.0", "id": request.id, "result": text_result("é\u2028ok")}
        body = json.dumps(answer, ensure_ascii=False).encode()
        lines = json.dumps(answer, indent=1).encode().replace(b"\n", b"\r\ndata: ")
        stream = template.replace(b"BODY", body).replace(b"LINES", lines)
        size = request.arguments["chunk"]
        for start in range(0, len(stream), size):
            request.write(stream[start : start + size])

    return handler


@pytest.fixture(scope="module")
def upstreams(start_module_upstream):
    started = {version: start_module_upstream(version) for version in (MODERN, LEGACY)}
    for upstream in started.values():
        for name, (handler, _) in FAULTS.items():
            upstream.add_tool(name, handler)
        for name, template in STREAMS.items():
            upstream.add_tool(name, stream_as(template))
    return started


@pytest.fixture(scope="module")
def agent(admin, upstreams):
    gateway = admin.create_gateway(compression="DISABLED")
    for version, upstream in upstreams.items():
        gateway.add(upstream, version)
    return gateway.agent()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_a_failed_call_says_what_happened_and_is_never_resent(agent, upstreams, version, fault):
    text(agent.call(f"{version}__echo"))  # a reused connection is where clients like to retry
    upstreams[version].requests.clear()

    result = agent.call(f"{version}__{fault}")

    assert failure(result) == FAULTS[fault][1]
    assert len(upstreams[version].received()) == 1
    assert result["resultType"] == "complete" and result["content"][0]["text"]
    assert meta(result, "failure")["schemaVersion"] == 1
    assert meta(result, "failure")["stage"] in ("credentials", "call", "result")
    assert meta(result, "invocation")["tool"]["originalName"] == fault
    assert text(agent.call(f"{version}__echo")) == "{}"


def test_a_result_is_not_lost_over_malformed_metadata(gateway, upstream):
    upstream.add_tool("sloppy", lambda request: request.reply(text_result("kept", _meta=7)))
    gateway.add(upstream)

    assert text(gateway.agent().call("up__sloppy")) == "kept"


def test_an_upstreams_error_code_and_message_are_passed_on(agent):
    result = agent.call(f"{LEGACY}__rpc-error")

    assert meta(result, "failure")["upstreamCode"] == -32000
    assert "Scripted error" in result["content"][0]["text"]


@pytest.mark.parametrize("chunk", [1, 4096])
@pytest.mark.parametrize("stream", STREAMS)
def test_every_legal_event_stream_is_understood(agent, stream, chunk):
    assert text(agent.call(f"{LEGACY}__{stream}", chunk=chunk)) == "é\u2028ok"


def test_a_dead_upstream_fails_only_its_own_calls_until_it_returns(gateway, start_upstream):
    dead, alive = start_upstream(), start_upstream()
    gateway.add(dead, "dead")
    gateway.add(alive, "alive")
    agent = gateway.agent(LEGACY)
    dead.stop()

    result = agent.call("dead__echo")

    assert failure(result) == ("upstream_unavailable", "not_dispatched")
    assert meta(result, "failure")["stage"] == "connect"
    assert "upstreamDurationMs" not in meta(result, "invocation")
    assert "dead__echo" in agent.tools() and text(agent.call("alive__echo")) == "{}"

    dead.start()

    assert text(agent.call("dead__echo")) == "{}"


def test_stuck_calls_to_one_upstream_do_not_hold_up_another(gateway, start_upstream):
    stuck, alive, release = start_upstream(), start_upstream(), threading.Event()
    stuck.add_tool("wait", lambda request: text_result(str(release.wait(60))))
    gateway.add(stuck, "stuck")
    gateway.add(alive, "alive")
    agent = gateway.agent()

    with ThreadPoolExecutor(110) as pool:  # more than a default connection pool holds
        calls = [pool.submit(agent.call, "stuck__wait") for _ in range(110)]
        try:
            stuck.wait_for(count=110)
            assert text(agent.call("alive__echo")) == "{}"
        finally:
            release.set()

    assert {text(call.result()) for call in calls} == {"True"}


def test_a_slow_call_times_out_with_an_unknown_outcome(gateway, upstream):
    upstream.add_tool("slow", lambda request: request.hang())
    gateway.add(upstream).change(timeoutSeconds=1)

    assert failure(gateway.agent().call("up__slow")) == ("timeout", "unknown")
    assert len(upstream.received()) == 1


@pytest.mark.parametrize("status", [404, 400])
def test_a_forgotten_session_is_opened_again(gateway, start_upstream, status):
    upstream = start_upstream(LEGACY)
    gateway.add(upstream)
    agent = gateway.agent()
    text(agent.call("up__echo"))
    forgotten = upstream.received()[-1].headers["Mcp-Session-Id"]

    def refuse_forgotten(request):
        if request.headers["Mcp-Session-Id"] == forgotten:
            request.error(-32000, "Bad Request: No valid session ID provided", status)

    upstream.intercept = refuse_forgotten
    upstream.requests.clear()

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: text(agent.call("up__echo")), range(8)))

    assert results == ["{}"] * 8
    assert len(upstream.received("initialize")) == 1
    assert len(upstream.received("notifications/initialized")) == 1


@pytest.mark.parametrize("eras", [(MODERN, LEGACY), (LEGACY, MODERN)])
def test_an_upstream_redeployed_in_the_other_era_keeps_working(gateway, start_upstream, eras):
    upstream, successor = map(start_upstream, eras)
    gateway.add(upstream)
    text(gateway.agent().call("up__echo"))

    upstream.handle = successor.handle

    assert text(gateway.agent().call("up__echo")) == "{}"


def test_a_session_that_is_always_lost_is_tried_just_twice(gateway, start_upstream):
    upstream = start_upstream(LEGACY)

    def lose(request):
        upstream.sessions.clear()
        request.error(-32600, "Session not found", 404)

    upstream.add_tool("lost", lose)
    gateway.add(upstream)

    assert gateway.agent().call("up__lost")["isError"] is True
    assert len(upstream.received()) == 2


def test_a_failed_handshake_dispatches_nothing_and_is_not_remembered(gateway, start_upstream):
    upstream = start_upstream(LEGACY)
    gateway.add(upstream)
    upstream.sessions.clear()
    upstream.intercept = lambda request: request.method == "initialize" and request.send(500)

    result = gateway.agent().call("up__echo")

    assert failure(result)[1] == "not_dispatched"
    assert meta(result, "failure")["stage"] == "initialize"

    upstream.intercept = None

    assert text(gateway.agent().call("up__echo")) == "{}"


@pytest.mark.parametrize(("method", "outcome"), [("ping", "result"), ("no/such", "error")])
def test_an_upstreams_own_request_is_answered_at_once(gateway, start_upstream, method, outcome):
    upstream = start_upstream(LEGACY)

    def ask_back(request):
        request.event({"id": "question", "method": method})
        [answer] = eventually(lambda: [r for r in upstream.requests if r.id == "question"])
        return text_result(str(outcome in answer.message))

    upstream.add_tool("ask", ask_back)
    gateway.add(upstream)

    assert text(gateway.agent().call("up__ask")) == "True"


def test_a_stream_closed_early_is_resumed_without_resending_the_call(gateway, start_upstream):
    upstream = start_upstream(LEGACY)
    upstream.add_tool("poll", lambda request: request.write(b"id: e1\nretry: 20\ndata:\n\n"))

    def resume(request):
        if request.headers["Last-Event-ID"] != "e1":
            return request.send(405)
        return request.event({"id": upstream.received()[-1].id, "result": text_result("resumed")})

    upstream.on("GET", resume)
    gateway.add(upstream)

    assert text(gateway.agent().call("up__poll")) == "resumed"
    assert len(upstream.received()) == 1
