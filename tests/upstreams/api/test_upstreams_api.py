import hashlib
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.clients.http import blamed, expect, problem

SUMMARY = {"upstreamId", "name", "namespace", "enabled", "revision", "createdAt", "updatedAt"}


@pytest.fixture(scope="module")
def shared(admin):
    return admin.create_gateway()


def try_create(gateway, upstream, **members):
    body = {"name": "ok", "kind": "MCP", "mcp": {"endpoint": upstream.url}, **members}
    return gateway.admin.post(f"{gateway.path}/upstreams", body)


def test_a_new_upstream_is_discovered_at_once(admin, gateway, upstream):
    added = gateway.add(upstream, "Team Wiki")

    assert re.fullmatch("up_[0-9a-f]{32}", added["upstreamId"])
    assert re.fullmatch("[0-9a-f]{32}", added["revision"])
    assert (added["gatewayId"], added["kind"], added["enabled"]) == (gateway.id, "MCP", True)
    assert (added["namespace"], added["timeoutSeconds"]) == ("team-wiki", 60)
    assert added["toolPolicies"] == {}
    assert added["activeCatalog"]["toolCount"] == 1
    assert added["mcp"] == {
        "endpoint": upstream.url,
        "transport": "streamable-http",
        "sessions": "PER_CALLER",
        "authentication": {"methods": []},
    }
    assert expect(admin.get(added.path), 200) == added


def test_the_list_holds_summaries_in_id_order(admin, gateway, upstream):
    added = sorted((gateway.add(upstream, name) for name in "abc"), key=lambda one: one.id)

    listed = admin.items(f"{gateway.path}/upstreams", limit=2)

    assert listed == [{key: one[key] for key in SUMMARY | {"activeCatalog"}} for one in added]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("GitHub (EU) -- prod_2!", "github-eu-prod-2"),
        ("Café 東京 bar", "caf-bar"),
        ("x" * 32, "x{32}"),
        ("y" * 33, "y{25}-" + hashlib.sha256(b"y" * 33).hexdigest()[:6]),
        ("z" * 24 + " and then some more", "z{24}-[0-9a-f]{6}"),
    ],
)
def test_the_namespace_comes_from_the_name(shared, upstream, name, pattern):
    assert re.fullmatch(pattern, shared.add(upstream, name)["namespace"])


def test_a_name_that_yields_no_namespace_needs_one_given(shared, upstream):
    assert blamed(try_create(shared, upstream, name="東京")) <= {"/name", "/namespace"}
    assert shared.add(upstream, "東京", namespace="tokyo")["namespace"] == "tokyo"


def test_a_namespace_has_one_owner_until_it_is_deleted(admin, gateway, upstream):
    first = gateway.add(upstream, "Wiki")

    clash = problem(try_create(gateway, upstream, name="WIKI!"), 409, "namespace-conflict")
    assert clash["existingId"] == first.id

    first.remove()

    problem(admin.get(first.path), 404, "upstream-not-found")
    assert gateway.add(upstream, "WIKI!")["namespace"] == "wiki"


def test_of_several_creates_of_one_namespace_exactly_one_wins(gateway, upstream):
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda _: try_create(gateway, upstream).status_code, range(6))

    assert sorted(answers) == [201] + [409] * 5


@pytest.mark.parametrize(
    ("members", "pointer"),
    [
        ({"name": " "}, "/name"),
        ({"kind": "mcp"}, "/kind"),
        ({"kind": None}, "/kind"),
        ({"kind": []}, "/kind"),
        ({"enabled": "yes"}, "/enabled"),
        ({"mcp": None}, "/mcp"),
        ({"mcp": "url"}, "/mcp"),
        ({"mcp": {"transport": "streamable-http"}}, "/mcp/endpoint"),
        *[({"timeoutSeconds": bad}, "/timeoutSeconds") for bad in (0, 3601, "5", 1.5)],
        *[
            ({"namespace": bad}, "/namespace")
            for bad in ("", "Upper", "a_b", "a--b", "-a", "a-", "a\n", "n" * 33)
        ],
        *[
            ({"mcp": {"endpoint": bad}}, "/mcp/endpoint")
            for bad in ("/mcp", "ftp://127.0.0.1/", "http://", "http://[::1", "http://127.0.0.1:x/")
        ],
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_member_is_named_and_nothing_is_contacted(shared, upstream, members, pointer):
    assert blamed(try_create(shared, upstream, **members)) == {pointer}
    assert upstream.requests == []


def test_an_endpoint_may_not_hold_a_password(shared, upstream):
    endpoint = upstream.url.replace("//", "//me:hunter2@")

    response = try_create(shared, upstream, mcp={"endpoint": endpoint})

    assert blamed(response) == {"/mcp/endpoint"} and "hunter2" not in response.text


def test_only_the_kinds_own_settings_are_accepted(admin, shared, upstream):
    foreign = try_create(shared, upstream, contextSurface={})
    missing = admin.post(f"{shared.path}/upstreams", {"name": "ok", "kind": "MCP"})
    transport = try_create(shared, upstream, mcp={"endpoint": upstream.url, "transport": "pigeon"})

    assert "/contextSurface" in str(expect(foreign, 400)["errors"])
    assert blamed(missing) == {"/mcp"}
    assert blamed(transport) == {"/mcp/transport"}


def test_a_refused_change_changes_nothing(admin, gateway, upstream):
    added = gateway.add(upstream)
    stale = {"expectedRevision": "0" * 32}

    problem(added.try_change(name="x", **stale), 412, "revision-conflict")
    problem(admin.delete(added.path, params=stale), 412, "revision-conflict")
    assert blamed(admin.delete(added.path)) == {"expectedRevision"}
    assert blamed(added.try_change(name="x", kind="CONTEXT_SURFACE")) == {"/kind"}
    assert blamed(added.try_change(name="x", mcp={})) == {"/mcp"}
    assert "/namespace" in str(expect(added.try_change(namespace="other"), 400)["errors"])
    assert expect(admin.get(added.path), 200) == added


def test_renaming_and_disabling_contact_nobody(gateway, upstream):
    added = gateway.add(upstream, "Before")
    first = added["revision"]
    upstream.requests.clear()

    assert added.change(name="Before", kind="MCP")["revision"] == first
    added.change(name="After", enabled=False)

    assert (added["name"], added["namespace"], added["enabled"]) == ("After", "before", False)
    assert added["revision"] != first
    assert upstream.requests == []


def test_an_unreadable_catalog_is_an_error_that_a_refresh_mends(start_server, upstream):
    server = start_server()
    gateway = server.admin.create_gateway()
    added = gateway.add(upstream)
    with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3")) as database, database:
        database.execute("UPDATE upstreams_catalog SET tools = '[{'")

    error = gateway.agent().error("tools/call", {"name": "up__echo"})

    assert (error["code"], error["data"]["reason"]) == (-32603, "gateway_unavailable")
    added.refresh()
    assert "up__echo" in gateway.agent().tools()


def test_another_tenant_cannot_reach_loopback(stranger, upstream):
    gateway = stranger.create_gateway()

    literal = try_create(gateway, upstream)
    by_name = try_create(gateway, upstream, mcp={"endpoint": f"http://localhost:{upstream.port}/"})

    assert blamed(literal) == {"/mcp/endpoint"}
    assert by_name.status_code == 400 or "initialCatalogFailure" in by_name.json()
    assert upstream.requests == []
