"""Many calls at once, and very many in a row."""

import asyncio
import time

import aiohttp
import pytest

from benchmarks.load import Endpoint, run_wrk
from tests.drills.traffic import nonce
from tests.drills.usage import usage
from tests.support.clients.agent import text
from tests.support.processes import eventually

pytestmark = pytest.mark.timeout(600)

SLOW_CALLS = 2000
CALLS_IN_A_ROW = 500_000
WARM_UP_CALLS = 50_000
ROUND_SECONDS = 3


@pytest.mark.parametrize("way", ["through_nginx", "on_one_worker"])
def test_slow_calls_at_once(way, deployment, report):
    """The Upstream answers none of them until all have reached it."""
    gateway, replica = deployment.create_gateway(), deployment.replicas[1]
    agent = gateway.agent(server=replica if way == "on_one_worker" else None)

    async def meet(session, sent):
        arguments = {"text": sent, "count": SLOW_CALLS}
        message = agent.message("tools/call", {"name": "up__meet", "arguments": arguments})
        headers = agent.headers(message, {"Accept": "application/json"})
        async with session.post(agent.url, json=message, headers=headers) as response:
            assert text((await response.json())["result"]) == sent

    async def all_meet():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(meet(session, nonce()) for _ in range(SLOW_CALLS)))

    before, began = usage(replica), time.monotonic()
    asyncio.run(all_meet())
    report(f"answered in {time.monotonic() - began:.1f} s; peak {usage(replica).peak_mib:.0f} MiB")
    eventually(lambda: usage(replica).descriptors < before.descriptors + 100, timeout=60)


def test_flat_memory_and_descriptors(deployment, report):
    gateway, replica = deployment.create_gateway(), deployment.replicas[1]
    # A new process: memory that earlier drills freed would hide a leak.
    endpoint = Endpoint(gateway.endpoint(replica.restart()), gateway.token, "up__")
    echo = endpoint.call("echo", {"text": (sent := nonce())}, expect=[sent])

    def usage_after(calls):
        while calls > 0:
            calls -= run_wrk(echo, connections=32, seconds=ROUND_SECONDS).per_second * ROUND_SECONDS
        time.sleep(1)  # for wrk's connections to close, and the call log to be written
        return usage(replica)

    before, after = usage_after(WARM_UP_CALLS), usage_after(CALLS_IN_A_ROW)

    report(f"from {before} to {after} over {CALLS_IN_A_ROW:,} calls")
    assert after.memory_mib - before.memory_mib < 8  # 17 bytes a call
    assert after.descriptors - before.descriptors <= 8
    assert after.threads - before.threads <= 2
