"""Bounds the memory that responses take while their clients have not read them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gateways.core.fairness import Requester
from gateways.core.inbound.client_socket import ClientSocket

logger = logging.getLogger(__name__)

# Past this a caller's new requests wait, and its connections may stall only briefly.
CONGESTED_BYTES = 256 * 2**20
CONGESTED_STALL_SECONDS = 2
POLL_SECONDS = 0.05
# Past these a connection is closed even if its client is reading.
MAX_CALLER_BYTES = 512 * 2**20
MAX_TENANT_BYTES = 640 * 2**20
MAX_WORKER_BYTES = 768 * 2**20
# A server buffers this much for any connection, so a body up to this size is not counted.
SMALL_BYTES = 64 * 1024


@dataclass(eq=False, slots=True)
class PendingResponse:
    client: ClientSocket
    requester: Requester
    size: int


class ResponseBudget:
    """Over a limit, the caller with the most unread bytes loses its slowest connection."""

    def __init__(self) -> None:
        self._responses: dict[Requester, set[PendingResponse]] = {}
        self._by_caller: Counter[Requester] = Counter()
        self._by_tenant: Counter[str] = Counter()
        self.congested: dict[Requester, float] = {}  # when its connections were last checked

    async def wait_for_room(self, requester: Requester) -> None:
        """Delay a congested caller's request for as long as it takes to detect a stall."""
        deadline = time.monotonic() + 2 * CONGESTED_STALL_SECONDS
        while requester in self.congested and time.monotonic() < deadline:
            self._drop_stalled(requester)
            await asyncio.sleep(POLL_SECONDS)

    @contextmanager
    def holding(self, client: ClientSocket | None, owner: Requester, size: int) -> Iterator[None]:
        if client is None or client.closed:
            yield
            return
        response = PendingResponse(client, owner, min(size, MAX_CALLER_BYTES))
        if not client.buffered():
            client.progressed_at = time.monotonic()
        self._responses.setdefault(owner, set()).add(response)
        self._count(owner, response.size)
        try:
            self._drop_stalled(owner)
            while requester := self._over_limit(owner):
                self._drop_slowest(requester)
            yield
        finally:
            self._release(response)

    def _over_limit(self, latest: Requester) -> Requester | None:
        if self._by_caller[latest] > MAX_CALLER_BYTES:
            return latest
        if self._by_tenant[latest.tenant_id] > MAX_TENANT_BYTES:
            tenant_id = latest.tenant_id
        elif self._by_tenant.total() > MAX_WORKER_BYTES:
            tenant_id = max(self._by_tenant, key=self._by_tenant.__getitem__)
        else:
            return None
        callers = (one for one in self._by_caller if one.tenant_id == tenant_id)
        return max(callers, key=self._by_caller.__getitem__)

    def _drop_stalled(self, requester: Requester) -> None:
        now = time.monotonic()
        if now - self.congested.get(requester, now) < POLL_SECONDS:
            return
        self.congested[requester] = now
        for response in self._slowest_first(requester):
            is_stalled = response.client.has_stalled(now, CONGESTED_STALL_SECONDS)
            if is_stalled and requester in self.congested:
                self._drop(response)

    def _drop_slowest(self, requester: Requester) -> None:
        now, responses = time.monotonic(), self._slowest_first(requester)
        stalled = (one for one in responses if not one.client.has_progressed(now))
        self._drop(next(stalled, responses[0]))

    def _slowest_first(self, requester: Requester) -> list[PendingResponse]:
        return sorted(self._responses[requester], key=lambda one: one.client.progressed_at)

    def _drop(self, response: PendingResponse) -> None:
        caller_id = response.requester.caller_id
        logger.warning("Closing a connection of %s: too many unread responses", caller_id)
        response.client.drop()
        self._release(response)

    def _release(self, response: PendingResponse) -> None:
        owner = response.requester
        if response in self._responses.get(owner, ()):
            self._responses[owner].remove(response)
            self._count(owner, -response.size)
            if not self._responses[owner]:
                del self._responses[owner], self._by_caller[owner]
            if not self._by_tenant[owner.tenant_id]:
                del self._by_tenant[owner.tenant_id]

    def _count(self, owner: Requester, change: int) -> None:
        self._by_caller[owner] += change
        self._by_tenant[owner.tenant_id] += change
        if self._by_caller[owner] > CONGESTED_BYTES:
            self.congested.setdefault(owner, 0)
        else:
            self.congested.pop(owner, None)


budget = ResponseBudget()
