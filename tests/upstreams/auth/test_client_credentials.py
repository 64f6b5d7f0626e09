import base64
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from tests.support.clients.agent import failure, text
from tests.support.clients.http import blamed
from tests.support.processes import eventually
from tests.support.protocol import MODERN
from tests.support.servers.sockets import LoopbackServer
from tests.upstreams.mcp.transports.test_old_sse import SSE, OldServer

SECRET = "s3cret+/="
METHOD = "/mcp/authentication/methods/0/oauth2ClientCredentials"


class Issuer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.lifetime, self.valid, self.refuse = 3600, set(), lambda request: None

    def handle(self, request):
        request.form = dict(parse_qsl(request.body.decode()))
        if refusal := self.refuse(request):
            return request.send(*refusal)
        token = f"token-{len(self.requests)}"
        self.valid.add(f"Bearer {token}")
        time.sleep(0.1)  # so that concurrent calls meet
        return request.send(200, {"access_token": token, "expires_in": str(self.lifetime)})

    def guard(self, request):
        if request.headers["Authorization"] not in self.valid:
            request.send(401, {"error": "invalid_token"})

    def settings(self, **changes):
        method = {"tokenUrl": f"{self.origin}/token", "clientId": "gw", "clientSecret": SECRET}
        method = {name: value for name, value in (method | changes).items() if value}
        return {"authentication": {"methods": [{"oauth2ClientCredentials": method}]}}


@pytest.fixture
def issuer(upstream):
    with Issuer() as server:
        upstream.intercept = server.guard
        yield server


def at_once(agent, count=12):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda n: text(agent.call("up__echo", n=n)), range(count)))


@pytest.mark.parametrize("version", [MODERN, "2025-06-18"])
def test_concurrent_calls_share_a_token_and_one_new_one_after_a_401(
    gateway, start_upstream, issuer, version
):
    upstream = start_upstream(version)
    upstream.intercept = issuer.guard
    added = gateway.add(upstream, mcp=issuer.settings(scopes=["read", "write"]))
    (asked,) = issuer.requests
    assert asked.form == {
        "grant_type": "client_credentials",
        "scope": "read write",
        "resource": upstream.url,
    }
    assert base64.b64decode(asked.headers["Authorization"][6:]) == b"gw:s3cret%2B%2F%3D"
    assert "s3cret" not in str(added.reload())

    at_once(gateway.agent())
    at_once(gateway.agent())
    assert len(issuer.requests) == 2

    issuer.valid.clear()
    assert at_once(gateway.agent()) == [f'{{"n": {n}}}' for n in range(12)]
    assert len(issuer.requests) == 3


def test_an_old_sse_server_gets_a_new_token_while_its_stream_stays_open(gateway, issuer):
    server = OldServer()
    serve = server.handle
    server.handle = lambda request: issuer.guard(request) or request.answered or serve(request)
    with server:
        gateway.add(server, mcp=SSE | issuer.settings())
        text(gateway.agent().call("up__echo"))
        issuer.valid.clear()
        text(gateway.agent().call("up__echo"))
    assert (len(server.calls), len(server.streams), len(issuer.requests)) == (2, 2, 3)


def test_a_token_is_renewed_before_it_expires(gateway, upstream, issuer):
    issuer.lifetime = 2
    gateway.add(upstream, mcp=issuer.settings())
    agent = gateway.agent()

    def uses_the_next_token():
        text(agent.call("up__echo"))
        return upstream.received()[-1].headers["Authorization"] == "Bearer token-3"

    eventually(uses_the_next_token)  # though the Upstream never refused the last


def test_an_upstream_that_refuses_every_token_is_asked_twice_and_no_more(gateway, upstream, issuer):
    gateway.add(upstream, mcp=issuer.settings())
    text(gateway.agent().call("up__echo"))
    upstream.intercept = lambda request: request.send(401)

    result = gateway.agent().call("up__echo")

    assert failure(result) == ("upstream_rejected_credentials", "not_dispatched")
    assert (len(upstream.received()), len(issuer.requests)) == (3, 3)


def test_a_provider_may_want_the_secret_in_the_form_and_no_resource(gateway, upstream, issuer):
    def refuse(request):
        if request.form.get("client_secret") != SECRET:
            return 401, {"error": "invalid_client"}
        return "resource" in request.form and (400, {"error": "invalid_target"})

    issuer.refuse = refuse
    gateway.add(upstream, mcp=issuer.settings())
    text(gateway.agent().call("up__echo"))
    issuer.valid.clear()
    before = len(issuer.requests)

    text(gateway.agent().call("up__echo"))

    assert len(issuer.requests) == before + 1


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [
        ((401, {"error": "invalid_client", "error_description": SECRET}), 422, "invalid_client"),
        ((200, {"error": "bad_client"}), 422, "bad_client"),
        ((200, {"access_token": "two\r\nlines"}), 424, "not usable"),
        ((200, b"<html>"), 424, "without a JSON object"),
        ((302, b"", {"Location": "/elsewhere"}), 424, "302"),
    ],
)
def test_a_token_endpoint_that_fails_is_named_without_the_secret(
    gateway, upstream, issuer, answer, status, said
):
    issuer.refuse = lambda request: answer
    mcp = {"endpoint": upstream.url, **issuer.settings()}

    problem = gateway.create_upstream(name="up", kind="MCP", mcp=mcp)["initialCatalogFailure"]

    assert problem["status"] == status and said in problem["detail"], problem
    assert SECRET not in problem["detail"]
    assert not upstream.requests
    assert {request.path for request in issuer.requests} == {"/token"}


def test_calls_fail_unsent_while_the_provider_is_down_and_then_recover(gateway, upstream, issuer):
    gateway.add(upstream, mcp=issuer.settings())
    issuer.stop()
    assert failure(gateway.agent().call("up__echo")) == ("upstream_unavailable", "not_dispatched")
    issuer.start()
    eventually(lambda: not gateway.agent().call("up__echo").get("isError"))


def test_the_secret_is_kept_but_never_for_a_new_address(gateway, upstream, issuer):
    added = gateway.add(upstream, mcp=issuer.settings())
    added.change(mcp=issuer.settings(clientSecret=None, scopes=["read"]))
    added.change(mcp=added["mcp"])

    moved = issuer.settings(clientSecret=None, tokenUrl=f"{issuer.origin}/other")
    assert blamed(added.try_change(mcp=moved)) == {f"{METHOD}/clientSecret"}
    assert blamed(added.try_change(mcp={"endpoint": f"{upstream.url}2"})) == {
        f"{METHOD}/clientSecret"
    }


def test_bad_settings_are_refused_by_place(gateway, upstream, issuer, stranger):
    def faults(owner, mcp):
        body = {"name": "up", "kind": "MCP", "mcp": {"endpoint": upstream.url, **mcp}}
        return blamed(owner.admin.post(f"{owner.path}/upstreams", body))

    assert faults(gateway, issuer.settings(tokenUrl="ftp://x", scopes=["a b"])) == {
        f"{METHOD}/tokenUrl",
        f"{METHOD}/scopes/0",
    }
    both = issuer.settings()
    both["authentication"]["methods"].append({"oauth2User": {}})
    assert faults(gateway, both) == {"/mcp/authentication/methods/1"}
    assert f"{METHOD}/tokenUrl" in faults(stranger.create_gateway(), issuer.settings())
    assert not issuer.requests
