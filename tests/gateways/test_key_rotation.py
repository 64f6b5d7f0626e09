"""A rotated key is one key with several secrets, each under an id of its own."""

import re
import time
from datetime import timedelta

import pytest

from gateways.actions.keys import create_key, rotate_key, update_key
from gateways.models import Tenant
from tests.support.clients.admin import grant
from tests.support.clients.console import Console, words
from tests.support.clients.http import expect
from tests.support.processes import eventually


@pytest.fixture(scope="module")
def console(server):
    return Console.of_operator(server)


@pytest.fixture(scope="module")
def wiki(admin, start_module_upstream):
    upstream, gateway = start_module_upstream(), admin.create_gateway()
    upstream.add_tool("erase")
    gateway.add(upstream)
    return gateway


@pytest.fixture
def secrets(admin, wiki):
    """Of a key that was rotated twice, oldest first."""
    first = wiki.create_key(name=f"rotated-{time.monotonic_ns()}")
    second = rotate(admin, first)
    return [first, second, rotate(admin, second)]


def path(key):
    return f"/v1/api-keys/{key['keyId']}"


def rotate(admin, key, **query):
    return expect(admin.post(f"{path(key)}/rotate", params=query), 200)


def working(gateway, secrets):
    return [gateway.agent(token=one["token"]).status() == 200 for one in secrets]


def tools(gateway, secrets):
    listed = (gateway.agent(token=one["token"]).tools() for one in secrets)
    return [[name for name in names if "__" in name] for names in listed]


def actions(admin, key):
    return [entry["action"] for entry in reversed(admin.items("/audit", targetId=key["keyId"]))]


@pytest.mark.parametrize("opened", [0, 2], ids=["oldest", "newest"])
def test_narrowing_and_revoking_on_its_page_cover_every_secret(console, wiki, secrets, opened):
    page = f"keys/{secrets[opened]['keyId']}/"

    console.submit(page, **{"grants-0-deny": "*erase"})
    assert tools(wiki, secrets) == [["up__echo"]] * 3

    assert "Revoked" in words(console.submit(f"{page}revoke/"))
    assert working(wiki, secrets) == [False] * 3
    assert [actions(wiki.admin, one)[-2:] for one in secrets] == [["changed", "revoked"]] * 3


@pytest.mark.parametrize("named", [0, 2], ids=["oldest", "newest"])
def test_a_change_over_rest_covers_every_secret(admin, wiki, secrets, named):
    changes = {"name": "renamed", "rateLimit": {"callsPerMinute": 50}}
    narrowed = [grant(wiki, tools={"allow": ["up__echo"]})]
    ends = [expect(admin.get(path(one)), 200).get("expiresAt") for one in secrets]

    answer = expect(admin.patch(path(secrets[named]), changes | {"grants": narrowed}), 200)

    assert answer["keyId"] == secrets[named]["keyId"]
    assert tools(wiki, secrets) == [["up__echo"]] * 3
    records = [expect(admin.get(path(one)), 200) for one in secrets]
    assert all(record.items() >= changes.items() for record in records)
    assert [record.get("expiresAt") for record in records] == ends


def test_deleting_an_earlier_id_ends_one_secret_and_the_current_id_all(admin, wiki, secrets):
    expect(admin.delete(path(secrets[1])), 204)
    assert working(wiki, secrets) == [True, False, True]

    expect(admin.delete(path(secrets[2])), 204)
    assert working(wiki, secrets) == [False] * 3
    expect(admin.get(path(secrets[0])), 404)


def test_no_earlier_secret_outlasts_the_key(admin, wiki, secrets):
    expect(admin.patch(path(secrets[0]), {"expiresAt": 1}), 200)
    assert working(wiki, secrets) == [False, True, True]

    expect(admin.patch(path(secrets[2]), {"expiresAt": 1}), 200)
    assert expect(admin.patch(path(secrets[0]), {"expiresAt": None}), 200)["expiresAt"] == 1
    assert working(wiki, secrets) == [False] * 3

    expect(admin.patch(path(secrets[2]), {"expiresAt": None}), 200)
    assert working(wiki, secrets) == [False, False, True]


def test_rotating_any_id_replaces_every_secret(admin, wiki, secrets):
    new = rotate(admin, secrets[0], graceSeconds=0)

    assert "expiresAt" not in new
    assert working(wiki, [*secrets, new]) == [False, False, False, True]


def test_the_console_shows_one_key_and_can_end_an_earlier_secret(console, wiki, secrets):
    first, _, current = secrets
    for sought in (first["name"], first["keyId"]):
        listed = re.findall(r'href="/admin/keys/(\w{32})/"', console.get("keys/", q=sought).text)
        assert listed == [current["keyId"]]
    assert all(one["keyId"] in words(console.get(f"keys/{first['keyId']}/")) for one in secrets)

    page = console.submit(f"keys/{first['keyId']}/end/")

    assert working(wiki, secrets) == [False, True, True]
    assert first["keyId"] not in words(page)
    assert console.get(f"keys/{current['keyId']}/end/").status_code == 404


def test_a_rotation_is_in_the_audit_trail_under_both_ids(admin, secrets):
    assert [actions(admin, one) for one in secrets] == [
        ["created", "rotated"],
        ["rotated", "rotated"],
        ["rotated"],
    ]


def test_stored_secrets_whose_grants_differ_are_flagged_until_saved(
    client, admin_user, monkeypatch
):
    monkeypatch.setattr("gateways.freshness.LEASE_SECONDS", 0)
    client.force_login(admin_user, "django.contrib.auth.backends.ModelBackend")
    tenant = Tenant.operators()
    grants = [{"gateway": tenant.gateways.create(name="wiki"), "actions": ["use"]}]
    key, _ = create_key(tenant, actor="test", name="k", grants=grants)
    old, new, _ = rotate_key(key, timedelta(hours=1), actor="test")
    new.grants.all().delete()
    assert "Has other grants" in client.get(f"/admin/keys/{new.pk}/").text

    update_key(new, actor="test", grants=[])

    assert not old.grants.exists()
    assert "Has other grants" not in client.get(f"/admin/keys/{new.pk}/").text


def test_a_keys_calls_include_those_of_its_earlier_secrets(console, wiki, secrets):
    def logged(one):
        export = console.get("calls/export/", key=one["keyId"]).text
        return [secret["keyId"] in export for secret in secrets]

    for one in secrets:
        wiki.agent(token=one["token"]).call("up__echo", text="hi")
    for one in secrets:
        eventually(lambda one=one: wiki.admin.items(f"{wiki.path}/calls", keyId=one["keyId"]))

    assert logged(secrets[2]) == [True, True, True]
    assert logged(secrets[0]) == [True, False, False]
