"""The four protocol versions as a client meets them."""

import contextlib
import json
import socket

import pytest

from tests.support.clients.agent import messages, text
from tests.support.clients.http import expect, problem
from tests.support.protocol import LEGACY, LEGACY_VERSIONS, MCP, MODERN, VERSIONS

BATCHING = "2025-03-26"
LIMIT = 4 * 2**20


@pytest.fixture(scope="module")
def upstream(start_module_upstream):
    return start_module_upstream()


@pytest.fixture(scope="module")
def gateway(admin, upstream):
    gateway = admin.create_gateway(compression="DISABLED")
    gateway.add(upstream)
    return gateway


def echo_call(agent, **arguments):
    return agent.message("tools/call", {"name": "up__echo", "arguments": arguments})


def refusal(response):
    [answer] = messages(response)
    assert answer["jsonrpc"] == "2.0" and answer["error"]["message"]
    return response.status_code, answer["error"]["code"]


def test_discovery_offers_every_version(gateway):
    found = gateway.agent().result("server/discover")

    assert MODERN in found["supportedVersions"] and "tools" in found["capabilities"]
    assert set(found["supportedVersions"]) <= set(VERSIONS)
    assert found["instructions"]


@pytest.mark.parametrize("method", ["server/discover", "tools/list"])
def test_modern_lists_say_they_are_private_and_fresh(gateway, method):
    result = gateway.agent().result(method)

    assert (result["resultType"], result["ttlMs"]) == ("complete", 0)
    assert result["cacheScope"] == "private"
    assert result["_meta"][f"{MCP}serverInfo"]["name"]


