"""The audit trail names only what changed, and a save that changes nothing leaves no entry."""

import re
from types import SimpleNamespace

import pytest

from gateways.actions.keys import create_key
from gateways.models import Tenant
from tests.support.clients.admin import Resource, grant
from tests.support.clients.console import Console, words
from tests.support.clients.http import expect
from tests.support.clients.people import apply

IDP = SimpleNamespace(issuer="https://idp.example")
# A form cannot show these as they are stored.
AWKWARD_RULES = [{"allow": []}, {"readOnly": False, "deny": []}, {}]


@pytest.fixture(scope="module")
def console(server):
    return Console.of_operator(server)


@pytest.fixture
def recorded(admin):
    """Runs a step, and returns what each entry that it caused says has changed."""

    def newest():
        return expect(admin.get("/audit", params={"limit": 20}), 200)["items"]

    def run(step):
        last = newest()[0]
        response = step()
        assert getattr(response, "status_code", 200) == 200, words(response)
        entries = newest()
        return [entry["changed"] for entry in entries[: entries.index(last)]]

    return run


def test_a_key(console, admin, gateway, recorded):
    grants = [grant(gateway, tools=tools) for tools in AWKWARD_RULES]
    members = {"name": "audited", "expiresAt": 4_000_000_000}
    key_id = admin.create_key(*grants, **members)["keyId"]
    page, path = f"keys/{key_id}/", f"/v1/api-keys/{key_id}"

    assert recorded(lambda: console.submit(page)) == []
    assert recorded(lambda: console.submit(page, limit="5")) == [["calls_per_minute"]]
    assert recorded(lambda: admin.patch(path, {})) == []
    assert recorded(lambda: admin.patch(path, members | {"grants": grants[::-1]})) == []
    assert recorded(lambda: admin.patch(path, members | {"grants": grants[:1]})) == [["grants"]]


def test_a_key_that_import_named_can_be_saved(db, client, admin_user, monkeypatch):
    monkeypatch.setattr("gateways.freshness.LEASE_SECONDS", 0)
    key, _ = create_key(Tenant.operators(), actor="test", name="Imported configuration", grants=[])
    client.force_login(admin_user, "django.contrib.auth.backends.ModelBackend")
    page = f"/admin/keys/{key.pk}/"
    seen = re.search(r'name="_seen" value="(\w+)"', client.get(page).text)[1]

    assert client.post(page, {"_seen": seen, "name": key.name, "limit": 5}).status_code == 302
    assert key.tenant.audit_entries.latest("pk").changed == ["calls_per_minute"]


def test_a_grant_of_a_group(console, gateway, recorded):
    def granting(**terms):
        return lambda: apply(gateway, IDP, terms, group="ops")

    granting(tools={"allow": []})()
    listed = console.get(f"gateways/{gateway.id}/people/").text
    page = re.search(r'href="/admin/(grants/\d+/)"', listed)[1]

    assert recorded(lambda: console.submit(page)) == []
    assert recorded(granting(tools={"allow": []})) == []
    assert recorded(granting()) == [["tools"]]
    assert recorded(granting(actions=["full"])) == [["actions"]]


def test_a_gateway_and_an_upstream(console, gateway, upstream, recorded):
    methods = [{"bearer": {"value": "same"}}, {"query": {"name": "token", "value": "same"}}]
    mcp = {"authentication": {"methods": methods}}
    policy = {"redact": ["$.a"], "enabled": True, "allowAbsent": True}
    added = gateway.add(upstream, mcp=mcp, toolPolicies={"echo": policy})

    for step in (
        lambda: console.submit(f"gateways/{gateway.id}/settings/"),
        lambda: console.submit(f"upstreams/{added.id}/settings/"),
        lambda: console.submit(f"upstreams/{added.id}/tool/?name=echo"),
        lambda: gateway.change(name=gateway["name"], cache="ENABLED"),
        lambda: added.change(name="up", mcp=mcp, toolPolicies=added["toolPolicies"]),
    ):
        assert recorded(step) == []
    assert recorded(lambda: added.change(mcp=mcp, timeoutSeconds=5)) == [["timeout_seconds"]]


def test_a_scope_that_a_form_would_split(console, gateway, upstream, recorded):
    methods = [{"oauth2User": {"clientId": "app", "scopes": ["read,write"]}}]
    mcp = {"endpoint": upstream.url, "authentication": {"methods": methods}}
    added = gateway.create_upstream(name="up", kind="MCP", mcp=mcp)

    assert recorded(lambda: console.submit(f"upstreams/{added.id}/settings/")) == []


def test_clearing_the_rules_of_a_key_that_has_no_tools(console, admin, gateway, recorded):
    page = f"keys/{admin.create_key(grant(gateway, tools={'allow': []}))['keyId']}/"

    assert recorded(lambda: console.submit(page, **{"grants-0-deny": ""})) == [["grants"]]
    assert "tools" not in admin.get(f"/v1/api-{page[:-1]}").json()["grants"][0]


def test_a_repo_and_its_credential(console, admin, upstream, recorded):
    def create(collection, id_member, body):
        created = expect(admin.post(collection, body), 201)
        return Resource(admin, collection, created[id_member], created)

    login = {"name": "audited", "host": "localhost", "token": "same"}
    credential = create("/repo-credentials", "credentialId", login)
    source = upstream.url.replace("http:", "https:")
    watched = {"slug": "audited", "source": source, "webhookSecret": "s" * 32}
    repo = create("/repos", "repoId", watched)

    for step in (
        lambda: credential.change(**login),
        lambda: repo.change(**watched),
        lambda: console.submit(f"repo-credentials/{credential.id}/"),
        lambda: console.submit(f"repos/{repo.id}/settings/"),
    ):
        assert recorded(step) == []
    assert recorded(lambda: credential.change(**login | {"token": "new"})) == [["secrets"]]
    assert recorded(lambda: repo.change(webhookSecret="t" * 32)) == [["webhook_secret"]]
    repo.remove()
    credential.remove()
