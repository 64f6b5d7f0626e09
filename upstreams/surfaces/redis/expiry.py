"""Track keys' expiry times, since Redis may announce an expired key minutes late."""

import time
from collections.abc import Sequence

from upstreams.surfaces.redis.client import RedisSource

CHECK_SECONDS = 0.25
MAX_KEYS = 200_000  # bounds the job's memory; Redis's own sampling finds the others


class ExpirySchedule:
    def __init__(self, source: RedisSource, horizon_seconds: float) -> None:
        """A key that outlives the horizon is left for a later scan to schedule."""
        self._source = source
        self._horizon = horizon_seconds
        self._deadlines: dict[bytes, float] = {}
        self._next_check = 0.0

    def watch(self, keys: Sequence[bytes]) -> None:
        lifetimes, now = self._source.lifetimes(keys), time.monotonic()
        for key in keys:
            self._deadlines.pop(key, None)
            seconds = lifetimes.get(key, self._horizon)
            if seconds < self._horizon and len(self._deadlines) < MAX_KEYS:
                self._deadlines[key] = now + seconds

    def due(self) -> list[bytes]:
        """Keys whose time is up. They are forgotten until they are watched again."""
        if (now := time.monotonic()) < self._next_check:
            return []
        self._next_check = now + CHECK_SECONDS
        keys = [key for key, deadline in self._deadlines.items() if deadline < now]
        for key in keys:
            del self._deadlines[key]
        return keys
