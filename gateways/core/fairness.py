"""Sharing a worker's or a store's capacity: by tenant first, then by caller."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple


class Requester(NamedTuple):
    """The tenant and caller that a use of shared capacity is charged to."""

    tenant_id: str
    caller_id: str


def within_share(size: int, *, held: int, free: int, ratio: int) -> bool:
    """Whether a tenant that holds `held` may take `size` of what is `free`.

    What it already holds may be `ratio` times what it would leave free. So there is room for one
    more tenant, busy tenants tend to equal shares, and one that holds little gets whatever fits.
    """
    return held <= ratio * (free - size)


class FairSlots:
    """A semaphore that serves the tenant with the fewest slots first, then its caller with fewest.

    One spare slot beyond `size` goes only to a tenant that has none.
    """

    def __init__(self, size: int, *, per_caller: int) -> None:
        self._size = size
        self._per_caller = per_caller
        self._by_tenant: Counter[str] = Counter()
        self._by_caller: Counter[Requester] = Counter()
        self._served_at: dict[str, float] = {}  # by tenant
        # Least recently served first.
        self._queues: dict[Requester, deque[asyncio.Future[None]]] = {}

    def waiting(self, requester: Requester) -> int:
        return len(self._queues.get(requester, ()))

    @asynccontextmanager
    async def slot(self, requester: Requester) -> AsyncIterator[None]:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(requester, deque()).append(granted)
        self._grant()
        try:
            await asyncio.shield(granted)
            yield
        finally:
            if granted.done():
                self._count(requester, -1)
                self._grant()
            else:
                self._queues[requester].remove(granted)
                if not self._queues[requester]:
                    del self._queues[requester]

    def _grant(self) -> None:
        while eligible := list(filter(self._may_take, self._queues)):
            requester = min(eligible, key=self._priority)
            queue = self._queues.pop(requester)
            queue.popleft().set_result(None)
            if queue:
                self._queues[requester] = queue
            self._served_at[requester.tenant_id] = time.monotonic()
            self._count(requester, 1)
        active = {*self._by_tenant, *(one.tenant_id for one in self._queues)}
        self._served_at = {one: at for one, at in self._served_at.items() if one in active}

    def _priority(self, requester: Requester) -> tuple[int, float, int]:
        """Tenants that hold equally many take turns, however many callers each has."""
        tenant = requester.tenant_id
        return self._by_tenant[tenant], self._served_at.get(tenant, 0), self._by_caller[requester]

    def _may_take(self, requester: Requester) -> bool:
        size = self._size + (requester.tenant_id not in self._by_tenant)
        return self._by_tenant.total() < size and self._by_caller[requester] < self._per_caller

    def _count(self, requester: Requester, change: int) -> None:
        self._by_tenant += Counter({requester.tenant_id: change})
        self._by_caller += Counter({requester: change})
