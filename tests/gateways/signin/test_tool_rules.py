import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateways.models import Gateway
from gateways.tool_rules import Rule, Rules
from mcp_endpoint.catalog.snapshot import GatewaySnapshot
from mcp_endpoint.catalog.toolset import Toolset
from tests.support.clients.admin import grant
from tests.support.clients.agent import failure, meta, text
from tests.support.clients.http import blamed, expect
from tests.support.protocol import MODERN
from tests.support.servers.upstream import text_result
from upstreams.models import Upstream

EVERY_TOOL = {"wiki__read", "wiki__write", "wiki__delete_page", "payroll__read", "payroll__pay"}


@pytest.fixture(scope="module")
def upstreams(start_module_upstream):
    upstreams = {"wiki": start_module_upstream(), "payroll": start_module_upstream()}
    for upstream in upstreams.values():
        upstream.tools.clear()
    for name in EVERY_TOOL:
        namespace, _, tool = name.partition("__")
        hints = {"annotations": {"readOnlyHint": True}} if tool == "read" else {}
        upstreams[namespace].add_tool(tool, text_result("done"), **hints)
    return upstreams


def serving(admin, upstreams, **members):
    gateway = admin.create_gateway(**members)
    gateway.ids = {name: gateway.add(one, name).id for name, one in upstreams.items()}
    return gateway


@pytest.fixture(scope="module")
def listed(admin, upstreams):
    return serving(admin, upstreams)


@pytest.fixture(scope="module")
def searched(admin, upstreams):
    return serving(admin, upstreams, toolExposureMode="SEARCH")


def narrowed(gateway, *rules, version=MODERN):
    key = gateway.admin.create_key(*(grant(gateway, tools=tools) for tools in rules))
    return gateway.agent(version, token=key["token"])


def upstream_tools(agent):
    return {name for name in agent.tools() if "__" in name}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([{}], EVERY_TOOL),
        ([{"allow": []}], set()),
        ([{"allow": ["wiki__*"], "deny": ["*delete*"]}], {"wiki__read", "wiki__write"}),
        ([{"allow": ["wiki__read"], "deny": ["wiki__read"]}], set()),
        ([{"allow": ["wiki", "WIKI__*", "payroll__p?[xy]"]}], {"payroll__pay"}),
        ([{"readOnly": True}], {"wiki__read", "payroll__read"}),
        (
            [{"readOnly": True, "deny": ["pay*"]}, {"allow": ["*pay"]}],
            {"wiki__read", "payroll__pay"},
        ),
        ([{"deny": ["*"]}, None], EVERY_TOOL),
    ],
)
def test_a_caller_lists_what_any_of_their_grants_admits(listed, rules, expected):
    assert upstream_tools(narrowed(listed, *rules)) == expected


@pytest.mark.parametrize("version", [MODERN, "2025-06-18"])
def test_a_tool_outside_the_grant_is_refused_like_one_that_never_existed(
    listed, upstreams, version
):
    agent = narrowed(listed, {"allow": ["wiki__*"]}, version=version)

    hidden = agent.error("tools/call", {"name": "payroll__pay"})
    missing = agent.error("tools/call", {"name": "payroll__nay"})

    assert hidden["code"] == missing["code"]
    assert hidden["message"] == missing["message"].replace("nay", "pay")
    held = agent.call("run_tool_as_handle", name="payroll__pay", toolArgs={})
    assert failure(held) == ("unknown_tool", "not_dispatched")
    assert not upstreams["payroll"].received("tools/call")
    assert text(agent.call("wiki__read")) == "done"


def test_search_and_run_tool_know_only_the_granted_tools(searched, upstreams):
    agent = narrowed(searched, {"allow": ["wiki__*"]})

    for query, matched in [("read", 1), ("*", 3), ("payroll__pay", 0)]:
        found = agent.call("search_tools", query=query)["structuredContent"]
        assert found["matched"] == matched
        assert {meta(tool, "tool")["upstreamId"] for tool in found["tools"]} <= {
            searched.ids["wiki"]
        }
    for runner in ("run_tool", "run_tool_as_handle"):
        hidden = {"upstreamId": searched.ids["payroll"], "originalName": "pay"}
        assert failure(agent.call(runner, tool=hidden, toolArgs={})) == (
            "unknown_tool",
            "not_dispatched",
        )
    assert not upstreams["payroll"].received("tools/call")
    granted = {"upstreamId": searched.ids["wiki"], "originalName": "read"}
    assert text(agent.call("run_tool", tool=granted, toolArgs={})) == "done"
    everything = searched.agent().call("search_tools", query="*")["structuredContent"]
    assert everything["matched"] == len(EVERY_TOOL)


