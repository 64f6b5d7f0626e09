import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.clients.http import blamed, expect, problem

STALE = "0" * 32


@pytest.fixture(scope="module")
def untouched(admin):
    """A Gateway for requests that must change nothing."""
    return admin.create_gateway()


def test_a_new_gateway_needs_only_a_name(admin):
    gateway = admin.create_gateway("Support 支援")

    assert re.fullmatch("gw_[0-9a-f]{32}", gateway["gatewayId"])
    assert re.fullmatch("[0-9a-f]{32}", gateway["revision"])
    assert gateway["name"] == "Support 支援"
    assert gateway["toolExposureMode"] == "FULL"
    assert gateway["databaseBinding"]["databaseId"] == "default"
    assert (gateway["cache"], gateway["compression"]) == ("ENABLED", "ENABLED")
    assert gateway["mcpEndpoint"] == gateway.endpoint()
    assert datetime.fromisoformat(gateway["createdAt"]).tzinfo
    assert datetime.fromisoformat(gateway["updatedAt"]).tzinfo
    assert not {"description", "tenant", "tenantId"} & gateway.keys()
    assert expect(admin.get(gateway.path), 200) == gateway


def test_members_may_be_as_long_as_their_limits_and_names_may_repeat(admin):
    first = admin.create_gateway("n" * 128, description="d" * 1024, databaseId="DEFAULT")
    second = admin.create_gateway("n" * 128)

    assert first.id != second.id
    assert first["description"] == "d" * 1024
    assert first["databaseBinding"]["databaseId"] == "default"


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("name", ""),
        ("name", "   "),
        ("name", "n" * 129),
        ("name", "two\nlines"),
        ("name", "last line\n"),
        ("name", "two\u2028lines"),
        ("name", "bell\x07"),
        ("name", "nul\x00"),
        ("name", None),
        ("name", 7),
        ("name", ["a"]),
        ("description", "d" * 1025),
        ("description", "nul\x00"),
        ("toolExposureMode", "full"),
        ("toolExposureMode", {}),
        ("cache", True),
        ("compression", "enabled"),
        ("databaseId", ""),
        ("databaseId", None),
        ("databaseId", "unregistered"),
        ("databaseId", "no spaces"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_member_is_named(admin, member, value):
    assert blamed(admin.post("/gateways", {"name": "ok", member: value})) == {f"/{member}"}


def test_every_bad_member_is_listed_and_no_value_is_repeated(admin):
    body = {"toolExposureMode": "hunter2", "cache": "hunter2", "databaseId": "hunter2"}

    response = admin.post("/gateways", body)

    assert blamed(response) == {"/name", "/toolExposureMode", "/cache", "/databaseId"}
    assert "hunter2" not in response.text


def test_a_change_touches_only_the_members_sent(admin):
    gateway = admin.create_gateway("Before", description="Kept")
    before = dict(gateway)

    gateway.change(name="After")

    changed = {member for member in before if gateway[member] != before[member]}
    assert changed - {"updatedAt"} == {"name", "revision"}
    assert "description" not in gateway.change(description=None)
    assert expect(admin.get(gateway.path), 200) == gateway


def test_only_an_effective_change_makes_a_revision_and_none_returns(gateway):
    first = gateway["revision"]

    assert gateway.change(name=gateway["name"])["revision"] == first
    second = gateway.change(name="Other")["revision"]
    assert gateway.change(name="Test")["revision"] not in (first, second)


def test_a_stale_or_missing_revision_changes_nothing(admin, untouched):
    path = untouched.path

    problem(untouched.try_change(name="x", expectedRevision=STALE), 412, "revision-conflict")
    problem(admin.delete(path, params={"expectedRevision": STALE}), 412, "revision-conflict")
    assert blamed(admin.patch(path, {"name": "x"})) == {"/expectedRevision"}
    assert blamed(admin.delete(path)) == {"expectedRevision"}
    assert expect(admin.get(path), 200) == untouched


@pytest.mark.parametrize("deployment", ["embedded", "postgres"])
def test_of_several_writers_at_one_revision_exactly_one_wins(request, admin, deployment):
    if deployment == "postgres":
        admin = request.getfixturevalue("replicas")[0].admin
    gateway = admin.create_gateway()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: gateway.try_change(name=f"writer {n}"), range(8)))

    assert sorted(answer.status_code for answer in answers) == [200] + [412] * 7
    assert gateway.reload() in [answer.json() for answer in answers]


def test_a_database_detaches_only_with_both_features_off(gateway):
    assert blamed(gateway.try_change(databaseId=None)) == {"/databaseId"}
    assert blamed(gateway.try_change(databaseId=None, cache="DISABLED")) == {"/databaseId"}

    gateway.change(databaseId=None, cache="DISABLED", compression="DISABLED")

    assert "databaseBinding" not in gateway
    assert blamed(gateway.try_change(cache="ENABLED")) == {"/cache"}
    assert blamed(gateway.try_change(compression="ENABLED")) == {"/compression"}

    gateway.change(databaseId="default")

    assert (gateway["cache"], gateway["compression"]) == ("DISABLED", "DISABLED")


def test_only_an_empty_gateway_can_be_deleted(admin, gateway, upstream):
    added = gateway.add(upstream)
    agent = gateway.agent()

    refused = admin.delete(gateway.path, params={"expectedRevision": gateway.reload()["revision"]})
    problem(refused, 409, "gateway-not-empty")

    added.remove()
    gateway.reload().remove()

    problem(admin.get(gateway.path), 404, "gateway-not-found")
    assert agent.status() == 404


def test_paging_visits_each_gateway_once_in_id_order(stranger):
    made = {stranger.create_gateway().id for _ in range(3)}

    first = expect(stranger.get("/gateways?limit=2"), 200)
    paged = [item["gatewayId"] for item in stranger.items("/gateways", limit=2)]
    whole = expect(stranger.get(f"/gateways?limit={len(paged)}"), 200)

    assert len(first["items"]) == 2 and first["nextCursor"]
    assert paged == sorted(set(paged)) and made <= set(paged)
    assert [item["gatewayId"] for item in whole["items"]] == paged
    assert "nextCursor" not in whole


def test_the_default_database_is_on_offer(admin):
    offered = admin.items("/databases", purpose="GATEWAY")

    default = next(item for item in offered if item["databaseId"] == "default")
    assert default["name"] and default["eligible"] and default["ready"]
    assert default["controlPlaneAccessible"] is True
    assert blamed(admin.get("/databases?purpose=gateway")) == {"purpose"}
