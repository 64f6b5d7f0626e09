import hashlib
import random
import re

import pytest

from tests.support.clients.agent import meta, text
from tests.support.protocol import LEGACY, MODERN, OURS
from tests.support.servers.upstream import text_result

LEGAL = re.compile("[A-Za-z0-9_-]{1,64}")


@pytest.fixture
def gateway(admin):
    return admin.create_gateway(compression="DISABLED")


def offer(upstream, names):
    """List tools that answer with their own name."""
    upstream.tools.clear()
    for name in names:
        upstream.add_tool(name, text_result(name))


def exposed_names(agent):
    return {meta(tool, "tool")["originalName"]: name for name, tool in agent.tools().items()}


def digest(name):
    return hashlib.sha256(name.encode()).hexdigest()[:6]


@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_a_definition_is_the_upstreams_own_apart_from_name_and_metadata(gateway, upstream, version):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
    properties = {"z": {"$ref": "#/$defs/Node"}, "a": {"const": 2**70, "default": None}}
    schema = {"type": "object", "$defs": {"Node": node}, "properties": properties, "x-own": 1}
    upstream.add_tool(
        "walk",
        title="Walk",
        description="Två\nrader",
        inputSchema=schema,
        outputSchema=schema,
        annotations={"readOnlyHint": True, "own": 1},
        _meta={"own/key": 1, f"{OURS}tool": "forged", f"{OURS}other": "forged"},
    )
    added = gateway.add(upstream)

    listed = gateway.agent(version).tools()["up__walk"]

    revision = meta(listed, "tool")["catalogRevision"]
    ours = {"upstreamId": added.id, "originalName": "walk", "catalogRevision": revision}
    changes = {"name": "up__walk", "_meta": {"own/key": 1, f"{OURS}tool": ours}}
    assert listed == upstream.tools["walk"] | changes
    assert list(listed["inputSchema"]["properties"]) == ["z", "a"]


def test_the_list_is_one_sorted_page_that_contacts_nobody(gateway, upstream):
    assert gateway.agent().tools() == {}
    offer(upstream, ["b", "a"])
    for namespace in ("web", "web-eu", "api"):
        gateway.add(upstream, namespace)
    upstream.requests.clear()

    result = gateway.agent().result("tools/list")

    names = [tool["name"] for tool in result["tools"]]
    assert names == ["api__a", "api__b", "web-eu__a", "web-eu__b", "web__a", "web__b"]
    assert "nextCursor" not in result and upstream.requests == []


def test_a_change_shows_on_the_very_next_request(gateway, upstream):
    added, agent = gateway.add(upstream), gateway.agent()
    assert list(agent.tools()) == ["up__echo"]

    added.change(enabled=False)
    assert agent.tools() == {}
    assert agent.error("tools/call", {"name": "up__echo"})["data"]["reason"] == "unknown_tool"

    added.change(enabled=True)
    assert text(agent.call("up__echo")) == "{}"

    added.remove()
    assert agent.tools() == {}


def test_awkward_names_become_legal_and_distinct(gateway, upstream):
    long = "x" * 70
    expected = {
        "files/read": "up__files_read",
        "a_b": "up__a_b",
        "a.b": f"up__a_b_{digest('a.b')}",
        "a b": f"up__a_b_{digest('a b')}",
        "検索": "up____",
        "other__tool": "up__other__tool",
        "y" * 60: "up__" + "y" * 60,
        long: f"up__{'x' * 53}_{digest(long)}",
    }
    offer(upstream, expected)
    gateway.add(upstream)

    assert exposed_names(gateway.agent()) == expected


def test_a_gateway_can_hold_names_to_a_lower_limit(gateway, upstream):
    original = "x" * 50
    offer(upstream, [original])
    gateway.add(upstream)
    agent = gateway.agent()
    assert exposed_names(agent) == {original: f"up__{original}"}

    gateway.reload().change(maxToolNameLength=40)

    assert list(agent.tools()) == [name := f"up__{'x' * 29}_{digest(original)}"]
    assert text(agent.call(name)) == original


def test_a_plain_name_keeps_its_form_even_against_a_hashed_one(gateway, upstream):
    squatter = f"a_b_{digest('a.b')}"
    offer(upstream, ["a.b", "a_b", squatter])
    gateway.add(upstream)

    names = exposed_names(gateway.agent())

    assert names[squatter] == f"up__{squatter}" and len(names) == 3


@pytest.mark.parametrize("seed", range(3))
def test_any_set_of_names_is_exposed_legally_stably_and_reachably(gateway, upstream, seed):
    rng = random.Random(seed)
    stems = ["", "a", "n" * 28, "n" * 57, "n" * 90]
    originals = sorted(
        {
            rng.choice(stems) + "".join(rng.choices("aB_-./ é😀", k=rng.randint(1, 3)))
            for _ in range(150)
        }
    )
    namespace = "s" * rng.choice([1, 32])
    offer(upstream, originals)
    added, agent = gateway.add(upstream, namespace), gateway.agent()

    names = exposed_names(agent)

    assert sorted(names) == originals
    for original, name in names.items():
        plain = f"{namespace}__{original}"
        assert LEGAL.fullmatch(name) and name.startswith(f"{namespace}__")
        assert name == plain or not LEGAL.fullmatch(plain)
        assert text(agent.call(name)) == original

    offer(upstream, rng.sample(originals, len(originals)))
    added.refresh()

    assert exposed_names(agent) == names
