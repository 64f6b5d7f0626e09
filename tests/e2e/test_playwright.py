"""The real Playwright server: each key has its own browser, whichever replica it calls."""

import contextlib
import itertools
import os

import pytest

from tests.support.clients.agent import text
from tests.support.outside import node_modules
from tests.support.processes import Process, free_port, is_listening
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.services import find_program
from tests.support.servers.sockets import LoopbackServer
from tests.support.servers.stdio import add_stdio


def serve_page(request):
    page = f"<title>Page of {request.path[1:]}</title>"
    request.send(200, page.encode(), {"Content-Type": "text/html"})


def playwright(*arguments):
    return [
        *(str(find_program("node")), str(node_modules() / "@playwright/mcp/cli.js")),
        *("--isolated", "--headless", "--no-sandbox"),
        *("--executable-path", str(find_program("chromium", "chromium-browser"))),
        *arguments,
    ]


@contextlib.contextmanager
def over_http(server, gateway, folder):
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--allowed-hosts", f"127.0.0.1:{port}"]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    with Process(playwright(*options), cwd=folder, env=env) as process:
        process.wait_until(lambda: is_listening(port))
        mcp = {"endpoint": f"http://127.0.0.1:{port}/mcp"}
        yield gateway.create_upstream(name="up", kind="MCP", mcp=mcp)


@contextlib.contextmanager
def over_stdio(server, gateway, folder):
    command, *args = playwright()
    yield add_stdio(server, gateway, {"command": command, "args": args})


@pytest.mark.parametrize("add_playwright", [over_http, over_stdio])
def test_two_keys_keep_their_own_pages_across_replicas(replicas, tmp_path, add_playwright):
    gateway = replicas[0].admin.create_gateway()

    def alternating(servers, *arguments, **options):
        options["token"] = gateway.create_key()["token"]
        return itertools.cycle(gateway.agent(*arguments, server=one, **options) for one in servers)

    def tabs(agents):
        return text(next(agents).call("up__browser_tabs", action="list"))

    ada = alternating(replicas, MODERN)
    bob = alternating(replicas[::-1], LEGACY, capabilities={"elicitation": {}})

    with (
        LoopbackServer(serve_page) as site,
        add_playwright(replicas[0], gateway, tmp_path) as added,
    ):
        text(next(ada).call("up__browser_navigate", url=f"{site.origin}/ada"))
        empty = tabs(bob)
        assert ("about:blank" in empty, "Page of" in empty) == (True, False)
        text(next(bob).call("up__browser_navigate", url=f"{site.origin}/bob"))

        for _ in range(4):
            of_ada, of_bob = tabs(ada), tabs(bob)
            assert ("Page of ada" in of_ada, "Page of bob" in of_ada) == (True, False)
            assert ("Page of ada" in of_bob, "Page of bob" in of_bob) == (False, True)

        added.remove()
        for agents in (ada, bob):  # each replica notices, and closes its browsers
            assert "up__browser_tabs" not in next(agents).tools()
