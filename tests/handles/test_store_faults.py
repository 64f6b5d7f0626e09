"""A store that is full or down never costs an ordinary call its result."""

import os
import signal
import threading
from pathlib import Path

import pytest
from redis import Redis as RedisClient

from tests.support import data
from tests.support.clients.agent import failure, meta
from tests.support.processes import eventually, is_running
from tests.support.servers.services import Redis
from tests.support.servers.upstream import data_result

PAYLOAD = {"issues": data.issues(100_000)}


@pytest.fixture(scope="module")
def spare_redis():
    with Redis() as redis:
        yield redis


@pytest.fixture(scope="module")
def small_server(start_module_server, spare_redis):
    """Has room for three of PAYLOAD in each store, two of them one caller's."""
    return start_module_server(
        env={
            "CONTEXTGW_DATABASES": f"spare={spare_redis.url()}",
            "CONTEXTGW_COMPRESSION_MAX_BYTES": 350_000,
            "CONTEXTGW_COMPRESSION_MAX_CALLER_BYTES": 250_000,
        }
    )


def set_up(server, upstream, database):
    upstream.add_tool("issues", data_result(PAYLOAD))
    upstream.add_tool("cached", data_result({"rows": [1]}))
    gateway = server.admin.create_gateway(databaseId=database)
    gateway.add(upstream, toolPolicies={"cached": {"cache": {"ttlSeconds": 60}}})
    return gateway


def as_handle(agent, tool="issues"):
    return agent.call("run_tool_as_handle", name=f"up__{tool}", toolArgs={})


def refusal(result):
    return *failure(result), meta(result, "failure")["handleOutcome"]


@pytest.mark.parametrize("database", ["default", "spare"])
def test_a_caller_who_fills_its_room_leaves_the_rest_theirs(small_server, upstream, database):
    gateway = set_up(small_server, upstream, database)
    greedy, modest = gateway.agent(), gateway.agent(token=gateway.create_key()["token"])
    full = ("handle_storage_full", "dispatched", "skipped_low_memory")
    held = [(greedy, as_handle(greedy)) for _ in range(2)]

    assert refusal(refused := as_handle(greedy)) == full
    assert "release_results" in refused["content"][0]["text"]
    assert greedy.call("up__issues")["structuredContent"] == PAYLOAD
    held.append((modest, as_handle(modest)))
    assert refusal(as_handle(modest)) == full

    for agent, stub in held:
        released = agent.call("release_results", handle=stub["structuredContent"]["handle"])
        assert released["structuredContent"]["released"]
    assert "handle" in greedy.call("up__issues")["structuredContent"]


def test_with_redis_short_of_memory_or_down_calls_still_come_whole(
    small_server, spare_redis, upstream
):
    agent = set_up(small_server, upstream, "spare").agent()
    handle = as_handle(agent, "cached")["structuredContent"]["handle"]
    client = RedisClient.from_url(spare_redis.url())

    client.config_set("maxmemory", client.info("memory")["used_memory"])
    assert agent.call("up__issues")["structuredContent"] == PAYLOAD
    after_a_hit = ("handle_storage_full", "not_dispatched", "skipped_low_memory")
    assert refusal(as_handle(agent, "cached")) == after_a_hit

    client.config_set("maxmemory", 0, "maxmemory-policy", "allkeys-lru")
    assert refusal(as_handle(agent)) == ("handle_not_created", "dispatched", "eviction_policy")

    spare_redis.stop()
    try:
        assert agent.call("up__issues")["structuredContent"] == PAYLOAD
        assert agent.call("up__cached")["structuredContent"] == {"rows": [1]}
        assert refusal(as_handle(agent)) == ("handle_not_created", "dispatched", "failed")
        unreadable = agent.call("page_results", handle=handle)
        assert failure(unreadable) == ("gateway_unavailable", "not_dispatched")
    finally:
        spare_redis.start()
    assert "handle" in as_handle(agent)["structuredContent"]


def workers_of(server):
    """The query workers among the processes that this test's server started."""
    found, parents = [], [server.process.pid]
    while parents:
        for listing in Path(f"/proc/{parents.pop()}/task").glob("*/children"):
            children = [int(pid) for pid in listing.read_text().split()]
            parents += children
            found += [pid for pid in children if "handles.workers.process" in command_of(pid)]
    return found


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@pytest.mark.skipif(not Path("/proc/thread-self/children").exists(), reason="needs Linux's /proc")
def test_workers_are_replaced_when_they_die_and_end_with_the_server(small_server, upstream):
    agent = set_up(small_server, upstream, "default").agent()
    handle = as_handle(agent, "cached")["structuredContent"]["handle"]
    first = workers_of(small_server)
    for pid in first:
        os.kill(pid, signal.SIGKILL)

    counted = agent.call("count_results", handle=handle, jsonpath="$.rows[*]")
    second = workers_of(small_server)
    small_server.restart()

    assert first and second and counted["structuredContent"]["count"] == 1
    eventually(lambda: not any(map(is_running, second)))
    assert agent.call("page_results", handle=handle)["structuredContent"]["items"] == [1]


def test_a_query_whose_worker_is_killed_under_it_is_run_again(small_server, upstream):
    agent = set_up(small_server, upstream, "default").agent()
    handle = as_handle(agent, "cached")["structuredContent"]["handle"]
    for worker in workers_of(small_server):
        os.kill(worker, signal.SIGSTOP)
        threading.Timer(0.5, os.kill, (worker, signal.SIGKILL)).start()

    counted = agent.call("count_results", handle=handle, jsonpath="$.rows[*]")

    assert counted["structuredContent"]["count"] == 1


def fill_store(gateway):
    """Returns an agent, its first stub, and how many handles eight keys got together."""
    crowd = [gateway.agent(token=gateway.create_key()["token"]) for _ in range(8)]
    results = list(map(as_handle, crowd * 2))
    assert refusal(results[-1]) == ("handle_storage_full", "dispatched", "skipped_low_memory")
    assert "tenant" in results[-1]["content"][0]["text"]
    return crowd[0], results[0], sum(not result.get("isError") for result in results)


def test_a_tenant_that_comes_to_a_filled_store_gets_handles(start_server, upstream):
    env = {"CONTEXTGW_COMPRESSION_MAX_BYTES": 1_050_000, "CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1/32"}
    server = start_server(env=env)
    gateway = set_up(server, upstream, "default")
    agent, first, count = fill_store(gateway)
    other = server.create_tenant("neighbour").create_gateway()
    other.add(upstream)

    held = [as_handle(other.agent(), tool) for tool in ("cached", "issues")]

    assert count == 8
    assert all("handle" in stub["structuredContent"] for stub in held)
    handle = first["structuredContent"]["handle"]
    assert agent.call("release_results", handle=handle)["structuredContent"]["released"]
    assert refusal(as_handle(agent))[0] == "handle_storage_full"
