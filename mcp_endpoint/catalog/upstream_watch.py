"""Listens for Upstreams' list-changed notices, from a Gateway's first use on."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from gateways.core.concurrency import log_errors, spawn
from gateways.core.errors import RecordsUnavailable
from mcp_endpoint.catalog.change_notifier import change_notifier
from upstreams.kinds import KINDS, Subscription
from upstreams.models import Upstream
from upstreams.subscriptions import RETRY_SECONDS, Subscriptions

_followed: set[str] = set()


def listened_to(upstreams: list[Upstream]) -> list[Upstream]:
    return [
        upstream
        for upstream in upstreams
        if KINDS[upstream.kind].watches_lists(upstream) and not upstream.gateway.is_suspended
    ]


def follow(gateway_id: str, current: Callable[[], Awaitable[list[Upstream]]]) -> None:
    if gateway_id not in _followed:
        _followed.add(gateway_id)
        spawn(_follow(gateway_id, current))


async def _follow(gateway_id: str, current: Callable[[], Awaitable[list[Upstream]]]) -> None:
    changed = asyncio.Event()
    with change_notifier.calling(changed.set), contextlib.closing(Subscriptions()) as subscriptions:
        while True:
            changed.clear()
            with log_errors("Following Upstreams"), contextlib.suppress(RecordsUnavailable):
                upstreams = listened_to(await current())
                if not (upstreams or changed.is_set()):
                    _followed.discard(gateway_id)
                    return
                await subscriptions.keep([Subscription(one, lists=True) for one in upstreams])
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), RETRY_SECONDS)
