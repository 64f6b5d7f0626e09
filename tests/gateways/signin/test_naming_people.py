"""Grants and blocks reach the person who is meant, and whoever holds anything is listed."""

import secrets

import pytest

from tests.support.clients.console import Console, faults, words
from tests.support.clients.http import blamed, expect
from tests.support.clients.people import OAuthClient, Visitor, apply, person_path


@pytest.fixture(scope="module")
def operator(signin_replicas):
    return Console.of_operator(signin_replicas[0])


@pytest.fixture
def email():
    return f"{secrets.token_hex(4)}@example.org"


@pytest.fixture
def status(branch, idp):
    return lambda login: branch.agent(token=idp.token(login)).status()


@pytest.fixture
def attempt(branch, idp):
    def grant(subject, **changes):
        grants = {"gateway": {branch.id: {"actions": ["use"]}}}
        body = {"issuer": idp.issuer, "product": "context-gateway", "grants": grants}
        return branch.admin.post("/v1/subject-grants/apply", body | {"subject": subject} | changes)

    return grant


VERIFIED = {
    "standard": lambda email: {"email": email, "email_verified": True},
    "as-text": lambda email: {"email": email.upper(), "email_verified": "true"},
    "entra-domain": lambda email: {"email": email, "xms_edov": True},
    "entra-sign-in-name": lambda email: {"preferred_username": email, "tid": "directory"},
}
UNVERIFIED = {
    "false": lambda email: {"email": email, "email_verified": False},
    "absent": lambda email: {"email": email},
    "user-name": lambda email: {"preferred_username": email, "email_verified": True},
    "entra-email": lambda email: {"email": email, "tid": "directory"},
}


@pytest.mark.parametrize("claims", VERIFIED.values(), ids=VERIFIED)
def test_a_verified_email_names_its_person(claims, email, idp, branch, status):
    login = idp.add_user(**claims(email))
    assert status(login) == 404

    assert apply(branch, idp, subject=email.title())["subject"] == login

    assert status(login) == 200
    assert [one["subject"] for one in branch.admin.items("/v1/subject-grants", subject=email)] == [
        login
    ]
    apply(branch, idp, None, subject=email)
    assert status(login) == 404


@pytest.mark.parametrize("claims", UNVERIFIED.values(), ids=UNVERIFIED)
def test_an_unverified_email_gets_no_grant(claims, email, idp, branch, status, attempt):
    apply(branch, idp, subject=email)
    login = idp.add_user(**claims(email))
    assert status(login) == 404

    refused = attempt(email)

    assert blamed(refused) == {"/subject"} and "user id" in refused.text
    assert apply(branch, idp, None, subject=email)["grants"] == {"gateway": {}}


@pytest.mark.parametrize("same_address", [True, False])
def test_userinfo_verifies_only_the_address_that_it_names(
    same_address, email, idp, attempt, signin_replicas, monkeypatch
):
    stated = {"sub": "s", "email": email if same_address else f"x{email}", "email_verified": True}
    monkeypatch.setattr(idp, "user_info", stated)
    Visitor(signin_replicas[0], idp, idp.add_user("Staff", sub="s", email=email)).go("/me/")

    assert attempt(email).status_code == (200 if same_address else 400)


def test_a_look_alike_address_names_nobody(email, idp, branch, status):
    apply(branch, idp, subject=f"admin{email}")
    dotless = f"adm\N{LATIN SMALL LETTER DOTLESS I}n{email}"
    assert status(idp.add_user(email=dotless, email_verified=True)) == 404


def test_pages_name_a_person_without_a_verified_email_by_user_id(visit, branch):
    visitor = visit()
    assert f"grant it to {visitor.login}." in words(visitor.go(OAuthClient(branch).address()))
    assert f"grant one to {visitor.login}." in words(visitor.go("/me/"))


def test_a_person_finds_their_user_id_beside_their_gateways(idp, office, email, signin_replicas):
    login = idp.add_user("Everyone", name="Someone", email=email, email_verified=True)

    assert f"Your user id is {login}" in words(Visitor(signin_replicas[0], idp, login).go("/me/"))


@pytest.mark.parametrize("written", ["{}.", "<{}>", "Someone <{}>", "mailto:{}", "{0}, x{0}"])
def test_an_address_with_more_pasted_around_it_is_refused(written, email, attempt):
    assert blamed(attempt(written.format(email))) == {"/subject"}


def test_a_waiting_address_is_one_person_in_any_case(email, idp, branch, status):
    apply(branch, idp, subject=email.upper())
    apply(branch, idp, {"tools": {"readOnly": True}}, subject=email)

    apply(branch, idp, None, subject=email)

    assert status(idp.add_user(email=email, email_verified=True)) == 404


def test_a_grant_before_the_first_sign_in_waits_for_the_verified_email(
    email, idp, branch, subsidiary, status
):
    apply(branch, idp, subject=email)
    path = person_path(subsidiary, email)
    login = idp.add_user(email=email, email_verified=True)

    assert status(login) == 200

    assert person_path(subsidiary, email) == path
    assert expect(subsidiary.post(f"{path}/block"), 200)["subject"] == login
    assert status(login) == 403