@pytest.mark.parametrize("header", ["Mcp-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("value", [None, LEGACY, "=?base64?!?="])
def test_modern_headers_must_repeat_the_body(gateway, upstream, header, value):
    agent = gateway.agent()
    upstream.requests.clear()

    assert refusal(agent.post(echo_call(agent), {header: value})) == (400, -32020)
    assert upstream.requests == []


def test_an_encoded_name_header_is_decoded_before_comparing(gateway):
    agent = gateway.agent()

    response = agent.post(echo_call(agent), {"Mcp-Name": "=?base64?dXBfX2VjaG8=?="})

    assert text(next(messages(response))["result"]) == "{}"


@pytest.mark.parametrize("key", ["protocolVersion", "clientCapabilities"])
def test_modern_requests_need_their_meta(gateway, key):
    agent = gateway.agent()
    message = agent.message("tools/list")
    del message["params"]["_meta"][MCP + key]

    assert refusal(agent.post(message)) == (400, -32602)


def test_an_unknown_version_is_told_the_known_ones(gateway):
    agent = gateway.agent()
    message = agent.message("tools/list", {"_meta": {f"{MCP}protocolVersion": "2099-01-01"}})

    response = agent.post(message, {"Mcp-Protocol-Version": "2099-01-01"})

    assert refusal(response) == (400, -32022)
    data = response.json()["error"]["data"]
    assert data["requested"] == "2099-01-01" and MODERN in data["supported"]


@pytest.mark.parametrize(
    ("version", "method", "status"),
    [(MODERN, "no/such", 404), (MODERN, "ping", 404), (LEGACY, "no/such", 200)],
)
def test_an_unknown_method_is_said_to_be(gateway, version, method, status):
    agent = gateway.agent(version)

    assert refusal(agent.post(agent.message(method))) == (status, -32601)


@pytest.mark.parametrize("version", LEGACY_VERSIONS)
def test_a_legacy_client_gets_its_own_version(gateway, version):
    agent = gateway.agent(version)

    opened = agent.initialize()

    assert opened["protocolVersion"] == version and "tools" in opened["capabilities"]
    assert opened["serverInfo"]["name"] and opened["serverInfo"]["version"]
    assert agent.result("ping") == {}
    assert list(agent.tools()) == ["up__echo"]


@pytest.mark.parametrize("version", ["2024-11-05", "2099-01-01"])
def test_a_handshake_in_an_unknown_version_is_offered_the_newest_legacy_one(gateway, version):
    agent = gateway.agent(LEGACY)
    params = {
        "protocolVersion": version,
        "capabilities": {},
        "clientInfo": {"name": "", "version": ""},
    }

    assert agent.result("initialize", params)["protocolVersion"] == LEGACY


def test_a_legacy_request_in_an_unknown_version_is_a_400(gateway):
    agent = gateway.agent(LEGACY)

    assert agent.post(agent.message("ping"), {"Mcp-Protocol-Version": "1999"}).status_code == 400


def test_a_session_is_optional_but_cannot_be_forged(gateway):
    agent = gateway.agent(LEGACY)
    agent.initialize()

    def status(session_id):
        return agent.post(agent.message("ping"), {"Mcp-Session-Id": session_id}).status_code

    assert (status(agent.session_id), status(None)) == (200, 200)
    assert (status("x" + agent.session_id), status("forged"), status(b"\xff")) == (404, 404, 404)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_notification_gets_an_empty_202(gateway, version):
    agent = gateway.agent(version)
    notification = agent.message("notifications/cancelled", {"requestId": "unknown"})
    del notification["id"]

    assert expect(agent.post(notification), 202) is None


@pytest.mark.parametrize("request_id", [0, -1, 2**70, "", "7", 'quote " and é\n'])
def test_an_id_comes_back_as_it_was_sent(gateway, request_id):
    agent = gateway.agent()

    [answer] = messages(agent.post(echo_call(agent) | {"id": request_id}))

    assert answer["id"] == request_id and "result" in answer


def test_wrong_media_types_are_refused(gateway):
    agent = gateway.agent()

    def status(**headers):
        return agent.post(echo_call(agent), headers).status_code

    assert status(**{"Content-Type": "text/plain"}) == 415
    assert status(**{"Content-Type": "Application/JSON; charset=utf-8"}) == 200
    assert status(Accept="text/html") == 406


def test_a_client_that_accepts_only_streams_gets_one(gateway):
    agent = gateway.agent()

    response = agent.post(echo_call(agent), {"Accept": "text/event-stream"})

    assert response.headers["content-type"] == "text/event-stream"
    assert text(next(messages(response))["result"]) == "{}"


def test_a_batch_is_answered_message_by_message(gateway):
    agent = gateway.agent(BATCHING)
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call, ping, unknown = echo_call(agent, n=1), agent.message("ping"), agent.message("no/such")

    response = agent.post([call, notification, ping, unknown])

    answers = {answer["id"]: answer for answer in messages(response)}
    assert len(answers) == 3
    assert text(answers[call["id"]]["result"]) == '{"n": 1}'
    assert answers[ping["id"]]["result"] == {}
    assert answers[unknown["id"]]["error"]["code"] == -32601
    assert expect(agent.post([notification]), 202) is None


def test_a_batch_may_not_be_empty_or_hold_a_handshake(gateway):
    agent = gateway.agent(BATCHING)
    handshake = agent.message("initialize", {"protocolVersion": BATCHING, "capabilities": {}})

    assert refusal(agent.post([])) == (400, -32600)
    assert refusal(agent.post([handshake]))[1] == -32600


@pytest.mark.parametrize("version", [version for version in VERSIONS if version != BATCHING])
def test_later_versions_have_no_batches(gateway, version):
    agent = gateway.agent(version)

    assert refusal(agent.post([agent.message("tools/list")])) == (400, -32600)


@pytest.mark.parametrize("body", [b"", b'{"jsonrpc": ', b"hello", b'{"method": "\xff"}'])
def test_a_body_that_is_not_json_is_a_parse_error(gateway, body):
    assert refusal(gateway.agent(LEGACY).post(body)) == (400, -32700)


@pytest.mark.parametrize(
    "change",
    [
        {"id": None},
        {"id": 1.5},
        {"id": True},
        {"id": {}},
        {"jsonrpc": "1.0"},
        {"method": 7},
        {"method": [], "result": {}},
    ],
    ids=str,
)
def test_json_that_is_not_a_request_is_invalid(gateway, change):
    agent = gateway.agent(LEGACY)

    assert refusal(agent.post(agent.message("ping") | change)) == (400, -32600)


@pytest.mark.parametrize("body", [b"7", b"null", b"{}"])
def test_json_that_is_not_a_message_is_invalid(gateway, body):
    assert refusal(gateway.agent(LEGACY).post(body)) == (400, -32600)


@pytest.mark.parametrize("method", ["initialize", "tools/list", "tools/call"])
@pytest.mark.parametrize(
    "params",
    [[], "x", {"_meta": 7}, {"name": "up__echo", "_meta": {f"{MCP}protocolVersion": []}}],
    ids=str,
)
def test_params_of_the_wrong_shape_are_the_clients_error(gateway, method, params):
    agent = gateway.agent(LEGACY)

    status, code = refusal(agent.post(agent.message(method) | {"params": params}))

    assert status in (200, 400) and code in (-32600, -32602, -32020, -32022)


def post_with_raw_argument(agent, raw):
    message = echo_call(agent, value="RAW")
    body = json.dumps(message).encode().replace(b'"RAW"', raw)
    return agent.post(body, agent.headers(message))


@pytest.mark.parametrize("depth", [129, 500_000])
def test_deep_nesting_is_refused(gateway, upstream, depth):
    upstream.requests.clear()

    response = post_with_raw_argument(gateway.agent(), b"[" * depth + b"]" * depth)

    assert refusal(response) in [(400, -32700), (400, -32600)]
    assert upstream.requests == []


@pytest.mark.parametrize(
    "raw",
    [b"[" * 120 + b"]" * 120, b'"' + b'[{\\"' * 500 + b'\\\\"', b"[" + b"[]," * 500 + b"0]"],
    ids=["deep", "brackets in a string", "wide"],
)
def test_nesting_within_the_limit_is_served(gateway, raw):
    [answer] = messages(post_with_raw_argument(gateway.agent(), raw))

    assert json.loads(text(answer["result"])) == {"value": json.loads(raw)}


@pytest.mark.parametrize("server_name", ["server", "daphne_server"])
def test_the_body_limit_is_four_mebibytes(request, server_name):
    agent = request.getfixturevalue(server_name).admin.create_gateway().agent(LEGACY)
    ping = json.dumps(agent.message("ping")).encode()

    assert agent.post(ping.ljust(LIMIT)).status_code == 200
    problem(agent.post(ping.ljust(LIMIT + 1)), 413, "payload-too-large")


@pytest.mark.parametrize("plane", ["data", "control"])
@pytest.mark.parametrize("framing", ["declared", "chunked"])
def test_an_oversized_body_is_refused_before_it_ends(server, gateway, plane, framing):
    url, token = {
        "data": (gateway.endpoint(), gateway.token),
        "control": (f"{server.url}/v1/api-keys", server.admin.token),
    }[plane]
    length, start_of_body = {
        "declared": (f"Content-Length: {2**30}", b"{"),
        "chunked": ("Transfer-Encoding: chunked", b"%x\r\n" % 2**30 + b" " * (LIMIT + 1)),
    }[framing]
    head = (
        f"POST {url.removeprefix(server.url)} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n{length}\r\n\r\n"
    )

    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(head.encode())
        with contextlib.suppress(ConnectionError):  # the refusal may come while we still send
            connection.sendall(start_of_body)

        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
