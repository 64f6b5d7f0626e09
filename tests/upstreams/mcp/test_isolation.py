"""A dead, slow or flooding Upstream harms only its own calls."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from gateways.core.json_text import member
from gateways.core.outbound.http import ResponseTooLarge
from gateways.models import Gateway, Tenant
from tests.support.clients.agent import failure, text
from tests.support.processes import eventually, is_running
from tests.support.servers.stdio import add_stdio, scripted, set_entry
from upstreams.mcp.sessions import pool
from upstreams.mcp.sessions.client import Client
from upstreams.mcp.sessions.server_messages import SessionOwner
from upstreams.mcp.transports import multiplex
from upstreams.mcp.transports.factory import transport_for
from upstreams.mcp.transports.flow_control import InboundMeter
from upstreams.mcp.transports.stdio.transport import StdioLink
from upstreams.models import Upstream

DOWN = ("upstream_unavailable", "not_dispatched")


def outcomes(agent, tool, count):
    with ThreadPoolExecutor(count) as threads:
        return Counter(map(failure, threads.map(lambda _: agent.call(tool), range(count))))


@contextlib.contextmanager
def unanswered(port):
    """A port that ignores new connections, as a dead host does: its queue is full."""
    with socket.create_server(("127.0.0.1", port), backlog=0), socket.socket() as filler:
        filler.connect(("127.0.0.1", port))
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's full listen queue")
def test_calls_to_a_dead_host_stop_waiting_for_it_and_work_once_it_is_back(gateway, upstream):
    added = gateway.add(upstream)
    agent = gateway.agent()
    text(agent.call("up__echo"))
    upstream.stop()

    with unanswered(upstream.port):
        assert failure(agent.call("up__echo")) == DOWN
        added.change(timeoutSeconds=1)  # a call that waited would now be a timeout
        assert outcomes(agent, "up__echo", 10)[DOWN] >= 8

    upstream.start()
    eventually(lambda: not agent.call("up__echo").get("isError"))
    assert not any(agent.call("up__echo").get("isError") for _ in range(5))


def test_a_stdio_server_that_cannot_start_is_not_started_for_every_call(server, gateway, tmp_path):
    name = add_stdio(server, gateway, scripted())["mcp"]["server"]
    starts = tmp_path / "starts"
    set_entry(server, name, {"command": "sh", "args": ["-c", f"echo >> {starts}"]})
    agent = gateway.agent()

    began = time.monotonic()
    assert {failure(agent.call("up__echo")) for _ in range(30)} == {DOWN}
    # An attempt starts it twice: once for each era.
    assert len(starts.read_text()) <= 2 * (1 + time.monotonic() - began)

    set_entry(server, name, scripted())
    eventually(lambda: not agent.call("up__echo").get("isError"))


async def test_a_worker_holds_thousands_of_slow_calls_and_refuses_more(gateway, start_upstream):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < hard < 16_384:
        pytest.skip("needs 16,384 file descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_384, hard))
    slow, other = start_upstream(), start_upstream()
    gateway.add(slow, "slow")
    gateway.add(other, "other")
    agent = gateway.agent()
    text(agent.call("slow__echo"))
    slow.stop()
    held, release = [], asyncio.Event()

    async def hold(request):
        held.append(message := await request.json())
        await release.wait()
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": {"content": []}})

    async def call(session):
        message = agent.message("tools/call", {"name": "slow__echo"})
        headers = agent.headers(message, {"Accept": "application/json"})
        async with session.post(agent.url, json=message, headers=headers) as reply:
            return (await reply.json())["result"]

    runner = web.ServerRunner(web.Server(hold, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", slow.port, backlog=4096).start()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        try:
            calls = []
            while len(calls) < 4096:
                calls += [asyncio.create_task(call(session)) for _ in range(256)]
                while len(held) < len(calls) and not any(each.done() for each in calls):
                    await asyncio.sleep(0.01)
            assert len(held) == 4096
            assert failure(await call(session)) == DOWN
            assert text(agent.call("other__echo")) == "{}"
        finally:
            release.set()
            results = await asyncio.gather(*calls)
            await runner.cleanup()
    assert not any(result.get("isError") for result in results)


@pytest.mark.parametrize(
    "line", [b":\n", b'data: {"jsonrpc":"2.0","method":"notifications/noise"}\n\n']
)
def test_a_flooding_stream_times_out_while_other_upstreams_answer(gateway, start_upstream, line):
    flooding, other, written = start_upstream(), start_upstream(), []

    def flood(request):
        while True:
            request.write(line * 1000)
            written.append(len(line) * 1000)

    flooding.add_tool("flood", flood)
    gateway.add(flooding, "bad", timeoutSeconds=1)
    gateway.add(other, "good")
    agent = gateway.agent()

    with ThreadPoolExecutor() as threads:
        flooded = threads.submit(agent.call, "bad__flood")
        eventually(lambda: written)
        assert text(agent.call("good__echo")) == "{}"

    assert failure(flooded.result()) == ("timeout", "unknown")


def test_endless_replies_share_one_allowance_of_memory(gateway, upstream):
    enough = threading.Event()

    def endless(request):
        with contextlib.suppress(OSError):
            for _ in range(30):
                request.write(b" " * 2**20, {"Content-Type": "application/json"})
        enough.wait(60)
        request.drop()

    upstream.add_tool("endless", endless)
    gateway.add(upstream)
    agent = gateway.agent()

    with ThreadPoolExecutor(10) as threads:
        calls = [threads.submit(agent.call, "up__endless") for _ in range(10)]
        [first, *_] = eventually(lambda: [call for call in calls if call.done()])
        enough.set()

    assert failure(first.result()) == ("unsupported_upstream_result", "unknown")
    assert "256 MiB at once" in first.result()["content"][0]["text"]
    assert text(agent.call("up__echo")) == "{}"


def unsaved_upstream(**settings):
    return Upstream(kind="MCP", gateway=Gateway(tenant=Tenant(name="default")), settings=settings)


async def test_a_flood_is_taken_in_no_faster_than_its_price_allows():
    meter, began = InboundMeter(), time.monotonic()

    for _ in range(2000):
        await meter.throttle_message(100)
    await meter.throttle_chunk(b"\n" * 20_000)

    assert time.monotonic() - began >= 0.25


async def test_streams_that_all_flood_are_cut_off_rather_than_queued():
    meter = InboundMeter()
    streams = [asyncio.create_task(meter.throttle_chunk(b"\n" * 2**15)) for _ in range(100)]

    with pytest.raises(ResponseTooLarge, match="flooding"):
        await streams[-1]

    for stream in streams:
        stream.cancel()
    await asyncio.gather(*streams, return_exceptions=True)


@pytest.fixture
def stdio_upstream(settings, tmp_path):
    """`stdio_upstream(manner)`: an Upstream for a client in this process."""

    def make(manner):
        settings.STDIO_SERVERS = tmp_path / "stdio-servers.json"
        set_entry(SimpleNamespace(data_dir=tmp_path), manner, scripted(manner))
        return unsaved_upstream(transport="stdio", server=manner)

    return make


async def test_a_process_that_ignores_the_probe_is_taken_for_legacy(stdio_upstream, monkeypatch):
    monkeypatch.setattr(StdioLink, "probe_seconds", 0.1)
    client = Client(stdio_upstream("silence"))

    session = await client.connect()
    await client.close()

    assert session.server["protocolVersion"] == "2025-06-18"


async def test_a_hung_process_is_stopped_once_a_call_has_given_up_on_it(
    stdio_upstream, monkeypatch
):
    async def ignore(message):
        pass

    monkeypatch.setattr(multiplex, "SILENCE_SECONDS", 0)
    link = await transport_for(stdio_upstream("modern"), "").open(ignore)
    answer = await link.request(1, "tools/call", {"name": "about", "arguments": {}}, ignore)
    pid = member(answer.result, "structuredContent", dict)["pid"]
    os.kill(pid, signal.SIGSTOP)

    link.cancel(2)
    await link.listen(on_open=lambda: None)

    assert link.ended
    await asyncio.to_thread(eventually, lambda: not is_running(pid))


async def test_sessions_of_many_owners_are_bounded_and_a_busy_one_is_kept(monkeypatch):
    monkeypatch.setattr(pool, "MAX_OWNERS", 2)
    clients = pool.Pool()
    owners = [SessionOwner(str(number), frozenset()) for number in range(11)]
    upstream = unsaved_upstream(transport="stdio", server="never started")

    with clients.client_for(upstream, owners[0]) as busy:
        others = [clients.client_for(upstream, owner) for owner in owners[1:]]
        assert clients.client_for(upstream, owners[0]).client is busy

    assert [each.retired for each in others] == [True] * 8 + [False] * 2
