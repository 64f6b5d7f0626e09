"""Acts on an Upstream's notice that one of its lists has changed."""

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

# The pause after a check doubles for as long as notices keep coming.
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30
ATTEMPTS = 8

_threads = ThreadPoolExecutor(4, thread_name_prefix="catalogs")
# For each Upstream that is being checked, the attempts that its latest notice has left.
_attempts: dict[str, int] = {}


def list_changed(upstream_id: str) -> None:
    if upstream_id not in _attempts:
        spawn(_keep_checking(upstream_id))
    _attempts[upstream_id] = ATTEMPTS


async def _keep_checking(upstream_id: str) -> None:
    loop, pause = asyncio.get_running_loop(), FIRST_PAUSE_SECONDS
    try:
        while left := _attempts[upstream_id]:
            _attempts[upstream_id] = 0
            if not await loop.run_in_executor(_threads, _check, upstream_id):
                _attempts[upstream_id] = _attempts[upstream_id] or left - 1
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    finally:
        del _attempts[upstream_id]


def _check(upstream_id: str) -> bool:
    """A new session does the listing: what one session alone is offered is not everyone's."""
    try:
        for upstream in Upstream.objects.filter(pk=upstream_id).select_related("gateway__tenant"):
            check_upstream(upstream)
    except (Problem, DatabaseError) as error:
        logger.info("The catalog of Upstream %s was not updated: %s", upstream_id, error)
        return False
    finally:
        connections.close_all()
    return True
