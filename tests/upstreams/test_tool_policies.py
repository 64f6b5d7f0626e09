import pytest

from tests.support.clients.http import blamed

CACHE = {"cache": {"ttlSeconds": 60}}
NEVER = {"compression": {"capture": "NEVER"}}
DESTRUCTIVE = {"destructiveHint": True}


@pytest.fixture(scope="module")
def added(admin, start_module_upstream):
    upstream = start_module_upstream()
    upstream.add_tool("files/wipe", annotations=DESTRUCTIVE)
    return admin.create_gateway().add(upstream)


def test_a_write_replaces_the_whole_map(added):
    both = {"cache": {"ttlSeconds": 86400}, "compression": {"ttlSeconds": 1}}

    assert added.change(toolPolicies={"echo": both})["toolPolicies"] == {"echo": both}
    assert added.tools()["echo"]["policy"] == both

    added.change(toolPolicies={"files/wipe": NEVER})

    assert added.reload()["toolPolicies"] == {"files/wipe": NEVER}
    assert "policy" not in added.tools()["echo"]
    assert added.change(toolPolicies={})["toolPolicies"] == {}


@pytest.mark.parametrize(
    ("tool", "policy"),
    [
        ("echo", {}),
        ("echo", None),
        ("echo", {"cache": {}}),
        ("echo", {"cache": {"ttlSeconds": 0}}),
        ("echo", {"cache": {"ttlSeconds": 86401}}),
        ("echo", {"compression": {}}),
        ("echo", {"compression": {"capture": "ALWAYS"}}),
        ("echo", {"compression": {"capture": "NEVER", "ttlSeconds": 5}}),
        ("up__echo", NEVER),
        ("files/wipe", CACHE),
    ],
    ids=str,
)
def test_a_policy_that_cannot_apply_is_refused(added, tool, policy):
    [pointer] = blamed(added.try_change(toolPolicies={tool: policy}))

    assert pointer.startswith(f"/toolPolicies/{tool.replace('/', '~1')}")


def test_with_the_cache_off_a_cache_policy_may_stay_but_not_change(gateway, upstream):
    upstream.add_tool("other")
    added = gateway.add(upstream, toolPolicies={"echo": CACHE})
    gateway.reload().change(cache="DISABLED")

    added.change(toolPolicies={"echo": CACHE, "other": NEVER})

    assert blamed(added.try_change(toolPolicies={"echo": {"cache": {"ttlSeconds": 61}}}))
    assert blamed(added.try_change(toolPolicies={"echo": CACHE, "other": CACHE}))


def test_a_create_checks_policies_only_if_it_has_a_catalog(admin, gateway, upstream):
    body = {"name": "a", "kind": "MCP", "mcp": {"endpoint": upstream.url}}
    body["toolPolicies"] = {"absent": CACHE}

    assert blamed(admin.post(f"{gateway.path}/upstreams", body)) == {"/toolPolicies/absent"}

    upstream.intercept = lambda request: request.send(503)

    assert gateway.create_upstream(**body)["toolPolicies"] == {"absent": CACHE}


def test_a_refresh_keeps_a_misfit_until_the_next_policy_write(gateway, upstream):
    upstream.add_tool("gone")
    added = gateway.add(upstream, toolPolicies={"gone": NEVER})
    del upstream.tools["gone"]

    assert added.refresh()["toolPolicies"] == {"gone": NEVER}
    assert added.change(name="Renamed")["toolPolicies"] == {"gone": NEVER}
    assert blamed(added.try_change(toolPolicies={"gone": NEVER})) == {"/toolPolicies/gone"}


def test_a_tool_that_goes_and_comes_back_is_guarded_as_before(gateway, upstream, start_upstream):
    guards = {"wipe": {"enabled": False}, "users": {"redact": ["$.pin"]}}
    for name in guards:
        upstream.add_tool(name)
    added = gateway.add(upstream, toolPolicies=guards | {"users": guards["users"] | CACHE})

    added.change(mcp={"endpoint": start_upstream().url})
    assert added["droppedToolPolicies"] == [
        {"tool": "users", "reason": "NOT_IN_CATALOG", "policy": CACHE}
    ]
    added.change(toolPolicies=added["toolPolicies"] | {"echo": NEVER})
    assert blamed(added.try_change(toolPolicies={"wpie": guards["wipe"]})) == {"/toolPolicies/wpie"}
    added.change(mcp={"endpoint": upstream.url})

    agent = gateway.agent()
    assert "up__wipe" not in agent.tools()
    assert agent.call("up__users", pin=1)["structuredContent"] == {"pin": "[redacted]"}


def test_a_new_endpoint_prunes_misfits_and_says_which(gateway, upstream, start_upstream):
    successor = start_upstream()
    for name in ("gone", "risky", "also risky"):
        upstream.add_tool(name)
    successor.add_tool("risky", annotations=DESTRUCTIVE)
    successor.add_tool("also risky", annotations=DESTRUCTIVE)
    policies = {"risky": CACHE | NEVER, "gone": NEVER, "echo": CACHE, "also risky": CACHE}
    added = gateway.add(upstream, toolPolicies=policies)

    added.change(mcp={"endpoint": successor.url})

    uncacheable = {"reason": "NOT_CACHEABLE", "policy": CACHE, "notCacheableReason": "DESTRUCTIVE"}
    assert added["toolPolicies"] == {"risky": NEVER, "echo": CACHE}
    assert added["droppedToolPolicies"] == [
        {"tool": "also risky", **uncacheable},
        {"tool": "gone", "reason": "NOT_IN_CATALOG", "policy": NEVER},
        {"tool": "risky", **uncacheable},
    ]
    assert "droppedToolPolicies" not in added.change(mcp={"endpoint": upstream.url})
