"""Who gets past the door of the MCP endpoint."""

import json

import pytest

from tests.support.clients.agent import Agent, text
from tests.support.clients.http import expect, http, problem


@pytest.fixture(scope="module")
def upstream(start_module_upstream):
    return start_module_upstream()


@pytest.fixture(scope="module")
def gateway(admin, upstream):
    gateway = admin.create_gateway()
    gateway.add(upstream)
    return gateway


def ask(agent, headers=None):
    return agent.post(agent.message("tools/call", {"name": "up__echo"}), headers)


def test_a_key_works_in_either_header_or_both(gateway):
    agent, token = gateway.agent(), gateway.token

    assert ask(agent, {"Authorization": f"bearer {token}"}).status_code == 200
    assert ask(agent, {"Authorization": None, "X-Api-Key": token}).status_code == 200
    assert ask(agent, {"X-Api-Key": token}).status_code == 200


def test_anything_but_one_valid_key_is_a_401(admin, gateway, upstream):
    agent, token = gateway.agent(), gateway.token
    upstream.requests.clear()

    for headers in (
        {"Authorization": None},
        {"Authorization": "Bearer"},
        {"Authorization": f"Basic {token}"},
        {"Authorization": f"Bearer {token}x"},
        {"Authorization": f"Bearer {token.partition('.')[0]}."},
        {"Authorization": f"Bearer iris_{'0' * 32}.{token.partition('.')[2]}"},
        {"Authorization": f"Bearer {admin.token}"},
        {"Authorization": b"Bearer iris_\xff.\xfe"},
        {"X-Api-Key": gateway.create_key()["token"]},
    ):
        response = ask(agent, headers)

        problem(response, 401, "authentication-failed")
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert upstream.requests == []


def test_a_request_held_open_does_not_outlive_its_key(admin, gateway):
    key = gateway.create_key()
    agent = gateway.agent(token=key["token"])
    message = agent.message("tools/call", {"name": "up__echo"})

    def revoked_midway():
        body = json.dumps(message).encode()
        yield body[:1]
        assert agent.status() == 200
        expect(admin.delete(f"/v1/api-keys/{key['keyId']}"), 204)
        yield body[1:]

    assert agent.post(revoked_midway(), agent.headers(message)).status_code == 401


def test_refusals_come_in_the_order_401_404_403(admin, stranger, gateway):
    nowhere = gateway.endpoint().replace(gateway.id, "gw_" + "0" * 32)
    foreign, ungranted = stranger.create_gateway(), admin.create_gateway()

    problem(ask(Agent(nowhere, "wrong")), 401, "authentication-failed")
    problem(ask(Agent(nowhere, gateway.token)), 404, "gateway-not-found")
    problem(ask(foreign.agent(token=gateway.token)), 404, "gateway-not-found")
    problem(ask(ungranted.agent(token=gateway.token)), 403, "insufficient-permissions")
    assert ask(Agent(nowhere.replace("gw_", "%00"), gateway.token)).status_code == 404


def test_a_foreign_host_or_origin_is_refused(server, gateway):
    agent = gateway.agent()

    for headers in (
        {"Host": "rebound.test"},
        {"Origin": "http://rebound.test"},
        {"Origin": "http://127.0.0.1.rebound.test"},
        {"Origin": "http://["},
        {"Origin": "null"},
    ):
        assert ask(agent, headers).status_code == 403, headers
    assert ask(agent, {"Origin": server.url}).status_code == 200
    assert ask(agent, {"Host": f"localhost:{server.port}"}).status_code == 200


def test_the_control_plane_refuses_a_foreign_host_too(admin):
    assert admin.get("/gateways", headers={"Host": "rebound.test"}).status_code in (400, 403)


def test_nothing_of_the_callers_request_headers_reaches_the_upstream(gateway, upstream):
    private = {"X-Api-Key": gateway.token, "Cookie": "a=private", "X-Forwarded-For": "private"}

    assert ask(gateway.agent(), private).status_code == 200

    received = upstream.received()[-1]
    assert gateway.token not in f"{received.headers}{received.body}"
    assert "private" not in str(received.headers)


def test_an_upstreams_cookie_is_not_replayed_for_other_callers(gateway, start_upstream):
    upstream = start_upstream()
    upstream.add_tool("login", lambda r: r.reply({"content": []}, {"Set-Cookie": "user=ann"}))
    gateway.add(upstream, "site", mcp={"endpoint": f"http://localhost:{upstream.port}/mcp"})

    gateway.agent().call("site__login")
    text(gateway.agent().call("site__echo"))

    assert upstream.received()[-1].headers["Cookie"] is None


def test_other_verbs_are_a_405_that_names_post(gateway):
    for verb in ("PUT", "DELETE"):
        response = http.request(verb, gateway.endpoint(), headers=gateway.agent().headers())

        assert response.status_code == 405 and "POST" in response.headers["allow"]


def test_a_get_is_a_405_or_a_lasting_stream(gateway):
    agent = gateway.agent("2025-11-25")
    agent.initialize()

    with http.stream("GET", agent.url, headers=agent.headers()) as response:
        streams = response.headers.get("content-type", "").startswith("text/event-stream")
        assert response.status_code == (200 if streams else 405)
