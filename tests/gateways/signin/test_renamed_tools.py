"""Tool rules hold when a name is shortened, has characters replaced or gets a suffix."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateways.tool_rules import Rule
from tests.support.clients.admin import grant
from tests.support.clients.agent import meta
from tests.support.clients.console import Console, words
from tests.support.servers.talkative import TalkativeUpstream
from upstreams import naming

LONG = "organisation_" * 5 + "delete"  # shortened at any limit
MEDIUM = "project_" * 6 + "delete"  # whole at 64 characters
ORIGINALS = {LONG, MEDIUM, "files.delete", "files/delete", "drop.table", "echo"}


@pytest.fixture(scope="module")
def awkward(start_module_upstream):
    upstream = start_module_upstream()
    for name in ORIGINALS - {"echo"}:
        upstream.add_tool(name)
    return upstream


@pytest.fixture
def added(gateway, awkward):
    return gateway.add(awkward)


def narrowed(gateway, **tools):
    return gateway.agent(token=gateway.admin.create_key(grant(gateway, tools=tools))["token"])


def exposed(agent):
    """The exposed names by the original ones."""
    listed = {name: tool for name, tool in agent.tools().items() if "__" in name}
    return {meta(tool, "tool")["originalName"]: name for name, tool in listed.items()}


def test_deny_matches_the_full_name_of_a_shortened_tool(server, gateway, added, awkward):
    agent = narrowed(gateway, deny=["*delete*"])
    assert set(exposed(agent)) == {"drop.table", "echo"}

    Console.of_operator(server).submit(f"gateways/{gateway.id}/shorten/")

    assert set(exposed(agent)) == {"drop.table", "echo"}
    for original in (LONG, MEDIUM):
        call = {"name": exposed(gateway.agent())[original], "arguments": {}}
        assert agent.request("tools/call", call)["error"]["data"]["reason"] == "unknown_tool"
    gateway.reload().change(toolExposureMode="SEARCH")
    assert "originalName" not in str(agent.call("search_tools", query="organisation project"))
    assert not awkward.received("tools/call")


def test_deny_matches_the_original_name_and_one_that_got_a_suffix(gateway, added):
    agent = narrowed(gateway, deny=["up__files_delete", "drop_*", MEDIUM])

    assert set(exposed(agent)) == {LONG, "echo"}


def test_deny_refuses_no_unrelated_tool(gateway, upstream):
    kept = {"echo", "github_search", "undelete", "list_deleted", "x_delete_" + "draft" * 12}
    for name in kept - {"echo"} | {"files.delete"}:
        upstream.add_tool(name)
    for namespace in ("github", "github-eu", "my-github"):
        gateway.add(upstream, namespace)

    listed = narrowed(gateway, deny=["github__*", "*_delete"]).tools()

    assert {
        (name.partition("__")[0], meta(tool, "tool")["originalName"])
        for name, tool in listed.items()
        if "__" in name
    } == {(namespace, name) for namespace in ("github-eu", "my-github") for name in kept}


def test_a_deny_of_a_short_form_outlasts_another_length_limit(gateway, added):
    gateway.change(maxToolNameLength=48)
    names = exposed(gateway.agent())
    agent = narrowed(gateway, deny=[names[LONG], names[MEDIUM], names["files.delete"]])

    for limit in (48, 64, 40):
        gateway.change(maxToolNameLength=limit)
        assert set(exposed(agent)) == {"files/delete", "drop.table", "echo"}


def test_allow_admits_nothing_more_for_a_new_name(gateway, added):
    short = exposed(gateway.agent())[LONG]

    for allow in (["up__files_delete_*", f"*{short[-2:]}"], ["echo", f"up__{LONG}"]):
        assert exposed(narrowed(gateway, allow=allow)) == {}
    assert set(exposed(narrowed(gateway, allow=[short]))) == {LONG}
    assert set(exposed(narrowed(gateway, allow=["up__org*"]))) == {LONG}


def test_a_deny_by_original_name_closes_that_upstreams_prompts(gateway):
    with TalkativeUpstream() as upstream:
        upstream.add_prompt("greet", {})
        gateway.add(upstream)

        assert narrowed(gateway, deny=["echo"]).result("prompts/list")["prompts"] == []
        assert narrowed(gateway, deny=["other"]).result("prompts/list")["prompts"]


def test_a_keys_page_names_the_patterns_that_match_nothing(server, gateway, added):
    tools = {"allow": ["up__*", "old__*"], "deny": ["*delete", "up__Drop*"]}
    key = gateway.admin.create_key(grant(gateway, tools=tools))

    page = words(Console.of_operator(server).get(f"keys/{key['keyId']}/"))

    assert "match no tool of Test old__* up__Drop* " in page


originals = st.sets(st.text("ab._", min_size=1, max_size=50), min_size=1, max_size=6)
globs = st.lists(st.sampled_from(["a", "b", "_", "*", "?", "up__"]), min_size=1, max_size=4)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(originals, globs.map("".join), st.integers(40, 64))
def test_a_new_name_never_admits_what_the_full_name_does_not(originals, glob, limit):
    for original, name in naming.exposed_names("up", originals, limit).items():
        names = naming.tool_names("up", original)
        for rule in (Rule(deny=(glob,)), Rule(allow=(glob,))):
            if rule.admits(name, read_only=False, known_as=names):
                assert rule.admits(f"up__{original.replace('.', '_')}", read_only=False)
