import asyncio
import json

from gateways.core.fairness import Requester
from handles.workers.channel import Job
from handles.workers.pool import MAX_WORKERS, WorkerPool


async def test_one_tenants_keys_do_not_take_every_worker():
    pool, started = WorkerPool(), asyncio.Queue()
    count = Job("count", {"items_path": "$", "path": "$[*]", "group_by": None}, "h_1")

    async def never():
        started.put_nowait(True)
        await asyncio.Event().wait()

    async def payload():
        return b"[1, 2]"

    crowd = [Requester("acme", key) for key in "ab" * 5]
    stuck = [asyncio.create_task(pool.run(one, count, load=never)) for one in crowd]
    try:
        async with asyncio.timeout(30):
            for _ in range(MAX_WORKERS):
                await started.get()
            (answer,) = await pool.run(Requester("other", "c"), count, load=payload)
    finally:
        for task in stuck:
            task.cancel()
        await asyncio.wait(stuck)

    assert json.loads(answer) == {"count": 2}
    assert started.empty()
