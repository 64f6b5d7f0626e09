import re
import time

import pytest

from tests.support.clients.admin import grant
from tests.support.clients.http import blamed, expect, problem
from tests.support.processes import eventually

KEYS = "/v1/api-keys"


@pytest.fixture(scope="module")
def gateway(admin):
    return admin.create_gateway()


@pytest.fixture(scope="module")
def other(admin):
    return admin.create_gateway()


def path(key):
    return f"{KEYS}/{key['keyId']}"


def status(gateway, key):
    return gateway.agent(token=key["token"]).status()


def test_a_token_is_shown_once_and_never_stored(server, admin, gateway):
    key = gateway.create_key(name="ci.bot_1-a")
    token = key.pop("token")

    assert re.fullmatch("[0-9a-f]{32}", key["keyId"])
    assert re.fullmatch(rf"iris_{key['keyId']}\.\S{{32,}}", token)
    assert key["grants"] == [grant(gateway, tenant="default")]
    assert isinstance(key["createdAt"], int) and abs(key["createdAt"] - time.time()) < 600
    assert "expiresAt" not in key
    assert expect(admin.get(path(key)), 200) == key
    for secret in (token.partition(".")[2], admin.token):
        assert not server.has_written(secret)


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("name", "has space"),
        ("name", "line\n"),
        ("name", "é"),
        ("name", "n" * 65),
        ("name", ""),
        ("grants", None),
        ("grants", "all"),
        ("expiresAt", "2030-01-01T00:00:00Z"),
        ("expiresAt", 10**20),
        ("expiresAt", -1),
        ("expiresAt", 3600),
        ("expiresAt", True),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_member_is_named(admin, gateway, member, value):
    body = {"name": "ok", "grants": [grant(gateway)], member: value}

    assert blamed(admin.post(KEYS, body)) == {f"/{member}"}


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("resourceId", "gw_" + "0" * 32),
        ("resourceId", "*"),
        ("actions", ["admin"]),
        ("actions", ["*"]),
        ("actions", []),
        ("product", "langcache"),
        ("resourceType", "upstream"),
        ("tenant", "stranger"),
    ],
)
def test_a_bad_grant_is_named(admin, gateway, other, member, value):
    body = {"name": "ok", "grants": [grant(other), grant(gateway, **{member: value})]}

    [pointer] = blamed(admin.post(KEYS, body))

    assert pointer.startswith(f"/grants/1/{member}")


def test_a_key_opens_the_gateways_it_is_granted_and_keeps_its_token(admin, gateway, other):
    key = admin.create_key(grant(gateway, actions=["full"]))
    assert (status(gateway, key), status(other, key)) == (200, 403)

    changed = expect(admin.patch(path(key), {"grants": [grant(other)]}), 200)

    assert (status(gateway, key), status(other, key)) == (403, 200)
    assert changed["name"] == key["name"] and "token" not in changed

    renamed = expect(admin.patch(path(key), {"name": "renamed"}), 200)

    assert renamed == changed | {"name": "renamed"}


def test_keys_can_be_listed_by_what_they_open(admin, gateway, other):
    here, there = gateway.create_key()["keyId"], other.create_key()["keyId"]

    def listed(**filters):
        keys = expect(admin.get(KEYS, params=filters), 200)["apiKeys"]
        assert not any("token" in key for key in keys)
        return {key["keyId"] for key in keys} & {here, there}

    assert listed(maxResults=1, nextToken="x") == {here, there}
    assert listed(product="context-gateway", resourceType="gateway") == {here, there}
    assert listed(resourceId=gateway.id) == {here}
    assert listed(product="langcache") == listed(resourceType="cache") == set()


def test_a_revoked_key_is_refused_at_once_and_is_gone(admin, gateway):
    key = gateway.create_key()
    assert status(gateway, key) == 200

    expect(admin.delete(path(key)), 204)

    assert status(gateway, key) == 401
    problem(admin.delete(path(key)), 404, "resource-not-found")
    problem(admin.get(path(key)), 404, "resource-not-found")
    problem(admin.post(f"{path(key)}/rotate"), 404, "resource-not-found")


def test_a_key_in_use_stops_working_when_it_expires(admin, gateway):
    key = gateway.create_key()
    expires_at = int(time.time()) + 3
    expect(admin.patch(path(key), {"expiresAt": expires_at}), 200)

    eventually(lambda: status(gateway, key) == 401)

    assert time.time() >= expires_at


def test_rotation_leaves_the_old_key_an_hour(admin, gateway):
    old = gateway.create_key()

    new = expect(admin.post(f"{path(old)}/rotate"), 200)

    assert new["keyId"] != old["keyId"] and new["grants"] == old["grants"]
    assert "expiresAt" not in new
    assert abs(new["oldExpiresAt"] - new["createdAt"] - 3600) <= 5
    assert expect(admin.get(path(old)), 200)["expiresAt"] == new["oldExpiresAt"]
    assert (status(gateway, old), status(gateway, new)) == (200, 200)


def test_rotation_without_grace_ends_the_old_key_at_once(admin, gateway):
    old = gateway.create_key()
    assert status(gateway, old) == 200

    new = expect(admin.post(f"{path(old)}/rotate?graceSeconds=0"), 200)

    assert (status(gateway, old), status(gateway, new)) == (401, 200)
    problem(admin.post(f"{path(old)}/rotate"), 409, "key-expired")


def test_rotation_never_lengthens_the_old_keys_life(admin, gateway):
    old = gateway.create_key(expiresAt=int(time.time()) + 600)

    assert expect(admin.post(f"{path(old)}/rotate"), 200)["oldExpiresAt"] == old["expiresAt"]


def test_a_bad_grace_period_rotates_nothing(admin, gateway):
    key = gateway.create_key()

    for grace in ("-1", "soon", "9" * 30):
        assert blamed(admin.post(f"{path(key)}/rotate?graceSeconds={grace}")) == {"graceSeconds"}
    assert "expiresAt" not in expect(admin.get(path(key)), 200)