def test_instructions_name_no_upstream_outside_the_grant(listed):
    instructions = narrowed(listed, {"allow": ["wiki__read"]}).result("server/discover")
    assert "wiki" in instructions["instructions"]
    assert "payroll" not in instructions["instructions"]


def test_changed_rules_apply_to_the_next_request_and_survive_rotation(listed, admin):
    key = admin.create_key(grant(listed, tools={"allow": ["wiki__read"]}))
    path, agent = f"/v1/api-keys/{key['keyId']}", listed.agent(token=key["token"])
    assert key["grants"][0]["tools"] == {"allow": ["wiki__read"]}
    assert upstream_tools(agent) == {"wiki__read"}

    expect(admin.patch(path, {"grants": [grant(listed, tools={"allow": ["*pay"]})]}), 200)

    assert upstream_tools(agent) == {"payroll__pay"}
    rotated = expect(admin.post(f"{path}/rotate"), 200)
    assert upstream_tools(listed.agent(token=rotated["token"])) == {"payroll__pay"}


def test_a_pattern_that_could_never_match_is_refused(listed, admin):
    tools = {"deny": ["wiki.delete", "ok*", "", "a b", "[ab"], "allow": "*", "readOnly": "yes"}
    response = admin.post("/v1/api-keys", {"name": "k", "grants": [grant(listed, tools=tools)]})
    places = ["deny/0", "deny/2", "deny/3", "deny/4", "allow", "readOnly"]
    assert blamed(response) == {f"/grants/0/tools/{place}" for place in places}


@pytest.mark.parametrize(
    ("tools", "whole"),
    [
        ({"allow": ["wiki__*"]}, True),
        ({"allow": ["w*"], "deny": ["payroll__*", "wiki"]}, True),
        ({"allow": ["wiki__read"]}, False),
        ({"allow": ["wiki__r*"]}, False),
        ({"deny": ["*__delete"]}, False),
        ({"readOnly": True}, False),
    ],
)
def test_a_namespace_is_admitted_only_whole(tools, whole):
    assert Rule.of(tools).admits_namespace("wiki") is whole


globs = st.lists(
    st.lists(
        st.sampled_from(["a", "b", "_", "__", "*", "?", "[ab]", "[!a]"]), min_size=1, max_size=4
    ).map("".join),
    max_size=2,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(globs, globs, st.lists(st.text("ab_", min_size=1, max_size=3), min_size=5))
def test_an_admitted_namespace_has_no_refused_tool(allow, deny, names):
    rule = Rule.of({"allow": allow, "deny": deny})
    if rule.admits_namespace("a"):
        assert all(rule.admits(f"a__{name}", read_only=False) for name in names)


def test_rules_are_worked_out_once_and_never_on_the_event_loop(monkeypatch):
    threads = []

    def admits_namespace(self, namespace):
        threads.append(threading.current_thread())
        return namespace == "wiki"

    monkeypatch.setattr(Rule, "admits_namespace", admits_namespace)
    gateway, rules = Gateway(), Rules([Rule(deny=("payroll__*",))])
    upstreams = [Upstream(namespace=name) for name in ("payroll", "wiki")]
    toolset = Toolset(gateway, [])

    async def reach_in_a_new_generation():
        view = await GatewaySnapshot(gateway, upstreams, toolset).narrowed(rules)
        return list(view.open_upstreams())

    with ThreadPoolExecutor(1) as loop_thread:
        for _ in range(2):
            assert loop_thread.submit(asyncio.run, reach_in_a_new_generation()).result() == ["wiki"]
        assert loop_thread.submit(threading.current_thread).result() not in threads
    assert len(threads) == len(upstreams)
