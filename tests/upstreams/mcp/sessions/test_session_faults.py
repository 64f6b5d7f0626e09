"""Callers' sessions when a replica stops or dies, Redis is down, or a limit is reached."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from gateways.models import Gateway, Tenant
from tests.support.clients.agent import failure
from tests.support.processes import eventually, is_running
from tests.support.quick.server import migrated_env
from tests.support.servers import services
from tests.support.servers.stdio import add_stdio, scripted
from tests.support.servers.talkative import session_of
from tests.upstreams.mcp.sessions import test_sessions
from tests.upstreams.mcp.sessions.test_sessions import FORMS, is_new, on_each, process, session
from upstreams.mcp.sessions import directory, pool
from upstreams.mcp.sessions.server_messages import SessionOwner
from upstreams.mcp.transports.stdio import slots
from upstreams.models import Upstream

stateful = test_sessions.stateful


@pytest.fixture(scope="module")
def own_redis():
    with services.Redis() as running:
        yield running


@pytest.fixture(scope="module")
def pair(postgres, own_redis, start_module_server, tmp_path_factory):
    env = migrated_env(postgres, own_redis) | {
        "CONTEXTGW_DATA_DIR": tmp_path_factory.mktemp("volume"),
        "CONTEXTGW_STDIO_MAX_PROCESSES": "8",
    }
    return start_module_server(env=env), start_module_server("--no-migrate", env=env)


def add_process(server):
    gateway = server.admin.create_gateway()
    add_stdio(server, gateway, scripted())
    return gateway


def test_at_the_limit_the_longest_idle_process_is_closed_and_none_is_shared(pair):
    gateway = add_process(pair[0])
    callers = [on_each(pair, gateway)[0] for _ in range(5)]

    pids = list(map(process, callers))

    assert len(set(pids)) == 5
    assert list(map(is_running, pids)) == [False, True, True, True, True]
    assert is_new(callers[0].call("up__echo"))


def test_while_redis_is_down_callers_keep_apart_and_afterwards_keep_their_state(
    pair, own_redis, stateful
):
    over_http, over_stdio = pair[0].admin.create_gateway(), add_process(pair[0])
    over_http.add(stateful)
    known, late, (holder, other) = (on_each(pair, g) for g in (over_http, over_http, over_stdio))
    [own], [pid] = set(map(session, known)), {process(holder), process(other)}
    with Redis.from_url(pair[0].env["CONTEXTGW_REDIS_URL"]) as redis:
        stored = str([redis.hgetall(key) for key in redis.keys("contextgw:session:*")])
    assert "state" in stored
    assert own not in stored

    own_redis.stop()
    try:
        assert set(map(session, known)) == {own}
        assert own not in set(map(session, late))
        assert process(holder) == pid
        assert failure(other.call("up__about")) == ("gateway_unavailable", "not_dispatched")
    finally:
        own_redis.start()

    eventually(lambda: not other.call("up__about").get("isError"))
    assert process(other) == process(holder) == pid
    assert set(map(session, known)) == {own}
    eventually(lambda: len(set(map(session, late))) == 1)


def test_a_stopping_replica_hands_its_sessions_over_and_ends_its_calls(pair, stateful, tmp_path):
    over_http, over_stdio = pair[0].admin.create_gateway(), add_process(pair[0])
    over_http.add(stateful)
    (first, second), (holder, other) = (on_each(pair[::-1], g) for g in (over_http, over_stdio))
    own, pid = session(first), process(holder)
    [stream] = eventually(lambda: list(stateful.streams))

    with ThreadPoolExecutor(2) as threads:
        running = threads.submit(other.call, "up__wait", until=str(tmp_path / "go"))
        eventually(lambda: list(tmp_path.glob("*.waiting")))
        threads.submit(pair[1].stop)
        eventually(lambda: not pair[1].is_ready())
        (tmp_path / "go").touch()
        assert running.result()["structuredContent"] == {}

    [successor] = eventually(lambda: [one for one in stateful.streams if one is not stream])
    assert session_of(successor) == own == session(second)
    assert process(other) != pid


def test_when_a_holder_dies_no_call_is_sent_again_and_only_processes_are_lost(
    pair, stateful, tmp_path
):
    if not pair[1].is_ready():
        pair[1].start()
    holder, other = on_each(pair[::-1], add_process(pair[0]))
    over_http = pair[0].admin.create_gateway()
    over_http.add(stateful)
    first, second = on_each(pair[::-1], over_http, capabilities=FORMS)
    pid, own = process(holder), session(first)

    with ThreadPoolExecutor(2) as threads:
        running = threads.submit(other.call, "up__wait", until=str(tmp_path / "never"))
        eventually(lambda: list(tmp_path.glob("*.waiting")))
        pair[1].process.kill()
        resumed = threads.submit(session, second)
        following = other.call("up__about")

    assert resumed.result() == own
    eventually(lambda: own in map(session_of, stateful.streams))
    assert failure(running.result()) == ("connection_lost", "unknown")
    assert [mark.name for mark in tmp_path.glob("*.waiting")] == [f"never.{pid}.waiting"]
    assert is_new(following)
    assert following["structuredContent"]["pid"] != pid


async def test_a_caller_waits_for_a_process_as_long_as_others_get_their_turn(settings, monkeypatch):
    settings.STDIO_MAX_PROCESSES = 2
    monkeypatch.setattr(slots, "WAIT_SECONDS", 0.3)
    monkeypatch.setattr(slots, "POLL_SECONDS", 0.005)

    async def use_a_process():
        slot = await slots.acquire_slot("crowded")
        await asyncio.sleep(0.05)
        slot.release()

    outcomes = await asyncio.gather(*(use_a_process() for _ in range(10)), return_exceptions=True)

    assert outcomes == [None] * 10


def unsaved_upstream():
    settings = {"transport": "stdio", "server": "never started"}
    return Upstream(kind="MCP", gateway=Gateway(tenant=Tenant(name="default")), settings=settings)


async def test_a_session_is_ended_only_by_the_last_worker_that_uses_it(
    redis, settings, monkeypatch
):
    settings.REDIS_URL = redis.create_database()
    monkeypatch.setattr(directory, "directory", directory.Directory())
    upstream, entries = unsaved_upstream(), []
    for worker in ("first", "second"):
        monkeypatch.setattr(directory, "WORKER_ID", worker)
        entries.append(directory.DirectoryEntry(upstream, SessionOwner("ada"), resumable=True))
    first, second = entries
    await first.save(saved := directory.SavedSession("id", False, {}))
    await second.sync()

    assert not await first.release(end_session=True)
    await second.sync()
    assert (second.is_held_here, await second.saved_session()) == (True, saved)
    assert await second.release(end_session=True)
    await directory.directory._redis.connection_pool.disconnect()


async def test_a_caller_with_many_sessions_displaces_only_their_own(monkeypatch):
    monkeypatch.setattr(pool, "MAX_OWNERS", 3)
    clients, upstream = pool.Pool(), unsaved_upstream()
    modest = clients.client_for(upstream, SessionOwner("ada"))

    many = [clients.client_for(upstream, SessionOwner("bob", client=str(n))) for n in range(6)]
    await asyncio.sleep(0)

    assert [one.retired for one in (modest, *many)] == [False] + [True] * 3 + [False] * 3
