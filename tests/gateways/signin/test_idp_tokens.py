"""The identity provider's own access tokens at the MCP endpoint."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.support.clients.agent import text
from tests.support.clients.http import blamed, expect, http, problem
from tests.support.clients.people import apply
from tests.support.processes import eventually
from tests.support.servers.idp import IdentityProvider


def answer(gateway, token, headers=None):
    agent = gateway.agent(token="replaced")
    agent.token = token
    return agent.post(agent.message("tools/list"), headers)


def metadata_url(gateway):
    well_known = "/.well-known/oauth-protected-resource/iris/"
    return gateway["mcpEndpoint"].replace("/iris/", well_known)


def test_a_role_opens_the_gateway_and_the_token_never_reaches_the_upstream(
    office, idp, echo_server
):
    token = idp.token(idp.add_user(roles=["Everyone"]))

    assert text(office.agent(token=token).call("up__echo")) == "heard"
    assert text(office.agent("2025-06-18", token=token).call("up__echo")) == "heard"
    assert not any(token in f"{one.headers}{one.body}" for one in echo_server.requests)


def test_a_token_for_one_gateways_url_opens_no_other(office, company, open_gateway, idp):
    token = idp.token(idp.add_user("Everyone"), aud=[office["mcpEndpoint"], "other"])
    assert office.agent(token=token).status() == 200
    assert open_gateway(company).agent(token=token).status() == 401


def signed_with(key, algorithm):
    return lambda idp, login: jwt.encode(idp.claims(login), key(), algorithm, {"kid": idp.key_id})


BAD_TOKENS = {
    "expired": lambda idp, login: idp.token(login, exp=int(time.time()) - 1),
    "never expiring": lambda idp, login: idp.token(login, exp=None),
    "not yet valid": lambda idp, login: idp.token(login, nbf=int(time.time()) + 600),
    "wrong audience": lambda idp, login: idp.token(login, aud="api://other"),
    "no audience": lambda idp, login: idp.token(login, aud=None),
    "wrong issuer": lambda idp, login: idp.token(login, iss=idp.issuer + "/"),
    "no user id": lambda idp, login: idp.token(login, oid=None),
    "unsigned": signed_with(lambda: None, "none"),
    "symmetric": signed_with(lambda: "s" * 32, "HS256"),
    "another key": signed_with(lambda: rsa.generate_private_key(65537, 2048), "RS256"),
    "another kind of key": signed_with(lambda: ec.generate_private_key(ec.SECP256R1()), "ES256"),
    "no token at all": lambda idp, login: "a.b.c",
    "made-up gateway token": lambda idp, login: "cgwaccess_WzFd~abc",
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_gets_401_and_the_way_to_sign_in(office, idp, kind):
    response = answer(office, BAD_TOKENS[kind](idp, idp.add_user("Everyone")))

    problem(response, 401, "authentication-failed")
    expected = f'Bearer resource_metadata="{metadata_url(office)}", error="invalid_token"'
    assert response.headers["www-authenticate"] == expected


def test_a_token_is_not_an_api_key(office, idp):
    token = idp.token(idp.add_user("Everyone"))
    assert answer(office, token).status_code == 200
    assert answer(office, None, {"X-Api-Key": token}).status_code == 401


def test_a_token_that_was_accepted_stops_at_its_expiry(office, idp):
    login = idp.add_user("Everyone")
    assert office.agent(token=idp.token(login)).status() == 200
    expires = int(time.time()) + 3
    agent = office.agent(token=idp.token(login, exp=expires))
    assert agent.status() == 200
    eventually(lambda: time.time() > expires)
    assert agent.status() == 401


def test_user_and_group_grants_add_up_and_apply_at_once_on_every_replica(
    office, idp, signin_replicas
):
    login = idp.add_user("Readers")
    agents = [office.agent(token=idp.token(login), server=one) for one in signin_replicas]
    assert [agent.status() for agent in agents] == [403, 403]

    apply(office, idp, {"tools": {"readOnly": True}}, group="Readers")
    assert [list(agent.tools()) for agent in agents] == [["up__echo"]] * 2

    applied = apply(office, idp, {"tools": {"allow": ["*erase"]}}, subject=login)
    assert applied["grants"]["gateway"][office.id]["tools"] == {"allow": ["*erase"]}
    assert [list(agent.tools()) for agent in agents] == [["up__echo", "up__erase"]] * 2

    apply(office, idp, None, group="Readers")
    assert [list(agent.tools()) for agent in agents] == [["up__erase"]] * 2

    assert apply(office, idp, None, subject=login)["grants"] == {"gateway": {}}
    assert [agent.status() for agent in agents] == [403, 403]


def test_a_grant_never_narrows_a_role(office, idp):
    login = idp.add_user("Everyone")
    apply(office, idp, {"tools": {"deny": ["*"]}}, subject=login)
    assert len(office.agent(token=idp.token(login)).tools()) == 2


def test_a_grant_to_the_same_name_at_another_issuer_opens_nothing(office, idp):
    login = idp.add_user("Namesakes")
    apply(office, idp, subject=login, issuer="https://other.example")
    apply(office, idp, group="Namesakes", issuer="https://other.example")
    assert office.agent(token=idp.token(login)).status() == 403


def test_a_person_reaches_another_tenants_gateway_only_by_that_tenants_grant(office, branch, idp):
    ours, theirs = idp.add_user("Everyone", "Admins"), idp.add_user()
    apply(branch, idp, subject=theirs)

    problem(answer(branch, idp.token(ours)), 404, "gateway-not-found")
    assert branch.agent(token=idp.token(theirs)).status() == 200
    assert office.agent(token=idp.token(theirs)).status() == 403


def test_bad_grants_are_refused_whole(office, branch, idp, company):
    body = {"issuer": idp.issuer, "product": "context-gateway", "subject": "nobody-yet"}
    use = {"actions": ["use"]}

    def attempt(grants, **changes):
        sent = body | {"grants": {"gateway": grants}} | changes
        return blamed(company.post("/v1/subject-grants/apply", sent))

    assert attempt({office.id: use, branch.id: use}) == {f"/grants/gateway/{branch.id}"}
    assert attempt({office.id: {"actions": []}}) == {f"/grants/gateway/{office.id}/actions"}
    assert attempt({office.id: use}, group="too") == {"/subject"}
    assert company.items("/v1/subject-grants", subject="nobody-yet") == []


def test_a_gateway_with_sign_in_off_takes_only_keys(company, open_gateway, idp):
    gateway, token = open_gateway(company), idp.token(idp.add_user("Everyone"))
    assert gateway["signIn"] is True
    assert answer(gateway, token).status_code == 200

    gateway.change(signIn=False)

    refused = answer(gateway, token)
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert http.get(metadata_url(gateway)).status_code == 404
    assert gateway.agent().status() == 200


def test_a_deployment_without_sign_in_offers_none(gateway, idp):
    refused = answer(gateway, idp.token(idp.add_user("Everyone")))
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert http.get(metadata_url(gateway)).status_code == 404


@pytest.fixture(scope="module")
def own_idp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="module")
def direct(own_idp, start_module_server, open_gateway):
    """A Gateway whose clients sign in at the identity provider itself."""
    settings = {"SCOPES": "api://context-gateway/use openid", "GROUP_CLAIMS": "realm_access.roles"}
    return open_gateway(start_module_server(env=own_idp.env(application=False, **settings)).admin)


def test_the_challenge_leads_to_the_identity_provider_and_the_configured_scopes(direct, own_idp):
    challenge = answer(direct, None).headers["www-authenticate"]

    assert challenge == f'Bearer resource_metadata="{metadata_url(direct)}"'
    assert expect(http.get(metadata_url(direct)), 200) == {
        "resource": direct["mcpEndpoint"],
        "authorization_servers": [own_idp.issuer],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["api://context-gateway/use", "openid"],
    }
    assert http.get(metadata_url(direct).replace(direct.id, "gw_" + "0" * 32)).status_code == 200


def test_signing_keys_are_cached_follow_rotation_and_resist_unknown_ids(direct, own_idp):
    login = own_idp.add_user(realm_access={"roles": ["Everyone"]})
    assert {direct.agent(token=own_idp.token(login)).status() for _ in range(5)} == {200}
    assert len(own_idp.received("keys")) == 1

    own_idp.rotate_key()
    assert direct.agent(token=own_idp.token(login)).status() == 200

    key = own_idp.keys[own_idp.key_id]
    for number in range(30):
        unknown = jwt.encode(own_idp.claims(login), key, "RS256", {"kid": f"unknown-{number}"})
        assert direct.agent(token=unknown).status() == 401
    assert len(own_idp.received("keys")) <= 6

    own_idp.stop()
    assert direct.agent(token=own_idp.token(login)).status() == 200
