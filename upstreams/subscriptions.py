"""The subscriptions that one party holds, kept in step with what it wants."""

import contextlib
from collections.abc import Callable, Hashable

from gateways.core.errors import ToolFailure
from upstreams.kinds import KINDS, Subscription

# How often to call `keep` again, for the sake of Upstreams that were down.
RETRY_SECONDS = 5


class Subscriptions:
    def __init__(self) -> None:
        self._ends: dict[Hashable, Callable[[], None]] = {}

    async def keep(self, wanted: list[Subscription]) -> list[Subscription]:
        """Hold these and no others, and return the ones that are new."""
        possible = []
        for one in wanted:
            account = await KINDS[one.upstream.kind].account_used(one.upstream, one.caller)
            if account is not None:
                one.account = account
                possible.append(one)
        return self._hold(possible)

    def _hold(self, wanted: list[Subscription]) -> list[Subscription]:
        before, self._ends, new = self._ends, {}, []
        for one in wanted:
            key = (one.upstream.id, one.upstream.revision, one.uris, one.peer, one.account)
            if key in before:
                self._ends[key] = before.pop(key)
                continue
            with contextlib.suppress(ToolFailure):
                self._ends[key] = KINDS[one.upstream.kind].subscribe(one)
                new.append(one)
        for end in before.values():
            end()
        return new

    def close(self) -> None:
        self._hold([])
