"""Read the user's Redis. Every command that a Surface sends is here or in change_feed.py."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from upstreams.surfaces.datamodel.records import MAX_RECORD_BYTES, TOO_LARGE, RedisValue

K = TypeVar("K")
Batch = dict[bytes, RedisValue | None]  # what each key holds, or None if it is absent

TIMEOUT_SECONDS = 3
SCAN_COUNT = 500
BATCH_BYTES = 1 << 20
# Redis takes several times a hash's own bytes to hold it. Past this a key is not even read.
MAX_KEY_MEMORY = 8 * MAX_RECORD_BYTES
HASH_FIELD_OVERHEAD = 64  # roughly the bytes that Redis needs for one
READ_COMMANDS = {"string": "GET", "hash": "HGETALL", "ReJSON-RL": "JSON.GET"}


class RedisSource:
    """Safe to share between threads. Raises redis-py's errors."""

    def __init__(self, url: str) -> None:
        options = parse_url(url) | {
            "protocol": 2,
            "decode_responses": False,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 1),  # a pooled connection may have gone stale
        }
        self.pool = redis.ConnectionPool(**options)
        self._client = redis.Redis(connection_pool=self.pool)

    def check(self, prefix: str) -> None:
        """Raise unless keys under `prefix` can be listed and read."""
        # A cluster's node would list only its own keys. It refuses these two, of different slots.
        [reply] = self._pipeline([("EXISTS", "a", "b")])
        if isinstance(reply, redis.exceptions.ClusterCrossSlotError):
            raise reply
        next(self.scan(prefix))
        self._checked_pipeline([(command, f"{prefix}0") for command in ("TYPE", "GET", "HGETALL")])

    def swaps(self) -> int | None:
        """How often SWAPDB has run, which tracking does not announce. None if INFO is refused."""
        [stats] = self._pipeline([("INFO", "commandstats")])
        return stats.get("cmdstat_swapdb", {}).get("calls", 0) if isinstance(stats, dict) else None

    def scan(self, prefix: str) -> Iterator[list[bytes]]:
        """Keys in batches, which may be empty and may repeat a key."""
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
        cursor = 0
        while True:
            cursor, keys = self._client.scan(cursor, match=pattern, count=SCAN_COUNT)
            yield cast(list[bytes], keys)
            if not cursor:
                return

    def absent(self, keys: Sequence[bytes]) -> list[bytes]:
        kinds = self._checked_pipeline([("TYPE", key) for key in keys])
        return [key for key, kind in zip(keys, kinds, strict=True) if kind == b"none"]

    def lifetimes(self, keys: Sequence[bytes]) -> dict[bytes, float]:
        """The seconds left to each key that expires."""
        replies = self._integers({key: ("PTTL", key) for key in keys})
        return {key: left / 1000 for key, left in replies.items() if left >= 0}

    def read(self, keys: Sequence[bytes], *, expect_hash: bool) -> Iterator[Batch]:
        """Read the keys in order, in batches that are small in bytes too."""
        for start in range(0, len(keys), SCAN_COUNT):
            for sizes in batches_by_size(self._sizes(keys[start : start + SCAN_COUNT])):
                fitting = [key for key, size in sizes.items() if size <= MAX_KEY_MEMORY]
                found = zip(fitting, self._values(fitting, expect_hash), strict=True)
                yield dict.fromkeys(sizes, TOO_LARGE) | dict(found)

    def _sizes(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        sizes = self._integers({key: ("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys})
        if refused := [key for key in keys if key not in sizes]:  # as by some proxies and ACLs
            sizes |= self._estimate_sizes(refused)
        # A key of unknown size is read by itself.
        return {key: sizes.get(key, BATCH_BYTES) for key in keys}

    def _estimate_sizes(self, keys: list[bytes]) -> dict[bytes, int]:
        """Sizes of strings and hashes, from the lengths of their parts."""
        sizes = self._integers({key: ("STRLEN", key) for key in keys})
        counts = self._integers({key: ("HLEN", key) for key in keys if key not in sizes})
        for batch in batches_by_size({key: n * HASH_FIELD_OVERHEAD for key, n in counts.items()}):
            hashes = [key for key, size in batch.items() if size <= MAX_KEY_MEMORY]
            names = zip(hashes, self._pipeline([("HKEYS", key) for key in hashes]), strict=True)
            fields = [(key, n) for key, found in names if isinstance(found, list) for n in found]
            lengths = self._integers({field: ("HSTRLEN", *field) for field in fields})
            for key, name in fields:
                batch[key] += len(name) + lengths.get((key, name), 0)
            sizes |= batch
        return sizes

    def _integers(self, commands: dict[K, tuple[Any, ...]]) -> dict[K, int]:
        """The replies of the commands that succeed."""
        replies = zip(commands, self._pipeline(list(commands.values())), strict=True)
        return {name: reply or 0 for name, reply in replies if not isinstance(reply, Exception)}

    def _values(self, keys: Sequence[bytes], expect_hash: bool) -> list[RedisValue | None]:
        """Keys of the expected type cost one round trip in all."""
        values = self._checked_pipeline(
            [("HGETALL" if expect_hash else "GET", key) for key in keys]
        )
        others = [n for n, value in enumerate(values) if isinstance(value, Exception)]
        kinds = map(bytes.decode, self._checked_pipeline([("TYPE", keys[n]) for n in others]))
        commands = {}
        for position, kind in zip(others, kinds, strict=True):
            values[position] = None if kind == "none" else kind
            if kind in READ_COMMANDS:
                commands[position] = (READ_COMMANDS[kind], keys[position])
        replies = self._checked_pipeline(list(commands.values()))
        for position, value in zip(commands, replies, strict=True):
            # A key that changed its type again just now is announced as changed once more.
            values[position] = None if isinstance(value, Exception) else value
        return [None if value == {} else value for value in values]

    def _checked_pipeline(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        """Replies in order. A wrong type comes back as an exception; other errors are raised."""
        replies = self._pipeline(commands)
        for reply in replies:
            if isinstance(reply, Exception) and "WRONGTYPE" not in str(reply):
                raise reply
        return replies

    def _pipeline(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        """Replies in order, with each error as an exception among them."""
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute(raise_on_error=False))


def batches_by_size(sizes: dict[bytes, int]) -> Iterator[dict[bytes, int]]:
    batch, total = {}, 0
    for key, size in sizes.items():
        batch[key] = size
        if (total := total + size) >= BATCH_BYTES:
            yield batch
            batch, total = {}, 0
    if batch:
        yield batch


def batch_size(last_count: int, last_bytes: int) -> int:
    """How many records to read next, so that large ones come in small batches."""
    return max(1, min(SCAN_COUNT, 32 * last_count, BATCH_BYTES * last_count // (last_bytes + 1)))


def failure_of(error: redis.RedisError) -> tuple[str, str]:
    """A failure's reason, and a message without Redis's text, which may name hosts and users."""
    reason, what = "upstream_error", f"database answered with an error ({type(error).__name__})"
    match error:
        case redis.AuthenticationError():
            reason, what = "upstream_rejected_credentials", "database refused the login"
        case redis.exceptions.NoPermissionError():
            what = "user may not run SCAN, TYPE, GET or HGETALL on these keys"
        case redis.exceptions.ClusterCrossSlotError():
            what = "database is a cluster, whose keys no one connection sees"
        case redis.TimeoutError():
            reason, what = "timeout", "database did not answer in time"
        case redis.ConnectionError():
            reason, what = "upstream_unavailable", "database cannot be reached"
    return reason, f"The Surface's Redis {what}."