def test_what_waits_under_an_email_joins_a_person_who_verifies_it_later(
    email, idp, branch, subsidiary, status, operator, signin_replicas
):
    visitor = Visitor(signin_replicas[0], idp, idp.add_user())
    visitor.go("/me/")
    apply(branch, idp, subject=email)
    waiting = person_path(subsidiary, email)
    key = branch.create_key(ownerId=waiting.rpartition("/")[2])
    operator.get(f"gateways/{branch.id}/settings/")
    operator.submit(f"{waiting[1:]}/console/", role="VIEWER")
    idp.users[visitor.login] |= {"email": email, "email_verified": True}

    assert branch.id in visitor.go("/oauth/login?next=/admin/gateways/").text

    person = expect(subsidiary.get(person_path(subsidiary, email)), 200)
    assert (person["subject"], status(visitor.login)) == (visitor.login, 200)
    assert [one["keyId"] for one in person["keys"]] == [key["keyId"]]


@pytest.mark.parametrize("verified", [True, False])
@pytest.mark.parametrize("seen_first", [True, False])
def test_a_block_by_email_reaches_whoever_has_that_email(
    verified, seen_first, email, idp, branch, subsidiary, status
):
    apply(branch, idp, group=email)
    apply(branch, idp, subject=email)
    path = person_path(subsidiary, email)
    login = idp.add_user(email, email=email, email_verified=verified)
    assert not seen_first or status(login) == 200

    expect(subsidiary.post(f"{path}/block"), 200)

    assert status(login) == 403


def test_a_grant_stays_with_its_person_when_the_email_passes_on(
    email, idp, branch, status, attempt
):
    apply(branch, idp, subject=email)
    first, second = (idp.add_user(email=email, email_verified=True) for _ in range(2))

    assert (status(first), status(second)) == (200, 404)
    assert "Several people" in attempt(email).text

    idp.users[first]["email"] = f"new-{email}"
    assert status(first) == 200
    assert apply(branch, idp, subject=email)["subject"] == second


def test_the_console_grants_by_email_and_says_when_nobody_has_it(
    email, idp, branch, status, operator
):
    def submit(subject):
        return operator.submit(f"gateways/{branch.id}/people/new/", kind="person", subject=subject)

    known = idp.add_user(email=email, email_verified=True)
    assert {status(known), status(idp.add_user(email=f"x{email}"))} == {404}

    assert f"Granted to Test {known}" in words(submit(email))
    assert status(known) == 200
    assert set(faults(submit(email))) == set(faults(submit(f"x{email}"))) == {"subject"}
    assert f"Nobody has signed in as new-{email} yet" in words(submit(f"new-{email}"))


def test_a_file_grants_by_email(email, idp, status, signin_replicas, tmp_path):
    server, file = signin_replicas[0], tmp_path / "gateways.yaml"
    gateway, login = server.admin.create_gateway(), idp.add_user(email=email, email_verified=True)
    agent = gateway.agent(token=idp.token(login))
    assert agent.status() == 403
    grants = f"[{{subject: {email}, actions: [use]}}]"
    file.write_text(f"gateways: [{{gatewayId: {gateway.id}, name: x, grants: {grants}}}]")

    server.run("apply", file)

    assert agent.status() == 200
    assert "Nothing to change" in server.run("apply", file).stdout


def test_a_slightly_wrong_issuer_is_refused(idp, attempt):
    refused = attempt("somebody", issuer=f"{idp.issuer}/")
    assert blamed(refused) == {"/issuer"} and idp.issuer in refused.text


@pytest.mark.parametrize("holding", ["client", "console"])
def test_whoever_holds_anything_stays_listed_and_can_be_blocked(
    holding, visit, idp, branch, subsidiary, operator
):
    group = secrets.token_hex(4)
    holder, other = visit(group), visit(group)
    apply(branch, idp, group=group)
    for visitor in (holder, other):
        visitor.go("/me/")
    path, client = person_path(subsidiary, holder.login), OAuthClient(branch)
    if holding == "client":
        tokens = client.sign_in(holder)
    else:
        operator.get(f"gateways/{branch.id}/settings/")
        operator.submit(f"{path[1:]}/console/", role="ADMINISTRATOR")

    apply(branch, idp, None, group=group)

    assert subsidiary.items("/people", search=other.login) == []
    assert person_path(subsidiary, holder.login) == path
    expect(subsidiary.post(f"{path}/block"), 200)
    if holding == "client":
        assert expect(client.refresh(tokens), 400)["error"] == "invalid_grant"
    assert holder.get("gateways/").url.path == "/admin/login/"


def test_a_group_that_only_an_access_token_names_lists_its_holder(visit, idp, branch, subsidiary):
    visitor, group = visit(), secrets.token_hex(4)
    visitor.go("/me/")
    apply(branch, idp, group=group)
    agent = branch.agent(token=idp.token(visitor.login, groups=[group]))
    assert agent.status() == 200

    expect(subsidiary.post(f"{person_path(subsidiary, visitor.login)}/block"), 200)

    assert agent.status() == 403
