"""`mcp.sessions`, over REST and in the console."""

import pytest

from tests.support.clients.console import Console, words
from tests.support.clients.http import problem
from tests.support.servers.stdio import add_stdio, scripted


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_sessions_are_per_caller_until_changed(server, gateway, upstream, transport):
    added = gateway.add(upstream) if transport == "http" else add_stdio(server, gateway, scripted())
    assert added["mcp"]["sessions"] == "PER_CALLER"
    revision = added["revision"]
    assert added.change(mcp={"sessions": "PER_CALLER"})["revision"] == revision

    assert added.change(mcp={"sessions": "SHARED"})["mcp"]["sessions"] == "SHARED"
    assert added.change(mcp={"transport": added["mcp"]["transport"]})["mcp"]["sessions"] == "SHARED"
    assert added.change(mcp={"sessions": None})["mcp"]["sessions"] == "PER_CALLER"

    [error] = problem(added.try_change(mcp={"sessions": "shared"}), 400, "invalid-data")["errors"]
    assert error["detail"] == "Must be one of: PER_CALLER, SHARED."


def test_the_console_explains_and_saves_the_choice(server, gateway, upstream):
    console, added = Console.of_operator(server), gateway.add(upstream)
    page = f"upstreams/{added.id}/settings/"
    assert "no key or person sees another" in words(console.get(page))

    console.submit(page, sessions="SHARED")

    assert added.reload()["mcp"]["sessions"] == "SHARED"


def test_the_choice_is_saved_without_reaching_the_server(gateway, upstream):
    added = gateway.add(upstream)
    upstream.stop()

    assert added.change(mcp={"sessions": "SHARED"})["mcp"]["sessions"] == "SHARED"
