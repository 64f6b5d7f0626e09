import pytest

from tests.support.clients.admin import Admin
from tests.support.clients.agent import text
from tests.support.clients.http import expect, problem


def test_a_suspended_tenant_is_shut_out_until_resumed(start_server, upstream):
    server = start_server(env={"CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.0/8"})
    gateway = server.create_tenant("acme").create_gateway()
    added = gateway.add(upstream)
    agent, bystander = gateway.agent(), server.admin.create_gateway().agent()
    assert text(agent.call("up__echo")) == "{}"

    server.run("tenant", "suspend", "acme")

    assert (agent.status(), bystander.status()) == (403, 200)
    assert gateway.admin.post(f"{added.path}/refresh").status_code in (403, 423)

    server.run("tenant", "resume", "acme")

    assert text(agent.call("up__echo")) == "{}"


def test_a_suspended_gateway_reaches_no_upstream_until_resumed(admin, gateway, upstream):
    added = gateway.add(upstream)
    agent = gateway.agent()
    assert gateway.reload().change(suspended=True)["suspended"] is True
    upstream.requests.clear()

    assert agent.status() == 403
    problem(admin.post(f"{added.path}/refresh"), 423, "resource-suspended")
    problem(added.try_change(mcp={"endpoint": upstream.url + "2"}), 423, "resource-suspended")
    body = {"name": "new", "kind": "MCP", "mcp": {"endpoint": upstream.url}}
    problem(admin.post(f"{gateway.path}/upstreams", body), 423, "resource-suspended")
    expect(admin.get(added.path), 200)
    assert upstream.requests == []

    gateway.change(suspended=False)

    assert agent.status() == 200


@pytest.mark.parametrize(
    ("verb", "name", "why"),
    [
        ("create", "default", " name: This name is already"),
        ("suspend", "nobody", "no tenant nobody"),
    ],
)
def test_a_tenant_command_that_cannot_work_says_why_in_one_line(server, verb, name, why):
    done = server.run("tenant", verb, name, check=False)

    [line] = done.stderr.splitlines()
    assert done.returncode != 0 and why in line


def test_an_admin_token_works_until_it_is_revoked(server, gateway):
    named = Admin(server.url, server.run("token", "create", "ci").stdout.strip())
    expect(named.get(gateway.path), 200)

    server.run("token", "revoke", "ci")

    problem(named.get(gateway.path), 401, "authentication-failed")
