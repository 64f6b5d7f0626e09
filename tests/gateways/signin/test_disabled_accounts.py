"""What becomes of all that a person holds when their account changes at `oidc-provider`."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.clients.admin import Admin
from tests.support.clients.console import FormValues, secret, words
from tests.support.clients.http import expect, problem
from tests.support.clients.people import OAuthClient, apply, person_path
from tests.support.clients.streams import notices
from tests.support.servers.oidc_provider import STANDARD, OidcProvider, OidcVisitor

CONFIRM_OWNERS = "from gateways.tasks import confirm_owners; confirm_owners()"


@pytest.fixture(scope="module")
def deployment(start_module_server, tmp_path_factory):
    provider = OidcProvider(tmp_path_factory.mktemp("oidc"))
    server = start_module_server(env=provider.env() | {"CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1"})
    with provider.serve(server):
        yield server, provider


@pytest.fixture(scope="module")
def server(deployment):
    return deployment[0]


@pytest.fixture
def provider(deployment):
    deployment[1].configure(**STANDARD)
    return deployment[1]


@pytest.fixture(scope="module")
def office(server, open_gateway):
    return open_gateway(server.admin)


@pytest.fixture(scope="module")
def client(office):
    return OAuthClient(office)


@pytest.fixture
def visit(server, provider):
    return lambda *groups: OidcVisitor(server, provider, provider.add_user(*groups))


@pytest.fixture
def age(server):
    """Move the provider's last confirmation of a visitor into the past."""

    def move(visitor, minutes):
        [file] = (one for one in server.data_dir.glob("*.sqlite3") if one.stem != "store")
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            database.execute(
                "UPDATE signin_confirmation SET at = datetime(at, :by),"
                " asked_at = datetime(asked_at, :by)"
                " WHERE person_id = (SELECT id FROM gateways_person WHERE subject = :login)",
                {"by": f"-{minutes} minutes", "login": visitor.login},
            )

    return move


def in_console(visitor):
    assert visitor.go("/oauth/login?next=/admin/tokens/").url.path == "/admin/tokens/"
    return visitor


def invalid_grant(description):
    return {"tokenFailure": [400, {"error": "invalid_grant", "error_description": description}]}


def mint(server, visitor):
    return Admin(server.url, secret(visitor.submit("tokens/new/", name=visitor.login)))


@pytest.mark.parametrize(
    "behaviour",
    [{}, {"refreshTokens": "always", "ignoresPrompt": True}],
    ids=["offline-access", "narrower-scope"],
)
def test_a_sign_in_lasts_as_long_as_the_account(behaviour, provider, visit, client, office, age):
    provider.configure(**behaviour)
    visitor = visit("Everyone")
    tokens = client.sign_in(visitor)
    for _ in range(2):
        age(visitor, 180)
        tokens = expect(client.refresh(tokens), 200)
    agent, code = office.agent(token=tokens["access_token"]), visitor.decide(client.address())

    with notices(agent, toolsListChanged=True) as stream:
        provider.set_account(visitor.login, None)
        age(visitor, 180)

        assert expect(client.refresh(tokens), 400)["error"] == "invalid_grant"
        assert not any("method" in message for message in stream.rest())
    assert agent.status() == 401
    assert expect(client.redeem(code["code"]), 400)["error"] == "invalid_grant"
    assert visitor.go("/me/", until="/oauth/login").is_redirect


def test_with_no_refresh_token_a_person_signs_in_again_after_90_minutes(
    provider, visit, client, age
):
    provider.configure(refreshTokens="never")
    visitor = in_console(visit("Everyone", "Admins"))
    tokens = client.sign_in(visitor)

    age(visitor, 80)
    tokens = expect(client.refresh(tokens), 200)
    assert 500 < tokens["expires_in"] <= 600

    age(visitor, 11)
    assert expect(client.refresh(tokens), 400)["error"] == "invalid_grant"
    assert visitor.get("tokens/").url.path == "/admin/login/"
    assert client.sign_in(visitor)["expires_in"] == 3600


@pytest.mark.parametrize(
    ("failure", "during", "afterwards"),
    [
        ([503, "Down for maintenance"], 200, 200),
        ([429, {"error": "too_many_requests"}], 200, 200),
        ([400, {"error": "temporarily_unavailable"}], 200, 200),
        ([401, {"error": "invalid_client"}], 503, 200),
        ([403, "Forbidden"], 503, 200),
        ([400, {"error": "invalid_scope"}], 400, 400),
        ([403, {"error": "access_denied"}], 400, 400),
        ([401, {"error": "user_is_locked"}], 400, 400),
    ],
    ids=str,
)
def test_only_an_outage_extends_a_sign_in_and_only_a_refusal_ends_it(
    failure, during, afterwards, provider, visit, client, age
):
    visitor = visit("Everyone")
    tokens = client.sign_in(visitor)
    provider.configure(tokenFailure=failure)
    age(visitor, 180)

    answer = client.refresh(tokens)

    assert answer.status_code == during
    provider.configure(tokenFailure=None)
    age(visitor, 1)
    assert client.refresh(answer.json() if during == 200 else tokens).status_code == afterwards


