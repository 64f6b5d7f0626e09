"""The gateway as the OAuth server of MCP clients, in front of one application."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.clients.agent import text
from tests.support.clients.console import words
from tests.support.clients.http import expect, http
from tests.support.clients.people import OAuthClient, Visitor, apply, query_of
from tests.support.network import Authority
from tests.support.servers.sockets import LoopbackServer


@pytest.fixture
def client(office):
    return OAuthClient(office)


@pytest.fixture
def visitor(visit):
    return visit("Everyone")


@pytest.fixture
def database(signin_replicas):
    url = signin_replicas[0].env["CONTEXTGW_DATABASE_URL"]
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def pass_time(database):
    """Move all that is stored of a visitor's sign-ins into the past."""

    def move(visitor, interval):
        for table, columns in [
            ("signin_confirmation", ["at", "asked_at"]),
            ("signin_authorization", ["created_at", "renewed_at"]),
        ]:
            changes = ", ".join(f"{name} = {name} - interval '{interval}'" for name in columns)
            owner = "person_id = (SELECT id FROM gateways_person WHERE subject = %s)"
            database.execute(f"UPDATE {table} SET {changes} WHERE {owner}", [visitor.login])

    return move


def error(response):
    assert response.status_code in (400, 401), response.text
    return response.json()["error"]


def status(gateway, tokens, server=None):
    return gateway.agent(token=tokens["access_token"], server=server).status()


def test_tokens_work_and_refresh_on_any_replica(client, visitor, office, signin_replicas):
    answer = visitor.decide(client.address(scope="mcp offline_access"))
    assert (answer["state"], answer["iss"]) == ("the-state", client.url)
    first = expect(client.redeem(answer["code"], server=signin_replicas[1]), 200)

    second = expect(client.refresh(first, scope="mcp offline_access"), 200)

    assert second["refresh_token"] != first["refresh_token"]
    for replica in signin_replicas:
        agent = office.agent(token=second["access_token"], server=replica)
        assert text(agent.call("up__echo")) == "heard"
    assert office.agent(token=second["refresh_token"]).status() == 401


def test_signing_in_and_refreshing_leave_the_workers_records_alone(
    client, visitor, database, pass_time
):
    generations = "SELECT name, value FROM gateways_generation ORDER BY name"
    before = database.execute(generations).fetchall()

    tokens = client.sign_in(visitor)
    pass_time(visitor, "1 hour")
    expect(client.refresh(tokens), 200)

    assert database.execute(generations).fetchall() == before
    assert "idp-refresh" not in str(database.execute("TABLE signin_confirmation").fetchall())


def test_known_and_made_up_tokens_need_neither_the_database_nor_the_provider(
    client, visitor, office, idp, database
):
    ours, theirs = client.sign_in(visitor)["access_token"], idp.token(visitor.login)
    agents = [office.agent(token=token) for token in (ours, theirs)]
    assert [agent.status() for agent in agents] == [200, 200]
    asked = len(idp.requests)

    with database.transaction():
        database.execute("LOCK gateways_person, signin_authorization, signin_subjectgrant")
        assert [text(agent.call("up__echo")) for agent in agents] == ["heard"] * 2
        for token in (ours[:-4] + "AAAA", theirs[:-8] + "AAAAAAAA"):
            assert office.agent(token=token).status() == 401

    assert len(idp.requests) == asked


def test_a_token_opens_only_the_gateway_that_was_agreed_to(client, visitor, office, branch, idp):
    apply(branch, idp, subject=visitor.login)
    tokens = client.sign_in(visitor)

    assert (status(office, tokens), status(branch, tokens)) == (200, 401)
    assert error(client.refresh(tokens, resource=branch["mcpEndpoint"])) == "invalid_target"


def test_nobody_signs_in_to_another_tenants_gateway_or_learns_its_name(visitor, branch):
    client = OAuthClient(branch)

    page = visitor.go(client.address())

    assert page.status_code == 403 and "Branch" not in page.text
    assert visitor.decide(client.address(), gateway=branch.id)["error"] == "access_denied"


