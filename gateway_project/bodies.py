"""Bounds the memory that large request bodies take together."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gateways.asgi import Headers, Message, Receive
from gateways.errors import Problem

SMALL_BYTES = 64 * 1024  # such a body is not counted, and so never refused


def is_small(headers: Headers) -> bool:
    return int(headers.get(b"content-length", SMALL_BYTES + 1)) <= SMALL_BYTES


class Room:
    def __init__(self, most: int, *, most_for_one: int | None = None) -> None:
        self._most = most
        self._most_for_one = most_for_one or most
        self._held: Counter[str] = Counter()

    @contextmanager
    def counting(self, receive: Receive, owner: str = "") -> Iterator[Receive]:
        """Charge a request's body as it arrives, until the request has been answered."""
        size = charged = 0

        async def counted() -> Message:
            nonlocal size, charged
            message = await receive()
            size += len(message.get("body", b""))
            if size > max(charged, SMALL_BYTES):
                self._charge(owner, size - charged)
                charged = size
            return message

        try:
            yield counted
        finally:
            if charged:
                self._held -= Counter({owner: charged})

    def _charge(self, owner: str, size: int) -> None:
        if self._held.total() + size > self._most or self._held[owner] + size > self._most_for_one:
            detail = "Too many large requests are under way at once. Try again shortly."
            raise Problem(503, "resource-unavailable", detail)
        self._held[owner] += size
