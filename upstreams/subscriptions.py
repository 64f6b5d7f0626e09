"""A set of subscriptions to Upstreams, opened and closed to match a wanted list."""

import contextlib
from collections.abc import Callable, Hashable

from gateways.core.errors import ToolFailure
from upstreams.kinds import KINDS, Subscription

# How often to call `keep` again, for the sake of Upstreams that were down.
RETRY_SECONDS = 5


class Subscriptions:
    def __init__(self) -> None:
        self._unsubscribers: dict[Hashable, Callable[[], object]] = {}

    async def keep(self, wanted: list[Subscription]) -> list[Subscription]:
        """Open the missing subscriptions, close those not wanted, and return the new ones."""
        with_account = []
        for one in wanted:
            account = await KINDS[one.upstream.kind].account_used(one.upstream, one.caller)
            if account is not None:
                one.account = account
                with_account.append(one)
        return self._replace(with_account)

    def _replace(self, wanted: list[Subscription]) -> list[Subscription]:
        before, self._unsubscribers, new = self._unsubscribers, {}, []
        for one in wanted:
            key = (one.upstream.id, one.upstream.revision, one.uris, one.peer, one.account)
            if key in before:
                self._unsubscribers[key] = before.pop(key)
                continue
            with contextlib.suppress(ToolFailure):
                self._unsubscribers[key] = KINDS[one.upstream.kind].subscribe(one)
                new.append(one)
        for unsubscribe in before.values():
            unsubscribe()
        return new

    def close(self) -> None:
        self._replace([])