def test_a_client_that_names_no_resource_gets_the_gateway_that_the_person_picks(
    client, visitor, office, company
):
    other = company.create_gateway()
    code = visitor.decide(client.address(resource=None), gateway=other.id)["code"]
    tokens = expect(client.redeem(code, resource=None), 200)
    assert (status(other, tokens), status(office, tokens)) == (200, 401)


def test_each_client_needs_the_persons_consent(client, visitor, office):
    client.sign_in(visitor)
    second = OAuthClient(office, client_name="<i>Second</i>", redirect_uris=["cursor://mcp/back"])
    address = second.address(redirect_uri=None)

    page = visitor.go(address)

    assert "<i>Second</i>" in words(page) and "cursor: links" in words(page)
    assert visitor.go(address, {"allow": "", "gateway": office.id}).status_code == 403
    refusal = visitor.decide(address, "deny")
    assert refusal["error"] == "access_denied" and "code" not in refusal


def test_a_long_request_outlasts_the_way_to_the_identity_provider(client, visit):
    state = "x" * 2500

    assert visit("Everyone").decide(client.address(state=state))["state"] == state


def test_a_reused_code_fails_and_ends_the_tokens_it_gave(client, visitor, office):
    code = visitor.decide(client.address())["code"]
    tokens = expect(client.redeem(code), 200)
    assert status(office, tokens) == 200

    assert error(client.redeem(code)) == "invalid_grant"

    assert status(office, tokens) == 401
    assert error(client.refresh(tokens)) == "invalid_grant"


def test_a_code_needs_its_own_client_redirect_and_verifier_in_time(
    client, visitor, office, pass_time
):
    code = visitor.decide(client.address())["code"]
    other_id = OAuthClient(office).registration["client_id"]

    assert error(client.redeem(code, client_id=other_id)) == "invalid_grant"
    assert error(client.redeem(code, redirect_uri="http://127.0.0.1:2/callback")) == "invalid_grant"
    assert error(client.redeem(code, code_verifier="x" * 43)) == "invalid_grant"
    assert error(client.redeem(code, code_verifier=None)) == "invalid_request"
    pass_time(visitor, "6 minutes")
    assert error(client.redeem(code)) == "invalid_grant"


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uri": "https://elsewhere.example/callback"},
        {"redirect_uri": "http://127.0.0.1:1/other"},
        {"redirect_uri": "http://127.0.0.1:1/callback\0"},
        {"client_id": "unregistered"},
        {"client_id": None},
    ],
)
def test_an_unknown_client_or_redirect_is_sent_nowhere(client, changes):
    response = http.get(client.address(**changes))
    assert response.status_code == 400 and "location" not in response.headers


def test_a_request_without_s256_or_for_a_foreign_resource_gets_no_code(client, visitor):
    for changes, expected in [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
    ]:
        answer = query_of(visitor.go(client.address(**changes)))
        assert answer["error"] == expected and "code" not in answer


def test_a_bad_request_leads_to_a_clients_website_only_by_a_click(office, visitor):
    client = OAuthClient(office, redirect_uris=["https://elsewhere.example/back"])
    client.redirect_uri = "https://elsewhere.example/back"

    for page, expected in [
        (visitor.go(client.address(response_type="token")), "unsupported_response_type"),
        (visitor.go(client.address(code_challenge_method="plain")), "invalid_request"),
        (visitor.go(client.address(resource="https://other.example/")), "invalid_target"),
    ]:
        assert page.status_code == 400 and "location" not in page.headers
        assert f'href="https://elsewhere.example/back?error={expected}' in page.text


def test_a_program_on_the_persons_computer_may_listen_on_any_port(client, visitor):
    client.redirect_uri = "http://127.0.0.1:2/callback"
    assert "access_token" in client.sign_in(visitor)


