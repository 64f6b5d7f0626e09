"""Learn which keys change, through client-side tracking, which needs no server setting."""

import time
from collections.abc import Iterable
from typing import Any

import redis

from upstreams.surfaces.redis.client import RedisSource

CHANNEL = "__redis__:invalidate"
MAX_BACKLOG = 200_000  # keys; past this a new scan is cheaper than the list
SWAP_CHECK_SECONDS = 0.5


class ChangeFeed:
    """Collects changed keys in `backlog`, oldest first. After a Redis error, scan again."""

    def __init__(self, source: RedisSource, prefixes: Iterable[str]) -> None:
        self.backlog: dict[bytes, None] = {}
        self._source = source
        self._swaps, self._next_swap_check = source.swaps(), 0.0
        self._connection: Any = source.pool.make_connection()
        try:
            self._track(set(prefixes))
            self.is_tracking = True
        except redis.ResponseError:
            self.is_tracking = False
            self.close()

    def _track(self, prefixes: set[str]) -> None:
        options = []
        for prefix in prefixes:  # Redis refuses prefixes that overlap
            if not any(prefix.startswith(other) for other in prefixes - {prefix}):
                options += ["PREFIX", prefix]
        own_id = self._command("CLIENT", "ID")
        self._command("CLIENT", "TRACKING", "ON", "REDIRECT", own_id, "BCAST", *options)
        # As a subscriber we are dropped, rather than buffered without limit, if we fall behind.
        self._command("SUBSCRIBE", CHANNEL)

    def _command(self, *command: Any) -> Any:
        self._connection.send_command(*command)
        return self._connection.read_response()

    def collect(self) -> bool:
        """Read all pending invalidations. Returns False if some were lost, so a scan is needed."""
        if not self.is_tracking:
            return True
        is_complete = not self._was_swapped()
        message = self._command("PING")
        while message[0] == b"message":
            keys = message[2]
            if keys is None or len(self.backlog) > MAX_BACKLOG:  # None announces a flush
                is_complete = False
                self.backlog.clear()
            else:
                self.backlog.update(dict.fromkeys(keys))
            message = self._connection.read_response()
        return is_complete

    def _was_swapped(self) -> bool:
        if self._swaps is None or time.monotonic() < self._next_swap_check:
            return False
        self._next_swap_check = time.monotonic() + SWAP_CHECK_SECONDS
        before, self._swaps = self._swaps, self._source.swaps()
        return self._swaps != before

    def wait(self, seconds: float) -> None:
        """Return once there may be something to collect."""
        if self.is_tracking:
            self._connection.can_read(timeout=seconds)
        else:
            time.sleep(seconds)

    def close(self) -> None:
        self._connection.disconnect()
