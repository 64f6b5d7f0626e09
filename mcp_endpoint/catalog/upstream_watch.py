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

_watched_gateways: set[str] = set()


def watchable(upstreams: list[Upstream]) -> list[Upstream]:
    return [
        upstream
        for upstream in upstreams
        if KINDS[upstream.kind].watches_lists(upstream) and not upstream.gateway.is_suspended
    ]


def watch_upstreams(gateway_id: str, current: Callable[[], Awaitable[list[Upstream]]]) -> None:
    if gateway_id not in _watched_gateways:
        _watched_gateways.add(gateway_id)
        spawn(_watch(gateway_id, current))


async def _watch(gateway_id: str, current: Callable[[], Awaitable[list[Upstream]]]) -> None:
    changed = asyncio.Event()
    with (
        change_notifier.listening(changed.set),
        contextlib.closing(Subscriptions()) as subscriptions,
    ):
        while True:
            changed.clear()
            with log_errors("Following Upstreams"), contextlib.suppress(RecordsUnavailable):
                upstreams = watchable(await current())
                if not (upstreams or changed.is_set()):
                    _watched_gateways.discard(gateway_id)
                    return
                await subscriptions.keep([Subscription(one, lists=True) for one in upstreams])
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), RETRY_SECONDS)
