"""Limits the number of stdio processes in one worker, across its threads."""

import asyncio
import contextlib
import threading
import time
from dataclasses import dataclass, field

from django.conf import settings

from upstreams.mcp.transports.base import Overloaded
from upstreams.mcp.transports.multiplex import MultiplexedLink

WAIT_SECONDS = 5
POLL_SECONDS = 0.05
# Shorter pauses are those within a handshake, or between it and the first call.
LEAST_IDLE_SECONDS = 1

_lock = threading.Lock()
_taken: set["Slot"] = set()


@dataclass(eq=False)
class Slot:
    upstream_id: str
    link: MultiplexedLink | None = None
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def release(self) -> None:
        with _lock:
            _taken.discard(self)


async def acquire_slot(upstream_id: str) -> Slot:
    """Makes room by stopping the process that has been idle longest. Raises Overloaded."""
    slot = Slot(upstream_id)
    stopping: Slot | None = None
    seen, deadline = set[Slot](), 0.0
    while blockers := try_acquire(slot):
        if set(blockers) != seen:  # processes come and go, so its turn will come
            seen, deadline = set(blockers), time.monotonic() + WAIT_SECONDS
        elif time.monotonic() > deadline:
            raise Overloaded(
                "Every stdio process that CONTEXTGW_STDIO_MAX_PROCESSES allows is busy."
            )
        if not (stopping in blockers and stopping and stopping.link and stopping.link.ended):
            stopping = evict_one(blockers)
        await asyncio.sleep(POLL_SECONDS)
    return slot


def try_acquire(slot: Slot) -> list[Slot]:
    """Take the slot and return nothing, or return the slots of which one must be freed first."""
    limit = settings.STDIO_MAX_PROCESSES
    with _lock:
        own = [other for other in _taken if other.upstream_id == slot.upstream_id]
        if len(own) >= max(1, limit // 2):  # so that one Upstream cannot take them all
            return own
        if len(_taken) >= limit:
            return list(_taken)
        _taken.add(slot)
        return []


def evict_one(blockers: list[Slot]) -> Slot | None:
    unused_since = time.monotonic() - LEAST_IDLE_SECONDS
    idle = {
        slot: link
        for slot in blockers
        if (link := slot.link) and not (link.busy or link.ended) and link.last_used < unused_since
    }
    if not idle:
        return None
    oldest = min(idle, key=lambda slot: idle[slot].last_used)
    with contextlib.suppress(RuntimeError):  # its loop has closed, which stopped it already
        oldest.loop.call_soon_threadsafe(stop_unless_busy, idle[oldest])
    return oldest


def stop_unless_busy(link: MultiplexedLink) -> None:
    if not link.busy:
        link.stop()
