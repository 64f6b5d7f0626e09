import trustme

from tests.support.clients.admin import grant
from tests.support.clients.agent import text
from tests.support.clients.console import FormValues, faults, secret, words
from tests.support.clients.http import expect
from tests.support.processes import free_port

BEARER = {"authentication": {"methods": [{"bearer": {"value": "first-secret"}}]}}


def test_saving_a_form_untouched_changes_nothing(console, gateway, upstream):
    gateway.change(description="Two\nlines", instructions="Be brief.")
    added = gateway.add(upstream, mcp=BEARER)
    for resource, path in [(gateway, "gateways"), (added, "upstreams")]:
        before = dict(resource)
        assert "Saved" in words(console.submit(f"{path}/{resource.id}/settings/"))
        assert resource.reload() == before


def test_a_fault_is_shown_beside_its_field_and_what_was_typed_stays(console, gateway):
    path = f"gateways/{gateway.id}/settings/"
    response = console.submit(path, name="Typed <b>", name_length="12")

    assert response.status_code == 400
    assert list(faults(response)) == ["name_length"]
    assert FormValues(response.text).values["name"] == ["Typed <b>"]
    assert gateway.reload()["name"] == "Test"


def test_the_second_of_two_editors_gets_a_conflict(console, admin, gateway):
    key = gateway.create_key()["keyId"]
    for path in (f"gateways/{gateway.id}/settings/", f"keys/{key}/"):
        opened = console.open(path)
        assert "Saved" in words(console.submit(path, opened, name="first"))
        second = console.submit(path, opened, name="second")

        assert second.status_code == 412
        assert "Someone else changed this" in words(second)
        assert FormValues(second.text).values["name"] == ["second"]
        assert console.open(path)["name"] == ["first"]


def test_a_record_changed_since_the_question_is_not_deleted(console, gateway):
    path = f"gateways/{gateway.id}/delete/"
    opened = console.open(path)
    gateway.change(name="Wanted after all")

    assert console.submit(path, opened).status_code == 412
    assert "Deleted Wanted after all" in words(console.submit(path))


def test_a_typed_secret_survives_a_refused_form_without_being_shown(console, gateway, upstream):
    path = f"gateways/{gateway.id}/add/"
    row = {"credentials": "n1", "credentials-n1-kind": "BEARER", "credentials-n1-token": "s3cret"}
    refused = console.submit(path, name="Wiki", endpoint="wiki.example", **row)
    assert list(faults(refused)) == ["endpoint"]
    assert "s3cret" not in refused.text

    added = console.submit(path, FormValues(refused.text).values, endpoint=upstream.url)

    assert "Added Wiki" in words(added)
    assert upstream.received("tools/list")[-1].headers["authorization"] == "Bearer s3cret"
    assert "s3cret" not in console.get(f"{added.url}settings/").text


def test_a_new_address_asks_for_the_secret_again_in_its_row(
    console, gateway, upstream, start_upstream
):
    added = gateway.add(upstream, mcp=BEARER)
    response = console.submit(f"upstreams/{added.id}/settings/", endpoint=start_upstream().url)
    assert faults(response)["credentials-0-token"] == "A new endpoint needs every secret again."


def test_a_failed_discovery_says_why_and_the_upstream_can_still_be_renamed(console, gateway):
    nobody = f"http://127.0.0.1:{free_port()}/mcp"
    response = console.submit(f"gateways/{gateway.id}/add/", name="Down", endpoint=nobody)

    assert "Discovery failed" in words(response)
    assert "Saved" in words(console.submit(str(response.url), name="Still down"))


def test_an_upstream_that_is_down_can_be_disabled_whatever_its_settings(console, gateway):
    settings = BEARER | {
        "endpoint": f"http://127.0.0.1:{free_port()}/mcp",
        "tls": {"caCertificate": trustme.CA().cert_pem.bytes().decode()},
    }
    down = gateway.create_upstream(name="Down", kind="MCP", mcp=settings)
    before = down["mcp"]

    assert "Saved" in words(console.submit(f"upstreams/{down.id}/settings/", enabled=None))
    assert (down.reload()["enabled"], down["mcp"]) == (False, before)


def test_a_tool_that_was_enabled_outright_stays_on_when_saved(console, gateway, upstream):
    added = gateway.add(upstream, toolPolicies={"echo": {"enabled": True}})
    console.submit(f"upstreams/{added.id}/tool/?name=echo", **{"policy-redact": "$.pin"})
    assert added.reload()["toolPolicies"] == {"echo": {"enabled": True, "redact": ["$.pin"]}}


def test_the_policy_of_a_tool_that_is_gone_blocks_no_other(console, gateway, upstream):
    upstream.add_tool("gone")
    added = gateway.add(upstream, toolPolicies={"gone": {"cache": {"ttlSeconds": 5}}})
    del upstream.tools["gone"]
    added.refresh()

    saved = console.submit(f"upstreams/{added.id}/tool/?name=echo", **{"policy-enabled": None})

    assert "were dropped: gone" in words(saved)
    assert added.reload()["toolPolicies"] == {"echo": {"enabled": False}}


def test_a_taken_namespace_is_blamed_on_its_field(console, gateway, upstream):
    gateway.add(upstream, "wiki")
    response = console.submit(f"gateways/{gateway.id}/add/", name="Wiki", endpoint=upstream.url)
    assert list(faults(response)) == ["namespace"]


def test_a_tool_policy_is_saved_beside_the_others(console, gateway, upstream):
    upstream.add_tool("a/b")
    upstream.add_tool("other")
    kept = {"other": {"compression": {"capture": "NEVER"}}}
    added = gateway.add(upstream, toolPolicies=kept)
    path = f"upstreams/{added.id}/tool/?name=a/b"

    assert list(faults(console.submit(path, **{"policy-cache": "0"}))) == ["policy-cache"]
    console.submit(path, **{"policy-cache": "30"})
    assert added.reload()["toolPolicies"] == kept | {"a/b": {"cache": {"ttlSeconds": 30}}}
    console.submit(path, **{"policy-cache": ""})
    console.submit(f"upstreams/{added.id}/tool/?name=other")
    assert added.reload()["toolPolicies"] == kept


def test_a_key_is_shown_once_and_stops_working_when_revoked(console, admin, gateway, sdk_upstream):
    gateway.add(sdk_upstream)
    token = secret(console.submit(f"keys/new/?gateway={gateway.id}", name="from-console"))
    key_id = token.removeprefix("iris_")[:32]
    agent = gateway.agent(token=token)

    assert text(agent.call("up__echo", text="hi")) == "hi"
    assert token not in console.get(f"keys/{key_id}/").text + console.get("keys/").text
    rotated = secret(console.submit(f"keys/{key_id}/rotate/", grace="3600"))
    assert text(gateway.agent(token=rotated).call("up__echo", text="hi")) == "hi"
    console.submit(f"keys/{key_id}/revoke/")
    expect(admin.get(f"/v1/api-keys/{key_id}"), 404)


def test_a_row_keeps_the_members_that_its_form_does_not_show(console, admin, gateway):
    key = admin.create_key(grant(gateway, actions=["full"]), expiresAt=4_000_000_000)
    path = f"/v1/api-keys/{key['keyId']}"
    before = expect(admin.get(path), 200)

    console.submit(f"keys/{key['keyId']}/")
    assert expect(admin.get(path), 200) == before
    console.submit(f"keys/{key['keyId']}/", expires="")
    assert "expiresAt" not in expect(admin.get(path), 200)
