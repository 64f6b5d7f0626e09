"""From docs/sign-in.md, people.md and upstream-oauth.md."""

import random
import string
import time

import pytest

from tests.drills.limits.edges import KIB, MIB, names, padded
from tests.support.clients.agent import failure
from tests.support.clients.console import words
from tests.support.clients.http import http
from tests.support.clients.people import OAuthClient, Visitor
from tests.support.servers.sockets import LoopbackServer


def token_of_length(idp, login, length):
    """Base64 skips one length in four, so the claims alone cannot always make up the rest."""
    room = (length - len(idp.token(login, pad=""))) * 3 // 4
    tokens = (idp.token(login, pad="x" * size) for size in range(room - 2, room + 4))
    return min((token for token in tokens if len(token) >= length), key=len)


# The most that is taken, the least that is refused, and a token with that much.
TOKENS = {
    "length": (32_767, 32_769, token_of_length),
    "user_id": (255, 256, lambda idp, login, n: idp.token(login, oid="x" * n)),
    "issued_ahead": (58, 65, lambda idp, login, n: idp.token(login, iat=int(time.time()) + n)),
    "valid_later": (58, 65, lambda idp, login, n: idp.token(login, nbf=int(time.time()) + n)),
    "age": (-5, 0, lambda idp, login, n: idp.token(login, exp=int(time.time()) - n)),
}


@pytest.mark.parametrize("name", TOKENS)
def test_limit_of_an_identity_providers_token(name, gateway, idp):
    most, past, token_with = TOKENS[name]
    login = idp.add_user("Everyone")

    statuses = [gateway.agent(token=token_with(idp, login, n)).status() for n in (most, past)]

    assert statuses == [200, 401]


def test_limit_of_fetching_signing_keys(gateway, idp):
    login, known = idp.add_user("Everyone"), idp.key_id
    assert gateway.agent(token=idp.token(login)).status() == 200
    fetched = len(idp.received("keys"))

    for name in names(50):
        idp.key_id, idp.keys = name, {name: idp.keys[idp.key_id]}
        forged = idp.token(login)
        idp.key_id, idp.keys = known, {known: idp.keys[name]}
        assert gateway.agent(token=forged).status() == 401

    assert len(idp.received("keys")) - fetched <= 3
    assert gateway.agent(token=idp.token(login)).status() == 200


def test_a_client_at_its_limits_signs_in_and_one_past_them_is_not_registered(gateway, server, idp):
    def uris(size):
        return [f"{OAuthClient.redirect_uri}/{noise}"[:size]]

    chance = random.Random(1)  # so that nothing shrinks when it is compressed
    noise = "".join(chance.choices(string.ascii_letters + string.digits + "/:@,;", k=1000))
    name = "".join(map(chr, chance.choices(range(0x4E00, 0x9F00), k=200)))

    client = OAuthClient(gateway, redirect_uris=uris(1000), client_name=name)
    (client.redirect_uri,) = uris(1000)
    tokens = client.sign_in(Visitor(server, idp, idp.add_user("Everyone")))
    refused = http.post(f"{server.url}/oauth/register", json={"redirect_uris": uris(1001)})

    assert gateway.agent(token=tokens["access_token"]).status() == 200
    assert len(client.registration["client_name"]) == 80
    assert (refused.status_code, refused.json()["error"]) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize("size", [4000, 20_000])
def test_limit_of_a_sign_in_address(size, gateway, server, idp):
    address = OAuthClient(gateway).address(state=random.Random(1).randbytes(size).hex())

    answer = Visitor(server, idp, idp.add_user("Everyone")).go(address)

    assert answer.status_code == 400 and "too long" in words(answer)


def test_limit_of_a_metadata_document(gateway, server, idp, authority):
    visitor = Visitor(server, idp, idp.add_user("Everyone"))

    def serve(request):
        document = {"client_id": site.origin + request.path, "redirect_uris": [uri]}
        request.send(200, padded(document, int(request.path[1:])))

    def page(size):
        return words(visitor.go(OAuthClient(gateway, f"{site.origin}/{size}").address()))

    uri = OAuthClient.redirect_uri
    with LoopbackServer(serve, tls=authority.server_context()) as site:
        assert "Published by" in page(64 * KIB) and "cannot be fetched" in page(64 * KIB + 1)


def test_limit_of_the_gateways_in_a_grant(server, idp):
    def complaint(count):
        grants = {"gateway": dict.fromkeys(names(count))}
        body = {"issuer": idp.issuer, "subject": "a", "product": "context-gateway"}
        return server.admin.post("/v1/subject-grants/apply", body | {"grants": grants}).text

    assert "at most" not in complaint(2000) and "at most 2000" in complaint(2001)


@pytest.mark.parametrize(
    ("most", "answer_with"),
    [
        (MIB, lambda n: padded({"access_token": "a"}, n)),
        (32_768, lambda n: {"access_token": "x" * n}),
    ],
    ids=["answer", "token"],
)
def test_limit_of_an_upstreams_token_endpoint(most, answer_with, gateway, upstream):
    sizes = [most]

    def add(name):
        method = {"tokenUrl": issuer.origin, "clientId": "a", "clientSecret": "b"}
        mcp = {"authentication": {"methods": [{"oauth2ClientCredentials": method}]}}
        gateway.add(upstream, name, mcp=mcp)

    with LoopbackServer(lambda request: request.send(200, answer_with(sizes[-1]))) as issuer:
        add("up")
        assert not gateway.agent().call("up__echo").get("isError")
        sizes.append(most + 1)
        upstream.intercept = lambda request: request.send(401)

        assert failure(gateway.agent().call("up__echo")) == (
            "upstream_unavailable",
            "not_dispatched",
        )
