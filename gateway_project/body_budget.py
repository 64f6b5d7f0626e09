"""Bounds the memory that large request bodies take together."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateways.core.errors import Problem
from gateways.core.fairness import within_share
from gateways.core.inbound.asgi import Headers, Message, Receive

SMALL_BYTES = 64 * 1024  # such a body is not counted, and so never refused
TENANT_RATIO = 3

# The ids of a request's tenant and Gateway, which are known by the time that its body is read.
OwnerIds = Callable[[], tuple[str, str]]


def is_small(headers: Headers) -> bool:
    return int(headers.get(b"content-length", SMALL_BYTES + 1)) <= SMALL_BYTES


class BodyMemoryBudget:
    """With `owner_ids`, one Gateway may use half of the budget, and one tenant three quarters."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._held: Counter[str] = Counter()  # by the id of a tenant or a Gateway

    @contextmanager
    def counting(self, receive: Receive, owner_ids: OwnerIds | None = None) -> Iterator[Receive]:
        """Charge a request's body as it arrives, until the request has been answered."""
        size = charged = 0

        async def counted() -> Message:
            nonlocal size, charged
            message = await receive()
            size += len(message.get("body", b""))
            if size > max(charged, SMALL_BYTES):
                self._check(owner_ids, size - charged, charged)
                self._charge(owner_ids, size - charged)
                charged = size
            return message

        try:
            yield counted
        finally:
            if charged:
                self._charge(owner_ids, -charged)

    def _check(self, owner_ids: OwnerIds | None, size: int, charged: int) -> None:
        """`charged` is what this request has taken so far."""
        free = self._limit - self._total
        fits = size <= free
        if fits and owner_ids:
            tenant_id, gateway_id = owner_ids()
            others = self._held[tenant_id] - charged
            fits = self._held[gateway_id] + size <= self._limit // 2 and within_share(
                charged + size, held=others, free=free + charged, ratio=TENANT_RATIO
            )
        if not fits:
            detail = "Too many large requests are under way at once. Try again shortly."
            raise Problem(503, "resource-unavailable", detail)

    def _charge(self, owner_ids: OwnerIds | None, change: int) -> None:
        self._total += change
        if owner_ids:
            self._held += Counter(dict.fromkeys(owner_ids(), change))
