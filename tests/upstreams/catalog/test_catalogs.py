import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.clients.admin import PREFIX
from tests.support.clients.agent import meta, text
from tests.support.clients.http import expect, problem
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN

FAULTS = {
    "refuses the credential": (lambda request: request.send(401), 422),
    "forbids the credential": (lambda request: request.send(403), 422),
    "crashes": (lambda request: request.send(500, b"oops"), 424),
    "hangs up": (lambda request: request.drop(), 424),
    "is a web page": (
        lambda request: request.send(200, b"<p>", {"Content-Type": "text/html"}),
        424,
    ),
    "is not MCP": (lambda request: request.send(200, [1]), 424),
    "answers nonsense": (lambda request: request.reply({"tools": 7}), 424),
    "answers no object": (lambda request: request.reply(None), 424),
    "answers errors": (lambda request: request.error(-32603), 424),
}


@pytest.fixture(scope="module")
def shared(admin):
    return admin.create_gateway()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_discovery_is_reported_and_loses_nothing(admin, shared, upstream, fault):
    misbehave, status = FAULTS[fault]
    upstream.intercept = misbehave

    added = shared.create_upstream(name=fault, kind="MCP", mcp={"endpoint": upstream.url})

    reported = added["initialCatalogFailure"]
    assert reported["status"] == status and reported["type"].endswith("/resource-unavailable")
    assert reported["title"] and datetime.fromisoformat(reported["occurredAt"]).tzinfo
    assert not {"activeCatalog", "initialCatalogFailure"} & added.reload().keys()
    assert added.tools() == {}

    upstream.intercept = None
    published = dict(added.refresh())
    upstream.intercept = misbehave

    problem(admin.post(f"{added.path}/refresh"), status, "resource-unavailable")
    assert added.reload() == published and list(added.tools()) == ["echo"]


@pytest.mark.django_db
def test_a_silent_upstream_times_out(client, settings, monkeypatch, upstream):
    """In this process, so that the wait can be cut from its 20 seconds."""
    monkeypatch.setattr("upstreams.mcp.discovery.TIMEOUT_SECONDS", 0.2)
    settings.ADMIN_TOKEN = "token"
    upstream.intercept = lambda request: request.hang()

    def post(path, **body):
        headers = {"Authorization": "Bearer token"}
        return client.post(PREFIX + path, body, "application/json", headers=headers)

    path = f"/gateways/{post('/gateways', name='a').json()['gatewayId']}/upstreams"
    added = post(path, name="a", kind="MCP", mcp={"endpoint": upstream.url}).json()

    assert added["initialCatalogFailure"]["status"] == 408
    problem(post(f"{path}/{added['upstreamId']}/refresh"), 408, "timeout")


def test_a_redirect_is_not_followed(admin, shared, upstream, start_upstream):
    added, elsewhere = shared.add(upstream, "moved"), start_upstream()
    upstream.intercept = lambda request: request.send(307, b"", {"Location": elsewhere.url})

    problem(admin.post(f"{added.path}/refresh"), 424, "resource-unavailable")
    assert elsewhere.requests == []


def test_new_settings_and_their_catalog_commit_together(admin, gateway, upstream, start_upstream):
    added, successor = gateway.add(upstream), start_upstream(LEGACY)
    successor.add_tool("extra")
    change = {"name": "Moved", "mcp": {"endpoint": successor.url}}
    successor.intercept = lambda request: request.send(503)

    problem(added.try_change(**change), 424, "resource-unavailable")
    assert expect(admin.get(added.path), 200) == added

    successor.intercept = None

    assert added.change(**change)["activeCatalog"]["toolCount"] == 2
    assert text(gateway.agent().call("up__extra")) == "{}"


def test_agents_see_a_changed_upstream_only_after_a_refresh(gateway, upstream):
    added, agent = gateway.add(upstream), gateway.agent()
    before = meta(agent.tools()["up__echo"], "tool")["catalogRevision"]
    upstream.add_tool("new")
    assert "up__new" not in agent.tools()

    added.refresh()

    assert meta(agent.tools()["up__new"], "tool")["catalogRevision"] != before
    assert before not in str(added)


def test_a_disabled_upstream_can_be_refreshed(shared, upstream):
    added = shared.add(upstream, "off", enabled=False)
    upstream.add_tool("new")

    assert added.refresh()["activeCatalog"]["toolCount"] == 2


