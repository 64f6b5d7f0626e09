"""Upstreams whose rows were left by another version, or edited by hand."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.clients.console import Console, words
from tests.support.clients.http import expect

DAMAGE = [
    {"kind": "FROM_A_LATER_VERSION"},
    {"settings": "[]"},
    {"settings": '{"transport": "pigeon", "endpoint": "x", "authentication": {"methods": []}}'},
    {"tool_policies": '{"echo": 1}'},
    {"kind": "CONTEXT_SURFACE", "settings": "{}"},
    {"kind": "CONTEXT_SURFACE", "settings": '{"databaseId": "x", "dataModelJson": "[1]"}'},
    {"kind": "REPO_CONTEXT", "settings": '{"repoIds": 1}'},
]


def damaged(server, gateway, upstream, columns):
    broken = gateway.add(upstream, "broken")
    changes = ", ".join(f"{name} = ?" for name in columns)
    with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3", timeout=30)) as rows, rows:
        rows.execute(
            f"UPDATE upstreams_upstream SET {changes} WHERE id = ?", [*columns.values(), broken.id]
        )
    return broken


@pytest.mark.parametrize("columns", DAMAGE)
def test_an_unreadable_upstream_harms_nothing_and_can_be_deleted(
    server, admin, gateway, upstream, columns
):
    broken = damaged(server, gateway, upstream, columns)
    sound, agent = gateway.add(upstream), gateway.agent()

    listed = expect(admin.get(f"{gateway.path}/upstreams"), 200)
    assert [one["upstreamId"] for one in listed["items"]] == [sound.id]
    assert listed["unreadable"] == [{"upstreamId": broken.id, "reason": "INVALID_STORED_METADATA"}]
    assert [name for name in agent.tools() if "__" in name] == ["up__echo"]
    assert agent.call("up__echo", a=1)["structuredContent"] == {"a": 1}
    assert "Delete it" in expect(admin.get(broken.path), 500)["detail"]
    admin.create_gateway()

    expect(admin.delete(sound.path), 400)
    expect(admin.delete(broken.path), 204)
    assert "unreadable" not in expect(admin.get(f"{gateway.path}/upstreams"), 200)


def test_the_console_and_export_name_an_unreadable_upstream(server, admin, gateway, upstream):
    broken = damaged(server, gateway, upstream, {"settings": "[]"})
    console = Console.of_operator(server)

    assert "Unreadable" in words(console.get(f"gateways/{gateway.id}/"))
    assert "Delete it and add it again" in words(console.get(f"upstreams/{broken.id}/settings/"))
    assert f"({broken.id}): This Upstream" in server.run("export", check=False).stderr
    assert "Deleted broken" in console.submit(f"upstreams/{broken.id}/delete/").text
    expect(admin.get(broken.path), 404)
