from concurrent.futures import ThreadPoolExecutor

from tests.support.clients.agent import failure, meta
from tests.support.clients.http import blamed, expect
from tests.support.quick.server import migrated_env
from tests.support.servers.services import Redis

LIMITED = ("rate_limited", "not_dispatched")


def per_minute(calls):
    return {"callsPerMinute": calls}


def admitted(agent, calls, tool="up__echo"):
    results = [agent.call(tool) for _ in range(calls)]
    assert all(failure(result) == LIMITED for result in results if result.get("isError"))
    return sum(not result.get("isError") for result in results)


def test_a_key_past_its_limit_is_told_when_to_retry(gateway, upstream):
    gateway.add(upstream)
    key = gateway.create_key(rateLimit=per_minute(2))
    agent = gateway.agent(token=key["token"])

    assert admitted(agent, 3) == len(upstream.received()) == 2
    assert 0 < meta(agent.call("up__echo"), "failure")["retryAfterMs"] <= 60_000
    assert admitted(gateway.agent(), 3) == 3

    path = f"/v1/api-keys/{key['keyId']}"
    rotated = expect(gateway.admin.post(f"{path}/rotate"), 200)
    assert rotated["rateLimit"] == per_minute(2)
    assert admitted(gateway.agent(token=rotated["token"]), 1) == 0

    assert "rateLimit" not in expect(gateway.admin.patch(path, {"rateLimit": None}), 200)
    assert admitted(agent, 3) == 3


def test_a_key_is_limited_on_a_tool_that_an_unlimited_key_called_first(gateway, upstream):
    gateway.add(upstream)
    limited = gateway.agent(token=gateway.create_key(rateLimit=per_minute(2))["token"])

    assert (admitted(gateway.agent(), 3), admitted(limited, 3)) == (3, 2)


def test_each_caller_has_the_gateways_limit_to_themselves(admin, upstream):
    gateway = admin.create_gateway(callerRateLimit=per_minute(2))
    gateway.add(upstream)
    first, second = gateway.agent(), gateway.agent(token=gateway.create_key()["token"])

    assert (admitted(first, 3), admitted(second, 3)) == (2, 2)
    assert failure(first.call("describe_result", handle="h_" + "0" * 32)) == LIMITED


def test_a_refused_call_uses_up_no_other_limit(gateway, upstream):
    gateway.add(upstream, rateLimit=per_minute(3))
    gateway.add(upstream, "free")
    small, large = (gateway.create_key(rateLimit=per_minute(calls))["token"] for calls in (1, 4))

    assert admitted(gateway.agent(token=small), 5) == 1
    assert admitted(gateway.agent(token=large), 5) == 2
    assert admitted(gateway.agent(token=large), 5, "free__echo") == 2


def test_a_limit_must_be_a_positive_number(gateway):
    response = gateway.try_change(callerRateLimit=per_minute(0))

    assert blamed(response) == {"/callerRateLimit/callsPerMinute"}


def test_replicas_share_a_limit_exactly(replicas, upstream):
    gateway = replicas[0].admin.create_gateway()
    gateway.add(upstream, rateLimit=per_minute(25))
    agents = [gateway.agent(server=replica) for replica in replicas] * 4

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda agent: admitted(agent, 10), agents)) == 25


def test_without_redis_calls_go_on_and_stay_limited(start_server, postgres, upstream):
    with Redis() as redis:
        gateway = start_server(env=migrated_env(postgres, redis)).admin.create_gateway()
        gateway.add(upstream, rateLimit=per_minute(3))
        redis.stop()

        assert admitted(gateway.agent(), 5) == 3
