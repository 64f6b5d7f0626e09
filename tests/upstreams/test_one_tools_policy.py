"""The route and the page that change one tool's policy."""

import re
from urllib.parse import quote

import pytest
import yaml

from tests.support.clients.console import Console, words
from tests.support.clients.http import blamed, expect, problem
from tests.support.outside import ROOT, run
from tests.support.processes import clean_env, eventually
from tests.support.servers.upstream import data_result

CACHE = {"cache": {"ttlSeconds": 300}}
REDACT = {"redact": ["$..pin"]}
OFF = {"enabled": False}


def route(added, tool):
    return f"{added.path}/tools/{quote(tool, safe='')}/policy"


def page(added, tool):
    return f"upstreams/{added.id}/tool/?name={tool}"


@pytest.fixture(scope="module")
def console(server):
    return Console.of_operator(server)


def test_the_manuals_cache_example_keeps_every_guard(admin, gateway, upstream):
    upstream.add_tool("get_forecast")
    added = gateway.add(upstream, toolPolicies={"get_forecast": REDACT, "echo": OFF})
    example = re.search("```sh\n(.*?)```", (ROOT / "docs/cache.md").read_text(), re.S)[1]
    api = 'api() { curl -sf -H "Authorization: Bearer $TOKEN" "$@"; }\n'
    base = str(admin.get("/gateways").url).removesuffix("/gateways")
    env = clean_env(API=base, TOKEN=admin.token, GATEWAY=gateway.id, UPSTREAM=added.id)

    run("bash", "-euo", "pipefail", "-c", api + example, env=env)

    assert added.reload()["toolPolicies"] == {"get_forecast": REDACT | CACHE, "echo": OFF}


def test_members_that_are_left_out_stay_and_null_removes(admin, gateway, upstream):
    upstream.add_tool("files/read 1%")
    added = gateway.add(upstream, toolPolicies={"echo": OFF})
    path = route(added, "files/read 1%")

    for change, expected in [
        (REDACT, REDACT),
        (CACHE, REDACT | CACHE),
        ({}, REDACT | CACHE),
        ({"redact": None, "enabled": None}, CACHE),
        ({"cache": None}, {}),
    ]:
        assert expect(admin.patch(path, change), 200)["policy"] == expected
        assert expect(admin.get(path), 200)["policy"] == expected
    assert added.reload()["toolPolicies"] == {"echo": OFF}


def test_a_change_is_checked_against_that_tool_alone(admin, stranger, gateway, upstream):
    upstream.add_tool("wipe", annotations={"destructiveHint": True})
    added = gateway.add(upstream)
    echo, wipe = route(added, "echo"), route(added, "wipe")
    seen = {"expectedRevision": expect(admin.get(echo), 200)["revision"]}

    assert blamed(admin.patch(wipe, CACHE)) == {"/cache"}
    assert blamed(admin.patch(wipe, {"redact": ["pin"]})) == {"/redact/0"}
    problem(admin.patch(route(added, "wpie"), OFF), 404, "resource-not-found")
    problem(stranger.patch(wipe, OFF), 404, "gateway-not-found")
    expect(admin.patch(wipe, OFF), 200)
    expect(admin.patch(echo, REDACT | seen), 200)
    problem(admin.patch(echo, {"redact": None} | seen), 412, "revision-conflict")
    assert added.reload()["toolPolicies"] == {"echo": REDACT, "wipe": OFF}


def test_two_tabs_conflict_only_over_the_same_tool(console, gateway, upstream):
    upstream.add_tool("other")
    added = gateway.add(upstream)
    echo, other = page(added, "echo"), page(added, "other")
    tabs = {path: console.open(path) for path in (echo, other)}

    assert console.submit(echo, tabs[echo], **{"policy-redact": "$..pin"}).status_code == 200
    assert console.submit(other, tabs[other], **{"policy-enabled": None}).status_code == 200
    assert console.submit(echo, tabs[echo], **{"policy-cache": "5"}).status_code == 412

    assert added.reload()["toolPolicies"] == {"echo": REDACT, "other": OFF}


@pytest.mark.parametrize("count", [1, 3000], ids=["inline", "in a worker"])
def test_the_page_says_which_paths_have_ever_matched(console, gateway, upstream, count):
    upstream.add_tool("list", data_result({"customers": [{"email": "x@example.test"}] * count}))
    paths = ["$.customers", "$.customers.email", "$.costumers.email"]
    added = gateway.add(upstream, toolPolicies={"list": {"redact": paths}})

    def shown():
        text = words(console.get(page(added, "list")))
        return [re.search(rf"{re.escape(path)} (Never|Matched)", text)[1] for path in paths]

    assert shown() == ["Never"] * 3
    gateway.agent().call("up__list")

    eventually(lambda: shown() == ["Matched", "Matched", "Never"])
    assert "1 path never matched" in words(console.get(f"upstreams/{added.id}/"))


def test_a_match_on_one_replica_is_known_to_all(replicas, upstream):
    first, second = replicas
    gateway = first.admin.create_gateway()
    added = gateway.add(upstream, toolPolicies={"echo": {"redact": ["$.pin", "$.ssn", "$.other"]}})

    gateway.agent(server=first).call("up__echo", pin=1)
    gateway.agent(server=second).call("up__echo", pin=1, ssn=2)

    def matched():
        paths = expect(second.admin.get(route(added, "echo")), 200)["redactionPaths"]
        return {one["path"] for one in paths if "firstMatchedAt" in one}

    eventually(lambda: matched() == {"$.pin", "$.ssn"})
    added.reload().remove()


def test_an_export_keeps_the_guards_of_a_tool_that_is_absent(admin, console, gateway, upstream):
    upstream.add_tool("gone")
    added = gateway.add(upstream, toolPolicies={"gone": REDACT | CACHE})
    tool = upstream.tools.pop("gone")
    added.refresh()
    assert "gone Redacted" in words(console.get(f"upstreams/{added.id}/"))

    exported = yaml.safe_load(admin.get("/configuration").text)["gateways"]
    [entry] = [one for one in exported if one["gatewayId"] == gateway.id]
    added.remove()
    expect(admin.post("/configuration/apply", {"gateways": [entry]}), 200)
    entry["upstreams"][0]["toolPolicies"] = {"echo": OFF}
    expect(admin.post("/configuration/apply", {"gateways": [entry]}), 200)
    upstream.tools["gone"] = tool
    added.refresh()

    assert gateway.agent().call("up__gone", pin=1)["structuredContent"] == {"pin": "[redacted]"}