def test_a_refresh_overtaken_by_a_change_publishes_nothing(admin, shared, upstream, start_upstream):
    added, successor = shared.add(upstream, "raced"), start_upstream()
    successor.add_tool("newer")
    release = threading.Event()
    upstream.intercept = lambda request: release.wait(60)
    upstream.requests.clear()

    with ThreadPoolExecutor(1) as pool:
        refresh = pool.submit(admin.post, f"{added.path}/refresh")
        eventually(lambda: upstream.requests)
        added.change(mcp={"endpoint": successor.url})
        release.set()

    problem(refresh.result(), 409, "catalog-publication-conflict")
    assert "newer" in added.tools()


@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_every_page_of_tools_is_read(admin, shared, start_upstream, version):
    upstream = start_upstream(version, page_size=20)
    for number in range(59):
        upstream.add_tool(f"Tool {number}")

    added = shared.add(upstream, version)

    assert list(added.tools()) == sorted(upstream.tools)
    assert len(expect(admin.get(f"{added.path}/tools"), 200)["items"]) == 50


def test_an_empty_cursor_does_not_end_the_list(shared, upstream):
    upstream.add_tool("second")
    first, second = upstream.tools.values()
    pages = {None: {"tools": [first], "nextCursor": ""}, "": {"tools": [second]}}
    upstream.on("tools/list", lambda request: pages[request.params.get("cursor")])

    assert list(shared.add(upstream, "empty cursor").tools()) == ["echo", "second"]


@pytest.mark.parametrize("fault", ["fails", "repeats its cursor"])
def test_a_list_that_breaks_off_is_never_published(admin, shared, upstream, fault):
    added = shared.add(upstream, f"page {fault}")
    page = {"tools": [{"name": "part", "inputSchema": {"type": "object"}}], "nextCursor": "2"}

    def list_tools(request):
        return request.send(500) if fault == "fails" and "cursor" in request.params else page

    upstream.on("tools/list", list_tools)

    problem(admin.post(f"{added.path}/refresh"), 424, "resource-unavailable")
    assert list(added.tools()) == ["echo"]
    assert len(upstream.received("tools/list")) <= 4


def test_a_tool_with_a_bad_schema_is_withheld_and_reported(gateway, upstream):
    def with_property(schema):
        return {"type": "object", "properties": {"a": schema}}

    broken = {
        "no-schema": {"inputSchema": None},
        "not-an-object": {"inputSchema": {"type": "string"}},
        "bad-keyword": {"inputSchema": with_property({"type": "strnig"})},
        "draft-4": {"outputSchema": with_property({"minimum": 0, "exclusiveMinimum": True})},
        "deep": {"inputSchema": with_property(json.loads('{"not":' * 124 + "7" + "}" * 124))},
        "dangling-input": {"inputSchema": with_property({"$ref": "#/$defs/Gone"})},
        "dangling-output": {"outputSchema": with_property({"$ref": "#/$defs/Gone"})},
        "header-name": {"inputSchema": with_property({"type": "string", "x-mcp-header": "a b"})},
        "header-type": {"inputSchema": with_property({"type": "array", "x-mcp-header": "A"})},
    }
    for name, definition in broken.items():
        upstream.add_tool(name, **definition)

    catalog = gateway.add(upstream)["activeCatalog"]

    assert catalog["toolCount"] == 1
    assert {tool["name"] for tool in catalog["withheldTools"] if tool["reason"]} == set(broken)
    assert [name for name in gateway.agent().tools() if "__" in name] == ["up__echo"]


def test_a_remote_schema_reference_is_never_fetched(shared, upstream, start_upstream):
    elsewhere = start_upstream()
    schema = {"type": "object", "$schema": elsewhere.url, "$ref": elsewhere.url}
    upstream.add_tool("remote", inputSchema=schema)

    assert "echo" in shared.add(upstream, "remote").tools()
    assert elsewhere.requests == []


def test_the_tool_list_says_what_may_be_cached_and_why_not(shared, upstream):
    hints = {
        "reads": {"readOnlyHint": True},
        "writes": {"readOnlyHint": False},
        "destroys": {"destructiveHint": True, "readOnlyHint": False},
        "muddled": {"destructiveHint": True, "readOnlyHint": "yes"},
    }
    for name, annotations in hints.items():
        upstream.add_tool(name, title=name.title(), annotations=annotations)

    tools = shared.add(upstream, "hints").tools()

    assert tools["echo"] == {
        "name": "echo",
        "description": "Returns its arguments",
        "cacheable": True,
    }
    assert tools["reads"] == {
        "name": "reads",
        "title": "Reads",
        "annotations": hints["reads"],
        "cacheable": True,
    }
    assert {
        name: tool["notCacheableReason"] for name, tool in tools.items() if not tool["cacheable"]
    } == {
        "writes": "NOT_READ_ONLY",
        "destroys": "DESTRUCTIVE",
        "muddled": "INVALID_ANNOTATION",
    }
