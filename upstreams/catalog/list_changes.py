"""Check a catalog when its Upstream sends a list-changed notification."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from django.db import Error as DatabaseError
from django.db import connections

from gateways.core.concurrency import spawn
from gateways.core.errors import Problem
from upstreams.catalog.check import check_upstream
from upstreams.models import Upstream

logger = logging.getLogger(__name__)

# The pause after a check doubles for as long as notifications keep coming.
MIN_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30
MAX_ATTEMPTS = 8

_threads = ThreadPoolExecutor(4, thread_name_prefix="catalogs")
# For each Upstream that is being checked, the attempts that its latest notification has left.
_attempts_left: dict[str, int] = {}


def list_changed(upstream_id: str) -> None:
    if upstream_id not in _attempts_left:
        spawn(_check_with_backoff(upstream_id))
    _attempts_left[upstream_id] = MAX_ATTEMPTS


async def _check_with_backoff(upstream_id: str) -> None:
    loop, pause = asyncio.get_running_loop(), MIN_BACKOFF_SECONDS
    try:
        while left := _attempts_left[upstream_id]:
            _attempts_left[upstream_id] = 0
            if not await loop.run_in_executor(_threads, _check, upstream_id):
                _attempts_left[upstream_id] = _attempts_left[upstream_id] or left - 1
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_BACKOFF_SECONDS)
    finally:
        del _attempts_left[upstream_id]


def _check(upstream_id: str) -> bool:
    """Return whether it worked. It lists on a new session, as one session's tools may differ."""
    try:
        for upstream in Upstream.objects.filter(pk=upstream_id).select_related("gateway__tenant"):
            check_upstream(upstream)
    except (Problem, DatabaseError) as error:
        logger.info("The catalog of Upstream %s was not updated: %s", upstream_id, error)
        return False
    finally:
        connections.close_all()
    return True
