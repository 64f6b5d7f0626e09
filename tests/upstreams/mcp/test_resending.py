"""A request is sent again only on proof that the Upstream turned it away unread."""

import pytest

from tests.support.clients.agent import failure, text
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.talkative import session_of
from tests.support.servers.upstream import text_result
from tests.upstreams.auth.test_client_credentials import Issuer
from tests.upstreams.mcp.transports.test_old_sse import SSE, OldServer

# As a server's own code may give them, with the request's id.
REFUSALS = [
    (404, -32001, "Session not found"),
    (404, -32600, "Not Found: Session has been terminated"),
    (404, -32600, "Not Found: Invalid or expired session ID"),
    (400, -32600, "Bad Request: Missing session ID"),
    (400, -32000, "Bad Request: Server not initialized"),
    (400, -32000, "Bad Request: No valid session ID provided"),
    (400, -32000, "Bad Request: Mcp-Session-Id header is required"),
    (400, -32000, "Bad Request: Unsupported protocol version: 1 (supported versions: 2)"),
    (400, -32020, "Headers and body disagree"),
]


def answering(status, code, message, *, by_id=True):
    """Without a code, the message is the whole body."""
    if code is None:
        return lambda request: request.send(status, message.encode())
    if by_id:
        return lambda request: request.error(code, message, status)
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
    return lambda request: request.send(status, body)


@pytest.fixture(scope="module")
def served(server, start_module_upstream):
    gateway, upstream = server.admin.create_gateway(), start_module_upstream(LEGACY)
    upstream.add_tool("pay")
    gateway.add(upstream)
    return gateway.agent(), upstream


@pytest.fixture
def shop(served):
    """An agent with an open session, and the legacy server whose tool `pay` a test scripts."""
    agent, upstream = served
    upstream.intercept = None
    text(agent.call("up__echo"))
    upstream.requests.clear()
    return served


@pytest.mark.parametrize(
    "answer",
    [
        (400, -32000, "checkout session could not be closed"),
        (400, -32603, "Card reader not initialized"),
        (400, -32602, "The bank refused our protocol version"),
        (400, -32602, "_meta.invoice was not stored"),
        (400, -32000, "Invalid session ID"),
        (400, None, "The payment session has expired"),
        (404, -32000, "checkout session not found"),
        (404, -32001, "No such order"),
        (404, None, "No such order"),
        (404, None, '{"detail": "No such order"}'),
        (500, -32603, "Session not found"),
        *REFUSALS,
    ],
)
def test_a_call_that_may_have_run_fails_and_the_next_has_a_new_session(shop, answer):
    agent, upstream = shop
    upstream.add_tool("pay", answering(*answer))

    assert failure(agent.call("up__pay")) == ("upstream_error", "unknown")
    assert text(agent.call("up__echo")) == "{}"

    paid, following = upstream.received()
    assert session_of(paid) != session_of(following)


@pytest.mark.parametrize("answer", [(400, -32602, "Too much"), (500, -32603, "ORM session failed")])
def test_an_error_that_suggests_no_lost_session_keeps_it(shop, answer):
    agent, upstream = shop
    upstream.add_tool("pay", answering(*answer))

    failure(agent.call("up__pay"))
    text(agent.call("up__echo"))

    paid, following = upstream.received()
    assert session_of(paid) == session_of(following)


@pytest.mark.parametrize(
    "refusal",
    [
        (404, None, ""),
        (404, None, "Session not found"),
        (400, None, "Bad Request: No valid session ID provided"),
        *REFUSALS,
    ],
)
def test_a_call_that_a_transport_refused_is_sent_again(shop, refusal):
    agent, upstream = shop
    answers = iter([answering(*refusal, by_id=False), lambda request: text_result("paid")])
    upstream.add_tool("pay", lambda request: next(answers)(request))

    assert text(agent.call("up__pay")) == "paid"


@pytest.mark.parametrize("refusal", [(404, None, "<h1>Nothing here</h1>"), *REFUSALS])
def test_a_refusal_that_a_ping_gets_too_is_the_transports(shop, refusal):
    agent, upstream = shop
    lost, refuse = set(upstream.sessions), answering(*refusal)
    upstream.add_tool("pay", text_result("paid"))
    upstream.intercept = lambda request: session_of(request) in lost and refuse(request)

    assert text(agent.call("up__pay")) == "paid"


@pytest.mark.parametrize(
    "answer",
    [
        (400, -32000, "session closed"),
        (400, None, "bad session"),
        (400, -32022, "Unsupported protocol version"),
    ],
)
def test_a_modern_upstreams_error_is_not_taken_for_a_lost_session(gateway, start_upstream, answer):
    upstream = start_upstream(MODERN)
    upstream.add_tool("pay", answering(*answer))
    gateway.add(upstream)

    assert failure(gateway.agent().call("up__pay")) == ("upstream_error", "unknown")
    assert len(upstream.received()) == 1


def test_old_sse_does_not_send_again_what_may_have_run(gateway):
    class Checkout(OldServer):
        def handle(self, request):
            if b"tools/call" not in request.body or len(self.calls) > 0:
                return super().handle(request)
            self.calls.append("paid")
            return request.send(400, b"checkout session could not be closed")

    with Checkout() as old:
        gateway.add(old, mcp=SSE)
        agent = gateway.agent()

        assert failure(agent.call("up__echo")) == ("upstream_error", "unknown")
        assert old.calls == ["paid"]
        assert text(agent.call("up__echo")) == "heard"


@pytest.mark.parametrize(("status", "oauth"), [(401, True), (401, False), (403, False)])
def test_a_tools_own_401_or_403_is_neither_sent_again_nor_called_undispatched(
    gateway, upstream, status, oauth
):
    upstream.add_tool("pay", answering(status, -32000, "The bank refused the receipt"))
    with Issuer() as issuer:
        gateway.add(upstream, mcp=issuer.settings() if oauth else {})

        assert failure(gateway.agent().call("up__pay"))[1] == "unknown"
        assert len(upstream.received()) == 1


def test_a_call_on_a_reused_connection_that_drops_is_not_sent_again(gateway, upstream):
    upstream.add_tool("pay", lambda request: request.drop())
    gateway.add(upstream)
    agent = gateway.agent()
    text(agent.call("up__echo"))

    assert failure(agent.call("up__pay")) == ("connection_lost", "unknown")
    assert [one.params["name"] for one in upstream.received()] == ["echo", "pay"]