@pytest.mark.parametrize(
    "body",
    [
        b"not json",
        b"[]",
        b"[" * 5000,
        b'{"redirect_uris": []}',
        b'{"redirect_uris": ["http://elsewhere.example/callback"]}',
        b'{"redirect_uris": ["javascript://%0Aalert(1)"]}',
        b'{"redirect_uris": ["https://a.example/#fragment"]}',
        b'{"redirect_uris": ["https://a.example@b.example/"]}',
        b'{"redirect_uris": ["https://a.example/"], "token_endpoint_auth_method": "other"}',
    ],
)
def test_a_bad_registration_is_told_why(company, body):
    refusal = expect(http.post(f"{company.url}/oauth/register", content=body), 400)
    assert refusal["error"].startswith("invalid_") and refusal["error_description"]


def test_a_client_with_a_secret_must_send_its_own(office, visitor):
    client, twin = (OAuthClient(office, token_endpoint_auth_method=None) for _ in range(2))
    code = visitor.decide(client.address())["code"]

    for secret in (None, twin.registration["client_secret"]):
        assert error(client.redeem(code, client_secret=secret)) == "invalid_client"
    expect(client.redeem(code, client_secret=client.registration["client_secret"]), 200)


def test_of_racing_refreshes_one_wins_and_its_tokens_live(client, visitor, office, signin_replicas):
    tokens = client.sign_in(visitor)

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda at: client.refresh(tokens, server=at), signin_replicas * 3))

    (winner,) = [answer.json() for answer in answers if answer.status_code == 200]
    assert status(office, winner) == 200


def test_an_old_refresh_token_ends_the_sign_in(client, visitor, office, pass_time):
    old = client.sign_in(visitor)
    new = expect(client.refresh(old), 200)
    pass_time(visitor, "1 minute")

    assert error(client.refresh(old)) == "invalid_grant"

    assert status(office, new) == 401


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_can_revoke_its_sign_in(client, visitor, office, kind):
    tokens = client.sign_in(visitor)
    assert status(office, tokens) == 200
    expect(client.post("revoke", token=tokens[kind]), 200)
    assert status(office, tokens) == 401


def test_a_refresh_follows_the_identity_providers_groups_and_ends_with_the_account(
    client, visit, office, idp, pass_time
):
    visitor = visit("Everyone", "Leavers")
    apply(office, idp, {"tools": {"readOnly": True}}, group="Leavers")
    tokens = client.sign_in(visitor)
    agent = office.agent(token=tokens["access_token"])
    assert len(agent.tools()) == 2

    idp.users[visitor.login]["groups"] = ["Leavers"]
    for _ in range(2):  # the second time with the provider's rotated refresh token
        pass_time(visitor, "3 days")
        tokens = expect(client.refresh(tokens), 200)
    assert list(agent.tools()) == ["up__echo"]

    del idp.users[visitor.login]
    pass_time(visitor, "1 hour")
    assert error(client.refresh(tokens)) == "invalid_grant"
    assert agent.status() == 401


def test_a_refresh_without_an_id_token_confirms_only_the_groups_in_userinfo(
    client, visitor, office, idp, pass_time, monkeypatch
):
    tokens = client.sign_in(visitor)
    monkeypatch.setattr(idp, "refreshes_without_id_token", True)
    monkeypatch.setattr(idp, "user_info", {"groups": ["Others"]})
    pass_time(visitor, "3 hours")
    tokens = expect(client.refresh(tokens), 200)
    assert status(office, tokens) == 403

    idp.user_info = {}
    pass_time(visitor, "3 hours")
    assert error(client.refresh(tokens)) == "invalid_grant"


def test_a_provider_that_rejects_the_consent_prompt_is_asked_without(visitor, idp, monkeypatch):
    monkeypatch.setattr(idp, "rejects_prompt", True)
    assert "My Gateways" in visitor.go("/me/").text
    assert "prompt" not in idp.received("authorize")[-1].path


