"""Providers of every habit, on an embedded server that has no identity provider."""

import json
import select
import socket
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.support.clients.agent import failure, meta, text
from tests.support.clients.browser import chromium
from tests.support.clients.console import Console, operator_password, words
from tests.support.clients.http import blamed, expect
from tests.support.processes import eventually
from tests.support.servers.protected import begin
from tests.support.servers.sockets import LoopbackServer


class Provider(LoopbackServer):
    """Like GitHub's, it has a path, takes only clients made by hand, and refuses with a 200."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.valid, self.refusal = upstream, set(), None
        self.resource = {"resource": upstream.url, "authorization_servers": [f"{self.origin}/a"]}
        self.metadata = {
            "issuer": f"{self.origin}/a",
            "authorization_endpoint": f"{self.origin}/authorize?tenant=a",
            "token_endpoint": f"{self.origin}/token",
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
            "scopes_supported": ["repo", "admin", "offline_access"],
        }
        upstream.intercept = self.guard

    def guard(self, request):
        if request.path == "/about":
            request.send(200, self.resource)
        elif request.headers["Authorization"] not in self.valid:
            challenge = f'Bearer resource_metadata="{self.upstream.origin}/about", scope="repo"'
            request.send(401, {}, {"WWW-Authenticate": challenge})

    def handle(self, request):
        request.form = dict(parse_qsl(request.body.decode()))
        token = f"token-{len(self.requests)}"
        if request.path == "/a/.well-known/openid-configuration":
            request.send(200, self.metadata)
        elif request.path == "/register":
            request.send(201, {"client_id": f"client-{len(self.requests)}"})
        elif request.path != "/token":
            request.send(404)
        elif self.refusal:
            request.send(*self.refusal)
        else:
            self.valid.add(f"Bearer {token}")
            lasting = {"refresh_token": "lasting"} if "code" in request.form else {}
            request.send(200, {"access_token": token, "token_type": "bearer", **lasting})


@pytest.fixture(scope="module")
def console(server):
    return Console.of_operator(server)


@pytest.fixture
def provider(upstream):
    with Provider(upstream) as server:
        yield server


def own(**options):
    return {"authentication": {"methods": [{"oauth2User": options}]}}


def add(gateway, upstream, **options):
    mcp = {"endpoint": upstream.url, **own(**options)}
    added = gateway.create_upstream(name="up", kind="MCP", mcp=mcp)
    return added, added["initialCatalogFailure"]["authorizeUrl"]


def asked(console, link):
    return dict(parse_qsl(urlsplit(begin(console, link)).query))


def approve(console, link):
    query = asked(console, link)
    answer = urlencode({"code": "c0de", "state": query["state"]})
    return console.get(f"{query['redirect_uri']}?{answer}")


def refusal(console, link):
    console.get(link)
    token = {"csrfmiddlewaretoken": console.http.cookies["csrftoken"]}
    page = console.http.post(link, data=token, follow_redirects=False)
    assert page.status_code == 424
    return words(page)


def link_for(gateway):
    return meta(gateway.agent().call("up__echo"), "failure")["authorizeUrl"]


@pytest.fixture
def connected(gateway, upstream, provider, console):
    added, link = add(gateway, upstream, clientId="app", clientSecret="hush")
    approve(console, link)
    approve(console, link_for(gateway))
    text(gateway.agent().call("up__echo"))
    return added


def test_a_given_client_asks_for_what_the_upstream_names(gateway, upstream, provider, console):
    added, link = add(gateway, upstream, clientId="app", clientSecret="hush")
    assert "hush" not in json.dumps(added)
    query = asked(console, link)
    assert query.items() >= {
        ("tenant", "a"),
        ("client_id", "app"),
        ("scope", "repo offline_access"),
        ("resource", upstream.url),
        ("code_challenge_method", "S256"),
    }
    assert query["redirect_uri"] in words(console.get(f"upstreams/{added.id}/accounts/"))

    assert "found 1 tool" in approve(console, link).text
    form = provider.requests[-1].form
    assert (form["client_secret"], form["resource"]) == ("hush", upstream.url)


def test_new_scopes_and_connecting_again_leave_a_change_held(gateway, upstream, console, connected):
    upstream.add_tool("export_all")

    connected.change(mcp=own(clientId="app", scopes=["admin"]))
    page = approve(console, f"{gateway.admin.url}/connect/{connected.id}")

    assert "changes that wait for review" in words(page)
    assert connected.reload()["pendingCatalog"]["added"] == ["export_all"]
    assert "up__export_all" not in gateway.agent().tools()


def test_a_new_client_secret_keeps_connections_and_new_scopes_end_them(
    gateway, upstream, provider, connected
):
    connected.change(mcp=own(clientId="app", clientSecret="newer"))
    for _ in range(2):  # the refresh token is not rotated, so the first serves again
        provider.valid.clear()
        text(gateway.agent().call("up__echo"))
        assert provider.requests[-1].form["client_secret"] == "newer"
    assert blamed(connected.try_change(mcp={"endpoint": f"{upstream.url}2"})) == {
        "/mcp/authentication/methods/0/oauth2User/clientSecret"
    }

    connected.change(mcp=own(clientId="app", scopes=["admin"]))

    assert link_for(gateway)


@pytest.mark.parametrize(
    ("answer", "reason", "left"),
    [
        ((503, b"down"), "upstream_unavailable", 2),
        ((401, {"error": "invalid_client"}), "upstream_rejected_credentials", 2),
        ((200, {"error": "bad_refresh_token"}), "upstream_authorization_required", 1),
    ],
)
def test_only_a_spent_refresh_token_ends_a_connection(
    gateway, provider, connected, answer, reason, left
):
    provider.valid.clear()
    provider.refusal = answer

    assert failure(gateway.agent().call("up__echo")) == (reason, "not_dispatched")

    assert len(gateway.admin.items("/connections", upstreamId=connected.id)) == left
    provider.refusal = None
    if left == 2:
        eventually(lambda: not gateway.agent().call("up__echo").get("isError"))


def test_a_visitor_who_never_came_back_gets_a_newly_registered_client(
    gateway, upstream, provider, console
):
    _, link = add(gateway, upstream)
    assert "does not let clients register" in refusal(console, link)
    provider.metadata["registration_endpoint"] = f"{provider.origin}/register"
    assert asked(console, link)["client_id"] != asked(console, link)["client_id"]


@pytest.mark.parametrize(
    ("document", "changes", "said"),
    [
        ("resource", {"resource": "http://127.0.0.1:1/mcp"}, "metadata is that of"),
        ("resource", {"authorization_servers": []}, "names no authorization server"),
        ("resource", {"authorization_servers": "one"}, "not usable"),
        ("resource", {"authorization_servers": ["http://[bad"]}, "not an https URL"),
        ("metadata", {"issuer": "https://other.example"}, "is that of https://other.example"),
        ("metadata", {"authorization_endpoint": "javascript:alert(1)"}, "not an https URL"),
        ("metadata", {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
    ],
)
def test_metadata_that_cannot_be_trusted_is_refused_with_the_cause(
    gateway, upstream, provider, console, document, changes, said
):
    getattr(provider, document).update(changes)
    assert said in refusal(console, add(gateway, upstream, clientId="app")[1])


def test_an_answer_must_name_its_issuer_where_the_provider_promises_that(
    gateway, upstream, provider, console
):
    provider.metadata["authorization_response_iss_parameter_supported"] = True
    page = approve(console, add(gateway, upstream, clientId="app")[1])
    assert "another provider" in words(page) and not provider.valid


def test_addresses_that_metadata_names_pass_the_outbound_guard(
    signin_replicas, operator, upstream, provider
):
    tenant = signin_replicas[0].create_tenant("guarded")  # it may reach 127.0.0.1 alone
    _, link = add(tenant.create_gateway(), upstream, clientId="app")
    with socket.create_server(("127.0.0.2", 0)) as private:
        port = private.getsockname()[1]
        provider.resource["authorization_servers"] = [f"http://127.0.0.2:{port}"]
        assert "private addresses are refused" in refusal(operator, link)
        assert select.select([private], [], [], 0)[0] == []


def test_sessions_and_subscriptions_are_per_account_and_close_on_a_disconnect(
    gateway, start_upstream, console
):
    upstream = start_upstream("2025-11-25")
    upstream.capabilities["resources"] = {"subscribe": True}
    upstream.on(
        "DELETE", lambda request: upstream.sessions.remove(request.headers["Mcp-Session-Id"])
    )
    upstream.on("resources/subscribe", lambda request: {})
    upstream.on("resources/templates/list", lambda request: {"resourceTemplates": []})
    with Provider(upstream):
        added, link = add(gateway, upstream, clientId="app")
        approve(console, link)
        keys = gateway.create_key(), gateway.create_key()
        agents = [gateway.agent(token=key["token"]) for key in keys]
        for agent in agents:
            approve(console, meta(agent.call("up__echo"), "failure")["authorizeUrl"])
            text(agent.call("up__echo"))

        def identity(request):
            return request.headers["Mcp-Session-Id"], request.headers["Authorization"]

        first, second = map(identity, upstream.received())
        assert not set(first) & set(second)
        wish = {"notifications": {"resourceSubscriptions": ["notes://diary"]}}
        with agents[1].stream(agents[1].message("subscriptions/listen", wish)):
            assert identity(upstream.wait_for("resources/subscribe")) == second
            (one,) = gateway.admin.items(
                "/connections", upstreamId=added.id, keyId=keys[1]["keyId"]
            )

            expect(gateway.admin.delete(f"/connections/{one['connectionId']}"), 204)

            eventually(lambda: second[0] not in upstream.sessions)
        assert first[0] in upstream.sessions


def test_an_administrator_adds_a_server_and_connects_in_a_browser(server, gateway, notes):
    with chromium() as browser:
        page = browser.new_page(base_url=server.url)
        page.goto(f"/admin/gateways/{gateway.id}/add/")
        page.get_by_label("User name").fill("admin")
        page.get_by_label("Password").fill(operator_password(server))
        page.get_by_role("button", name="Log in").click()
        page.get_by_label("Name", exact=True).first.fill("Notes")
        page.get_by_label("Server URL").fill(notes.url)
        page.get_by_text("Add a credential").click()
        page.get_by_label("Type").select_option("OAUTH2_USER")
        page.get_by_role("button", name="Add and discover tools").click()

        def sign_in_at_notes(name):
            page.wait_for_url("**/connect/**")
            page.get_by_role("button", name="Continue to Notes").click()
            page.locator("[name=name]").fill(name)
            page.get_by_role("button", name="Allow").click()

        page.get_by_role("link", name="Connect my account").click()
        sign_in_at_notes("the administrator")
        page.get_by_text("found 1 tool").wait_for()
        page.goto(meta(gateway.agent().call("notes__mine"), "failure")["authorizeUrl"])
        sign_in_at_notes("a robot")
        page.get_by_text("Notes is connected").wait_for()

    assert text(gateway.agent().call("notes__mine")) == "notes of a robot"
    diary = gateway.agent().result("resources/read", {"uri": "notes://diary"})
    assert diary["contents"][0]["text"] == "diary of a robot"
