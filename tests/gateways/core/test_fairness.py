import asyncio
from contextlib import ExitStack, suppress

import pytest

from gateway_project.body_budget import BodyMemoryBudget
from gateways.core.errors import Problem
from gateways.core.fairness import FairSlots, Requester

MIB = 2**20


class Jobs:
    """Each runs until it is cancelled."""

    def __init__(self, slots):
        self.slots = slots
        self.running = {}
        self.tasks = []

    async def run(self, name):
        async with self.slots.slot(Requester(name[0], name[:2])):
            self.running[name] = asyncio.current_task()
            try:
                await asyncio.Event().wait()
            finally:
                del self.running[name]

    async def start(self, names):
        """A name is a tenant's letter, a caller's letter and a number."""
        self.tasks += [asyncio.create_task(self.run(name)) for name in names.split()]
        return await self.settled()

    async def end(self, *tasks):
        for task in tasks:
            task.cancel()
        return await self.settled()

    async def settled(self):
        for _ in range(5):
            await asyncio.sleep(0)
        return set(self.running)


async def test_slots_go_to_the_tenant_with_fewest_and_then_to_its_caller_with_fewest():
    jobs = Jobs(FairSlots(3, per_caller=2))

    assert await jobs.start("Aa1 Aa2 Aa3 Ab1 Ab2 Ac1") == {"Aa1", "Aa2", "Ab1"}
    assert await jobs.start("Ba1 Ba2") == {"Aa1", "Aa2", "Ab1", "Ba1"}
    await jobs.end(jobs.running["Aa1"])
    assert await jobs.end(jobs.running["Aa2"]) == {"Ab1", "Ba1", "Aa3"}
    assert await jobs.end(jobs.running["Aa3"]) == {"Ab1", "Ba1", "Ba2"}
    assert await jobs.end(jobs.running["Ba1"]) == {"Ab1", "Ba2", "Ac1"}
    await jobs.end(*jobs.tasks)


async def test_cancelled_waiters_and_holders_leave_every_slot_free():
    jobs = Jobs(FairSlots(2, per_caller=2))
    await jobs.start("Aa1 Aa2 Aa3 Aa4 Ba1 Ba2")

    assert await jobs.end(*jobs.tasks) == set()
    assert await jobs.start("Aa5 Aa6 Aa7") == {"Aa5", "Aa6"}
    await jobs.end(*jobs.tasks)


async def test_one_tenants_gateways_leave_room_for_anothers_request_bodies():
    room = BodyMemoryBudget(128 * MIB)

    async def receive():
        return {"body": bytes(4 * MIB)}

    with ExitStack() as stack:

        async def fill(tenant, gateway):
            taken = 0
            with suppress(Problem):
                while True:
                    await stack.enter_context(room.counting(receive, lambda: (tenant, gateway)))()
                    taken += 4
            return taken

        assert [await fill("a", gateway) for gateway in ("a1", "a2", "a3")] == [64, 32, 0]
        assert await fill("b", "b1") == 24
        with pytest.raises(Problem):
            await stack.enter_context(room.counting(receive, lambda: ("b", "b2")))()
