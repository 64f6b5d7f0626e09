"""A handle ends with its caller's right to the result, and then stays ended."""

import pytest

from tests.support.clients.admin import grant
from tests.support.clients.agent import failure, meta
from tests.support.clients.http import expect

OFF = {"echo": {"enabled": False}}


def hold(agent, tool="up__echo"):
    stub = agent.call("run_tool_as_handle", name=tool, toolArgs={"pin": "pin-1"})
    return meta(stub, "handle")["handle"]


def has_ended(agent, handle):
    answer = agent.call("page_results", handle=handle)
    return "pin-1" not in str(answer) and failure(answer)[0] == "unknown_handle"


@pytest.mark.parametrize("policies", [OFF, {"echo": {"redact": ["$.pin"]}}, {}], ids=str)
def test_a_handle_does_not_outlive_its_upstream(gateway, upstream, policies):
    added, agent = gateway.add(upstream), gateway.agent()
    handle = hold(agent)

    added.change(toolPolicies=policies).remove()

    assert has_ended(agent, handle)


@pytest.mark.parametrize(
    ("change", "undoing"),
    [
        ({"toolPolicies": OFF}, {"toolPolicies": {}}),
        ({"toolPolicies": {"echo": {"redact": ["$.pin"]}}}, {"toolPolicies": {}}),
        ({"enabled": False}, {"enabled": True}),
    ],
    ids=str,
)
def test_undoing_a_change_brings_no_handle_or_cached_result_back(
    gateway, upstream, change, undoing
):
    cached = {"echo": {"cache": {"ttlSeconds": 60}}}
    added, agent = gateway.add(upstream, toolPolicies=cached), gateway.agent()
    handle = hold(agent)

    added.change(**change).change(**undoing | {"toolPolicies": cached})

    assert has_ended(agent, handle)
    assert not has_ended(agent, hold(agent))
    assert len(upstream.received()) == 2


def test_an_upstream_made_again_under_its_old_id_has_none_of_the_old_handles(gateway, upstream):
    added, agent = gateway.add(upstream), gateway.agent()
    handle = hold(agent)
    entry = {"upstreamId": added.id, "name": "up", "kind": "MCP", "mcp": {"endpoint": upstream.url}}
    file = {"gateways": [{"gatewayId": gateway.id, "name": gateway["name"], "upstreams": [entry]}]}

    added.remove()
    expect(gateway.admin.post("/configuration/apply", file), 200)

    assert "up__echo" in agent.tools() and has_ended(agent, handle)


def test_a_narrowed_grant_ends_the_handles_of_the_tools_that_it_lost(admin, gateway, upstream):
    upstream.add_tool("other")
    gateway.add(upstream)
    key = gateway.create_key()
    agent, path = gateway.agent(token=key["token"]), f"/v1/api-keys/{key['keyId']}"
    lost, kept = hold(agent), hold(agent, "up__other")

    for tools in ({"deny": ["up__echo"]}, {"allow": ["*"]}):
        expect(admin.patch(path, {"grants": [grant(gateway, tools=tools)]}), 200)
        assert has_ended(agent, lost) and not has_ended(agent, kept)


def test_a_tool_that_returns_to_the_catalog_has_none_of_its_old_handles(gateway, upstream):
    upstream.add_tool("back")
    added, agent = gateway.add(upstream), gateway.agent()
    old, other = hold(agent, "up__back"), hold(agent)

    del upstream.tools["back"]
    added.refresh()
    upstream.add_tool("back")
    added.refresh().change(name="Renamed")

    assert has_ended(agent, old) and not has_ended(agent, other)
    assert not has_ended(agent, hold(agent, "up__back"))


def test_only_the_handles_of_the_tool_that_went_or_changed_end(gateway, upstream):
    upstream.add_tool("gone")
    upstream.add_tool("other")
    added, agent = gateway.add(upstream), gateway.agent()
    gone, other = hold(agent, "up__gone"), hold(agent, "up__other")

    del upstream.tools["gone"]
    added.refresh().change(name="Renamed", toolPolicies=OFF)

    assert has_ended(agent, gone) and not has_ended(agent, other)
