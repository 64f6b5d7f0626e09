import secrets

import pytest

from tests.support.clients.agent import failure, text
from tests.support.clients.http import blamed, expect


def bearer(value=None):
    return {"bearer": {} if value is None else {"value": value}}


def header(name, value=None):
    return {"header": {"name": name} | ({} if value is None else {"value": value})}


def using(*methods, **mcp):
    return {"authentication": {"methods": list(methods)}, **mcp}


def sent(gateway, upstream, *names):
    """The values of these headers on a call."""
    text(gateway.agent().call("up__echo"))
    return [upstream.received()[-1].headers[name] for name in names]


@pytest.fixture(scope="module")
def plain(admin, start_module_upstream):
    return admin.create_gateway().add(start_module_upstream())


def test_secrets_go_to_the_upstream_and_nowhere_else(server, gateway, upstream):
    token, api_key = secrets.token_hex(), secrets.token_hex()

    added = gateway.add(upstream, mcp=using(bearer(token), header("X-API-Key", api_key)))

    assert sent(gateway, upstream, "Authorization", "X-Api-Key") == [f"Bearer {token}", api_key]
    assert {request.headers["X-Api-Key"] for request in upstream.requests} == {api_key}
    assert added.reload()["mcp"]["authentication"]["methods"] == [
        {"kind": "BEARER", "bearer": {}},
        {"kind": "HEADER", "header": {"name": "x-api-key"}},
    ]
    assert not server.has_written(token) and not server.has_written(api_key)


def test_a_sent_list_replaces_the_old_and_known_methods_keep_their_secret(gateway, upstream):
    added = gateway.add(upstream, mcp=using(bearer("one"), header("X-A", "two")))
    names = "Authorization", "X-A", "X-B"
    revision = added["revision"]

    assert added.change(mcp=added["mcp"])["revision"] == revision
    assert sent(gateway, upstream, *names) == ["Bearer one", "two", None]

    added.change(mcp=using(header("x-a"), header("X-B", "three")))
    assert sent(gateway, upstream, *names) == [None, "two", "three"]

    added.change(mcp=using())
    assert sent(gateway, upstream, *names) == [None, None, None]


def test_a_stored_secret_never_follows_a_new_endpoint(gateway, upstream, start_upstream):
    added = gateway.add(upstream, mcp=using(bearer("old")))
    elsewhere = start_upstream()

    assert blamed(added.try_change(mcp={"endpoint": elsewhere.url}))
    assert blamed(added.try_change(mcp=using(bearer(), endpoint=elsewhere.url)))
    assert elsewhere.requests == []

    added.change(mcp=using(bearer("new"), endpoint=elsewhere.url))

    assert sent(gateway, elsewhere, "Authorization") == ["Bearer new"]


@pytest.mark.parametrize(
    "methods",
    [
        [bearer("")],
        [bearer()],
        [header("X-New")],
        [bearer("hunter2\r\nX-Injected: 1")],
        [header("X-A", "hunter2\x00")],
        [{}],
        ["hunter2"],
        [bearer("hunter2") | header("X-A", "hunter2")],
        [bearer("hunter2") | {"kind": "HEADER"}],
        [bearer("hunter2"), bearer("hunter2")],
        [bearer("hunter2"), header("authorization", "hunter2")],
        [header("X-A", "hunter2"), header("x-a", "hunter2")],
        *[
            [header(name, "hunter2")]
            for name in ("a b", "a:", "", "HOST", "Content-Type", "Accept", "mcp-name", "Upgrade")
        ],
    ],
    ids=lambda methods: repr(methods)[:60],
)
def test_a_bad_method_is_refused_without_repeating_its_secret(plain, methods):
    response = plain.try_change(mcp=using(*methods))

    assert all(pointer.startswith("/mcp/authentication") for pointer in blamed(response))
    assert "hunter2" not in response.text


def test_an_upstream_that_quotes_its_credential_does_not_leak_it(admin, gateway, upstream):
    added = gateway.add(upstream, mcp=using(bearer("hunter2")))
    upstream.intercept = lambda request: request.send(
        401, {"got": request.headers["Authorization"]}
    )

    assert "hunter2" not in str(gateway.agent().call("up__echo"))
    assert "hunter2" not in str(expect(admin.post(f"{added.path}/refresh"), 422))


def test_secrets_survive_a_key_change_only_through_the_fallback(start_server, upstream):
    old_key, new_key = secrets.token_urlsafe(48), secrets.token_urlsafe(48)
    server = start_server(env={"CONTEXTGW_SECRET_KEY": old_key})
    gateway = server.admin.create_gateway()
    gateway.add(upstream, mcp=using(bearer("kept")))

    server.run("reencrypt", "--key-is-lost", env={"CONTEXTGW_SECRET_KEY": new_key})
    server.restart(CONTEXTGW_SECRET_KEY=new_key)

    unreadable = failure(gateway.agent().call("up__echo"))
    assert unreadable == ("upstream_credentials_unavailable", "not_dispatched")
    assert upstream.received() == []

    server.restart(CONTEXTGW_SECRET_KEY_FALLBACKS=old_key)

    assert sent(gateway, upstream, "Authorization") == ["Bearer kept"]
