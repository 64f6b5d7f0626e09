"""Time limits at their real lengths, from docs/reliability.md, api.md, endpoint.md and others."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.drills.usage import family, send
from tests.support.clients.agent import failure, text
from tests.support.protocol import MODERN
from tests.support.server import production_env
from tests.support.servers.services import Postgres, Redis
from tests.support.servers.sockets import LoopbackServer
from tests.support.servers.stdio import add_stdio, scripted, set_entry
from tests.support.servers.talkative import TalkativeUpstream
from tests.support.servers.upstream import ScriptedUpstream, text_result

HEAD = b"POST /v1/api-keys HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"


class Clock:
    @contextmanager
    def running(self):
        began = time.monotonic()
        yield
        self.seconds = time.monotonic() - began


def raw(request, status):
    def case(server, clock, **_):
        with socket.create_connection(("127.0.0.1", server.port), timeout=90) as connection:
            connection.sendall(request)
            with clock.running(), connection.makefile("rb") as stream:
                assert stream.read().startswith(b"HTTP/1.1 %d " % status)

    return case


def silent_call(server, clock, **_):
    gateway = server.admin.create_gateway()
    with ScriptedUpstream() as upstream:
        upstream.add_tool("hang", lambda request: request.hang(90))
        gateway.add(upstream)
        agent = gateway.agent()
        with clock.running():
            assert failure(agent.call("up__hang")) == ("timeout", "unknown")


def silent_discovery(server, clock, **_):
    with ScriptedUpstream() as upstream:
        added = server.admin.create_gateway().add(upstream)
        upstream.on("tools/list", lambda request: request.hang())
        with clock.running():
            assert server.admin.post(f"{added.path}/refresh").status_code == 408
    assert "echo" in added.tools()


def silent_list(server, clock, **_):
    gateway = server.admin.create_gateway()
    with TalkativeUpstream(MODERN) as upstream, clock.running():
        upstream.on("prompts/list", lambda request: request.hang())
        assert "10 s" in str(gateway.add(upstream)["activeCatalog"]["withheldTools"])


def silent_token_endpoint(server, clock, **_):
    gateway = server.admin.create_gateway()
    with (
        ScriptedUpstream() as upstream,
        LoopbackServer(lambda request: request.send(200, {"access_token": "a"})) as issuer,
    ):
        method = {"tokenUrl": issuer.origin, "clientId": "a", "clientSecret": "b"}
        mcp = {"authentication": {"methods": [{"oauth2ClientCredentials": method}]}}
        gateway.add(upstream, mcp=mcp)
        agent = gateway.agent()
        text(agent.call("up__echo"))
        issuer.handle, upstream.intercept = lambda one: one.hang(), lambda one: one.send(401)
        with clock.running():
            assert failure(agent.call("up__echo")) == ("upstream_unavailable", "not_dispatched")


def silent_stdio_server(server, clock, **_):
    gateway = server.admin.create_gateway()
    name = add_stdio(server, gateway, scripted(), timeoutSeconds=100)["mcp"]["server"]
    set_entry(server, name, {"command": "sleep", "args": ["100"]})
    message = (agent := gateway.agent()).message("tools/call", {"name": "up__echo"})
    with clock.running():
        assert "not_dispatched" in agent.post(message, timeout=100).text


@contextmanager
def stopping(server, clock, status):
    """With a call that never ends and one that ends just in time."""
    gateway = server.admin.create_gateway()
    with ScriptedUpstream() as upstream, ThreadPoolExecutor() as pool:
        upstream.add_tool("hang", lambda request: request.hang())
        upstream.add_tool("slow", lambda request: text_result(str(request.has_hung_up(28))))
        gateway.add(upstream)
        agent = gateway.agent()
        endless, slow = (pool.submit(agent.call, name) for name in ("up__hang", "up__slow"))
        upstream.wait_for(count=2)
        with clock.running():
            yield
            server.process.popen.terminate()
            assert server.process.popen.wait(60) == status
        assert text(slow.result()) == "False"
        assert endless.exception() or endless.result()["isError"]


def draining(start_own, clock, **_):
    with stopping(server := start_own("draining"), clock, 0):
        pass
    admin = server.start().admin
    (gateway,) = admin.items("/gateways")
    log = admin.items(f"/gateways/{gateway['gatewayId']}/calls")
    assert sorted(call["outcome"] for call in log) == ["cancelled", "ok"]


def stuck_clean_up(start_own, clock, **_):
    with Postgres() as postgres, Redis() as redis:
        server = start_own("stuck", env=production_env(postgres, redis))
        frozen = []
        try:
            with stopping(server, clock, 1):
                send(frozen := family(postgres.process.pid), signal.SIGSTOP)
        finally:
            send(frozen, signal.SIGCONT)


# The limit in seconds, and a case that waits it out.
CASES = {
    "headers": (60, raw(HEAD, 408)),
    "body": (60, raw(HEAD + b"\r\n{", 408)),
    "idle_connection": (75, raw(HEAD + b"\r\n{}", 401)),
    "call": (60, silent_call),
    "discovery": (20, silent_discovery),
    "offered_list": (10, silent_list),
    "token_endpoint": (20, silent_token_endpoint),
    "stdio_start": (60, silent_stdio_server),
    "draining": (30, draining),
    "hard_exit": (35, stuck_clean_up),
}


def seconds_of(case, **parties):
    case(clock=(clock := Clock()), **parties)
    return clock.seconds