def test_a_disabled_administrator_loses_the_console(server, provider, visit, age):
    visitor = in_console(visit("Admins"))
    age(visitor, 180)
    form = FormValues(visitor.get("tokens/new/").text).values
    assert "csrfmiddlewaretoken" in form
    provider.set_account(visitor.login, None)
    age(visitor, 180)

    def attempt(number):
        return visitor.submit("tokens/new/", form, name=f"{visitor.login}-{number}").url.path

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(attempt, range(4))) == {"/admin/login/"}


@pytest.mark.parametrize("description", ["User disabled", "Token expired"])
def test_a_refusal_ends_every_browser_session_for_good(description, server, provider, visit, age):
    forgotten = in_console(visit("Admins"))
    current = in_console(OidcVisitor(server, provider, forgotten.login))
    provider.configure(**invalid_grant(description))
    age(current, 31)
    assert current.get("tokens/").url.path == "/admin/login/"

    provider.configure(tokenFailure=None)
    in_console(current)

    assert forgotten.get("tokens/").url.path == "/admin/login/"


@pytest.mark.parametrize("account", [None, {"groups": []}], ids=["disabled", "out-of-the-group"])
def test_an_admin_token_works_while_its_owner_is_an_administrator(
    account, server, provider, visit, age
):
    visitor = in_console(visit("Admins"))
    script = mint(server, visitor)
    age(visitor, 180)
    expect(script.get("/gateways"), 200)

    provider.set_account(visitor.login, account)
    age(visitor, 31)

    assert "owner" in problem(script.get("/gateways"), 401, "authentication-failed")["detail"]
    assert visitor.get("tokens/").url.path == "/admin/login/"
    provider.set_account(visitor.login, {"groups": ["Admins"]})
    in_console(visitor)
    expect(script.get("/gateways"), 200)


@pytest.mark.parametrize(
    ("behaviour", "days", "status"),
    [
        ({"refreshTokens": "never"}, 30, 200),
        ({"tokenFailure": [503, "Down"]}, 2, 200),
        ({"tokenFailure": [401, {"error": "invalid_client"}]}, 0, 200),
        ({"tokenFailure": [400, {"error": "interaction_required"}]}, 0, 200),
        (invalid_grant("Refresh token expired"), 0, 200),
        (invalid_grant("Token is not active"), 0, 200),
        (invalid_grant("AADSTS70043: The refresh token has expired or is invalid due to"), 0, 200),
        (invalid_grant("grant request is invalid"), 30, 200),
        (invalid_grant("grant request is invalid"), 0, 401),
        (invalid_grant("The refresh token is invalid or expired."), 0, 401),
        (invalid_grant("The provided grant has expired due to it being revoked"), 0, 401),
        (invalid_grant("User disabled"), 30, 401),
    ],
    ids=str,
)
def test_tokens_and_keys_outlast_a_sign_in_but_not_an_account(
    behaviour, days, status, server, provider, visit, office, age
):
    provider.configure(refreshTokens=behaviour.get("refreshTokens", "standard"))
    visitor = in_console(visit("Admins"))
    script, owner = mint(server, visitor), person_path(server.admin, visitor.login)
    agent = office.agent(token=office.create_key(ownerId=owner.rpartition("/")[2])["token"])
    provider.configure(**behaviour)

    age(visitor, days * 24 * 60 + 180)

    assert (script.get("/gateways").status_code, agent.status()) == (status, status)
    assert visitor.get("tokens/").url.path == "/admin/login/"


def test_a_block_revokes_the_persons_admin_tokens(server, visit):
    visitor = in_console(visit("Admins"))
    script, path = mint(server, visitor), person_path(server.admin, visitor.login)
    assert f"{visitor.login} {visitor.login}@example.com" in words(visitor.get("tokens/"))

    expect(server.admin.post(f"{path}/block"), 200)
    expect(server.admin.delete(f"{path}/block"), 200)

    problem(script.get("/gateways"), 401, "authentication-failed")


def test_the_job_worker_asks_about_the_owners_of_keys_and_idle_admin_tokens(
    server, provider, visit, office, age
):
    visitor = visit()
    visitor.go("/me/")
    owner = person_path(server.admin, visitor.login).rpartition("/")[2]
    agent = office.agent(token=office.create_key(ownerId=owner)["token"])
    assert agent.status() == 200
    administrator = in_console(visit("Admins"))
    script = mint(server, administrator)
    for disabled in (visitor, administrator):
        provider.set_account(disabled.login, None)
        age(disabled, 31)

    server.run("shell", "-c", CONFIRM_OWNERS)

    age(administrator, 30 * 24 * 60)
    assert (agent.status(), script.get("/gateways").status_code) == (401, 401)
    provider.set_account(visitor.login, {})
    visitor.go("/me/")
    assert agent.status() == 200


def test_the_email_on_the_refusal_page_grants_and_blocks_the_real_person(
    server, provider, visit, open_gateway
):
    tenant = server.create_tenant("elsewhere")
    gateway, visitor = open_gateway(tenant), visit()
    client, email = OAuthClient(gateway), f"{visitor.login}@example.com"
    assert f"grant it to {email}." in words(visitor.go(client.address()))

    apply(gateway, provider, subject=email)

    agent = gateway.agent(token=client.sign_in(visitor)["access_token"])
    assert agent.status() == 200
    expect(tenant.post(f"{person_path(tenant, email)}/block"), 200)
    assert agent.status() == 401