def test_an_outage_of_the_identity_provider_signs_nobody_out(client, visitor, idp, pass_time):
    tokens = client.sign_in(visitor)
    idp.stop()
    try:
        pass_time(visitor, "1 hour")
        tokens = expect(client.refresh(tokens), 200)
        pass_time(visitor, "2 days")
        assert client.refresh(tokens).status_code == 503
    finally:
        idp.start()
    pass_time(visitor, "1 minute")
    expect(client.refresh(tokens), 200)


def test_the_providers_answer_works_once_and_only_in_the_browser_that_asked(visit):
    visitor, other = visit(), visit()
    callback = visitor.go("/me/", until="/oauth/callback").headers["location"]

    assert other.go(callback).status_code == 400
    assert visitor.go(callback.replace("state=", "state=0")).status_code == 400
    assert visitor.login in visitor.go(callback).text
    assert visitor.go(callback).status_code == 400
    assert other.go("/me/", until="/oauth/login").is_redirect


@pytest.mark.parametrize("changes", [{"nonce": "other"}, {"aud": "other"}, {"iss": "other"}])
def test_an_id_token_of_another_sign_in_signs_nobody_in(visit, idp, monkeypatch, changes):
    monkeypatch.setattr(idp, "id_token_changes", changes)
    visitor = visit()
    assert visitor.go("/me/").status_code == 403
    assert visitor.go("/me/", until="/oauth/login").is_redirect


@pytest.mark.parametrize(("subject", "admitted"), [("the-same", True), ("another", False)])
def test_groups_missing_from_the_id_token_come_from_that_users_userinfo(
    visit, office, idp, monkeypatch, subject, admitted
):
    monkeypatch.setattr(idp, "id_token_changes", {"sub": "the-same"})
    monkeypatch.setattr(idp, "user_info", {"sub": subject, "groups": ["Everyone"]})
    assert (office.id in visit().go("/me/").text) is admitted


def test_the_providers_refusal_is_shown_as_text(signin_replicas, idp):
    page = Visitor(signin_replicas[0], idp, "nobody").go("/me/")
    assert page.status_code == 403 and "No such <b>account</b>." in words(page)


@pytest.mark.parametrize(
    "onward", ["https://elsewhere.example/", "//elsewhere.example", "/\\x.example"]
)
def test_signing_in_leads_to_no_other_site(visitor, onward):
    assert visitor.go(f"/oauth/login?next={onward}").url.path == "/me/"


def test_a_metadata_document_stands_for_registration_within_the_outbound_guard(
    start_server, open_gateway, idp, tmp_path
):
    authority, documents = Authority(), {}
    (tmp_path / "ca.pem").write_text(authority.pem)
    settings = {"CONTEXTGW_CA_BUNDLE": tmp_path / "ca.pem", "CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1"}
    server = start_server(env=idp.env() | settings)
    idp.redirect_uris.add(f"{server.url}/oauth/callback")
    gateway, visitor = open_gateway(server.admin), Visitor(server, idp, idp.add_user("Everyone"))

    with LoopbackServer(
        lambda one: one.send(200, documents), tls=authority.server_context()
    ) as site:
        client = OAuthClient(gateway, f"{site.origin}/client.json")
        documents |= {"client_id": "other", "redirect_uris": [client.redirect_uri]}
        assert http.get(client.address()).is_redirect and not site.requests
        assert "client_id" in words(visitor.go(client.address()))

        documents["client_id"] = client.registration["client_id"]
        assert "Published by 127.0.0.1" in words(visitor.go(client.address()))
        assert visitor.go(client.address(redirect_uri="https://a.example/")).status_code == 400
        tokens = client.sign_in(visitor)
        assert status(gateway, expect(client.refresh(tokens), 200)) == 200

        site.requests.clear()
        server.restart(CONTEXTGW_OUTBOUND_ALLOW=None)
        assert "cannot be fetched" in words(visitor.go(client.address()))
        assert not site.requests
