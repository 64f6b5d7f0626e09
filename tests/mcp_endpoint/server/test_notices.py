"""Streams that stay open: list changes, resource updates, and their end."""

import time

import pytest

from tests.support.clients.admin import grant
from tests.support.clients.agent import messages, text
from tests.support.clients.http import expect
from tests.support.clients.streams import notices
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MCP, MODERN
from tests.support.servers.upstream import text_result

ERAS = (MODERN, LEGACY)
LISTS = {"toolsListChanged": True, "promptsListChanged": True, "resourcesListChanged": True}
UPDATED = "notifications/resources/updated"

each_pairing = pytest.mark.parametrize(
    ("client_era", "upstream_era"), [(client, upstream) for client in ERAS for upstream in ERAS]
)


def changed(name):
    return f"notifications/{name}/list_changed"


def revoke(gateway, key):
    expect(gateway.admin.delete(f"/v1/api-keys/{key['keyId']}"), 204)


@each_pairing
def test_under_auto_an_upstreams_notice_reaches_clients_with_the_new_lists(
    replicas, talkative, client_era, upstream_era
):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative(upstream_era)
    assert gateway.add(upstream, catalogUpdates="AUTO")["catalogUpdates"] == "AUTO"
    agent = gateway.agent(client_era, server=replicas[1])

    with notices(agent, **LISTS) as inbox:
        eventually(lambda: upstream.streams and len(upstream.received("resources/list")) > 1)
        upstream.add_tool("new")
        upstream.add_prompt("new", {})
        upstream.add_resource("a://new", "New")
        upstream.announce(changed("tools"))

        heard = [inbox.next()["method"] for _ in LISTS]

    assert heard == [changed("tools"), changed("prompts"), changed("resources")]
    assert "up__new" in gateway.agent(server=replicas[0]).tools()


def test_under_review_agents_keep_the_published_catalog(gateway, talkative):
    upstream = talkative(LEGACY)

    def grow(request):
        upstream.add_tool("new")
        request.event({"method": changed("tools")})
        return text_result("Grown")

    upstream.add_tool("grow", grow)
    reviewed = gateway.add(upstream, "reviewed")
    gateway.add(upstream, "auto", catalogUpdates="AUTO")
    agent = gateway.agent()

    agent.call("reviewed__grow")
    agent.call("auto__grow")

    eventually(lambda: "auto__new" in agent.tools())
    assert reviewed["catalogUpdates"] == "REVIEW"
    assert "reviewed__new" not in agent.tools()
    reviewed.change(catalogUpdates="AUTO")
    eventually(lambda: "reviewed__new" in agent.tools())


@pytest.mark.parametrize("upstream_era", ERAS)
def test_a_change_made_while_the_upstream_was_away_is_caught_up(gateway, talkative, upstream_era):
    upstream = talkative(upstream_era)
    gateway.add(upstream, catalogUpdates="AUTO")
    gateway.agent().tools()
    eventually(lambda: upstream.streams)

    upstream.stop()
    upstream.sessions.clear()
    upstream.add_tool("new")
    upstream.start()

    eventually(lambda: "up__new" in gateway.agent().tools())


def test_a_flood_of_notices_costs_few_discoveries_and_changes_nothing(gateway, talkative):
    upstream = talkative()
    gateway.add(upstream, catalogUpdates="AUTO")
    before = gateway.agent().tools()
    eventually(lambda: upstream.streams)

    for _ in range(200):
        upstream.announce(changed("tools"))
        time.sleep(0.005)

    assert 1 < len(upstream.received("tools/list")) < 15
    assert gateway.agent().tools() == before


def test_a_stream_carries_only_what_its_caller_asked_for_and_can_see(gateway, talkative):
    hidden, shown = talkative(), talkative()
    hidden.add_prompt("secret", {})
    shown.add_resource("a://b", "Text")
    key = gateway.admin.create_key(grant(gateway, tools={"allow": ["shown__*"]}))
    agent = gateway.agent(token=key["token"])

    with notices(agent, promptsListChanged=True, resourcesListChanged=True) as inbox:
        gateway.add(hidden, "hidden")
        gateway.add(shown, "shown")
        notice = inbox.next()

    assert notice["method"] == changed("resources")
    assert notice["params"]["_meta"] == {f"{MCP}subscriptionId": 1}


@each_pairing
def test_a_subscriber_hears_of_its_own_resource_under_the_uri_it_knows(
    gateway, talkative, client_era, upstream_era
):
    older, upstream = talkative(), talkative(upstream_era)
    for server in (older, upstream):
        server.add_resource("a://1", "One")
    upstream.add_resource("a://2", "Two")
    gateway.add(older, "older")
    gateway.add(upstream)

    with notices(gateway.agent(client_era), ["contextgw://up/a://1"]) as first:
        with notices(gateway.agent(client_era), ["a://2"]) as second:
            eventually(lambda: upstream.watched() == {"a://1", "a://2"})
            upstream.announce(UPDATED, uri="a://2")
            assert second.next()["params"]["uri"] == "a://2"
        eventually(lambda: upstream.watched() == {"a://1"})
        upstream.announce(UPDATED, uri="a://1")
        assert first.next()["params"]["uri"] == "contextgw://up/a://1"

        assert not older.watched()

    eventually(lambda: not upstream.watched())


def test_a_legacy_subscription_may_be_made_and_ended_on_another_replica(replicas, talkative):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative()
    gateway.add(upstream)
    agent = gateway.agent(LEGACY)

    with notices(agent) as inbox:
        agent.url = gateway.endpoint(replicas[1])
        agent.result("resources/subscribe", {"uri": "a://1"})
        eventually(upstream.watched)
        upstream.announce(UPDATED, uri="a://1")
        assert inbox.next() == {"jsonrpc": "2.0", "method": UPDATED, "params": {"uri": "a://1"}}

        agent.result("resources/unsubscribe", {"uri": "a://1"})
        eventually(lambda: not upstream.watched())


@pytest.mark.parametrize("upstream_era", ERAS)
def test_a_subscription_outlives_a_restart_of_the_upstream(gateway, talkative, upstream_era):
    upstream = talkative(upstream_era)
    gateway.add(upstream)

    with notices(gateway.agent(), ["a://1"]) as inbox:
        upstream.stop()
        upstream.sessions.clear()
        eventually(lambda: not upstream.streams)
        upstream.start()
        eventually(upstream.watched)
        upstream.announce(UPDATED, uri="a://1")

        assert inbox.next()["params"]["uri"] == "a://1"


@pytest.mark.parametrize("version", ERAS)
def test_an_open_stream_ends_when_its_key_is_revoked_on_another_replica(
    replicas, talkative, version
):
    gateway, upstream = replicas[0].admin.create_gateway(), talkative()
    gateway.add(upstream)
    key = gateway.create_key()
    agent = gateway.agent(version, token=key["token"], server=replicas[1])

    with notices(agent, ["a://1"]) as inbox:
        revoke(gateway, key)
        upstream.announce(UPDATED, uri="a://1")

        assert not [message for message in inbox.rest() if "method" in message]
    eventually(lambda: not upstream.watched())


@pytest.mark.parametrize("version", ERAS)
def test_a_calls_stream_ends_when_its_key_is_revoked(gateway, upstream, version):
    upstream.add_tool("job", lambda request: (request.progress(1), request.hang(), None)[-1])
    gateway.add(upstream)
    key = gateway.create_key()
    agent = gateway.agent(version, token=key["token"])
    call = agent.message("tools/call", {"name": "up__job", "_meta": {"progressToken": 1}})

    with agent.stream(call) as response:
        incoming = messages(response)
        next(incoming)
        revoke(gateway, key)
        [last] = incoming

    assert (last["id"], last["error"]["data"]["reason"]) == (call["id"], "access_ended")
    eventually(lambda: not upstream.received()[0].streaming)


def test_streams_work_on_daphne(daphne_server, upstream):
    gateway = daphne_server.admin.create_gateway()
    key = gateway.create_key()
    agent = gateway.agent(LEGACY, token=key["token"])

    with notices(agent) as inbox:
        gateway.add(upstream)
        assert inbox.next()["method"] == changed("tools")
        assert text(agent.call("up__echo")) == "{}"
        revoke(gateway, key)
        assert inbox.rest() == []


def test_a_stopping_server_ends_its_streams_properly(start_server):
    server = start_server()
    agent = server.admin.create_gateway().agent()

    with notices(agent, **LISTS) as inbox:
        server.stop()
        [last] = inbox.rest()

    assert last["result"]["_meta"][f"{MCP}subscriptionId"] == last["id"]
