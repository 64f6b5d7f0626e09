"""The embedded store: a SQLite file of its own, shared by every local process."""

import sqlite3
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, repeat
from pathlib import Path

from gateways.core.fairness import within_share
from gateways.core.stores.base import (
    ENTRY_OVERHEAD_BYTES,
    Quota,
    Store,
    StoreRefusal,
    T,
    owner_full,
    pool_full,
    tenant_full,
)
from gateways.core.stores.sqlite_file import Damaged, SQLiteFile, verify_integrity

# SQLite walks a blob from its start, so values are cut up to make any range cheap to read.
CHUNK_BYTES = 16 * 1024

SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA journal_size_limit = 67108864;

CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, pool TEXT, key TEXT, owner TEXT, size INTEGER, expires_at REAL,
    UNIQUE (pool, key)
);
CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires_at);
CREATE INDEX IF NOT EXISTS entries_by_owner ON entries (pool, owner, expires_at);
CREATE TABLE IF NOT EXISTS chunks (
    entry INTEGER, number INTEGER, data BLOB, UNIQUE (entry, number)
);
-- SQLite notices damage to its own structure, but not to a value. Older entries have no checksums.
CREATE TABLE IF NOT EXISTS checksums (
    entry INTEGER, number INTEGER, crc INTEGER, PRIMARY KEY (entry, number)
) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS checksums_removed AFTER DELETE ON entries BEGIN
    DELETE FROM checksums WHERE entry = old.id;
END;
CREATE TABLE IF NOT EXISTS usage (
    pool TEXT, owner TEXT, size INTEGER, PRIMARY KEY (pool, owner)
);

-- In `usage`, the empty owner stands for the whole pool.
CREATE TRIGGER IF NOT EXISTS entry_added AFTER INSERT ON entries BEGIN
    INSERT INTO usage VALUES (new.pool, '', new.size), (new.pool, new.owner, new.size)
        ON CONFLICT (pool, owner) DO UPDATE SET size = size + new.size;
END;
CREATE TRIGGER IF NOT EXISTS entry_removed AFTER DELETE ON entries BEGIN
    DELETE FROM chunks WHERE entry = old.id;
    UPDATE usage SET size = size - old.size WHERE pool = old.pool AND owner IN ('', old.owner);
    DELETE FROM usage WHERE pool = old.pool AND owner = old.owner AND size = 0;
END;
"""

READ_RANGE = """
SELECT data, crc FROM entries
LEFT JOIN chunks ON chunks.entry = id AND chunks.number BETWEEN ? AND ?
LEFT JOIN checksums USING (entry, number)
WHERE pool = ? AND key = ? AND expires_at > ? ORDER BY number
"""
DELETE_ENTRY = "DELETE FROM entries WHERE pool = ? AND key = ?"
READ_ALL = "SELECT data, crc FROM chunks JOIN checksums USING (entry, number)"
# "0" is the character after the slash.
USED_BY_TENANT = """
SELECT total(size) FROM usage WHERE pool = ?1 AND owner >= ?2 || '/' AND owner < ?2 || '0'
"""
# An evicting pool has one owner for each tenant. An entry of no tenant goes first.
EVICT_ONE = """
DELETE FROM entries WHERE id = (
    SELECT id FROM entries WHERE pool = ?1 AND owner = (
        SELECT owner FROM usage WHERE pool = ?1 AND owner != ''
        ORDER BY instr(owner, '/') > 0, size DESC LIMIT 1
    ) ORDER BY expires_at LIMIT 1
)
"""


class LocalStore(Store):
    backend_error = sqlite3.Error

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.file = SQLiteFile(path, SCHEMA)
        # SQLite makes waiting writers poll; within one process they can queue instead.
        self._write_lock = threading.Lock()

    def verify(self) -> None:
        """Read the whole file, and raise `Damaged` for the first fault in it."""
        verify_integrity(self.file.connection)
        for chunk, crc in self.file.connection().execute(READ_ALL):
            _checked(chunk, crc)

    async def _run(self, operation: Callable[[], T]) -> T:
        return await super()._run(lambda: self.file.with_recovery(operation))

    def _get(self, quota: Quota, key: str, start: int, length: int | None) -> bytes | None:
        first, skip = divmod(start, CHUNK_BYTES)
        last = 2**62 if length is None else (start + length - 1) // CHUNK_BYTES
        arguments = (first, last, quota.pool, key, time.time())
        rows = self.file.connection().execute(READ_RANGE, arguments).fetchall()
        if not rows:
            return None
        data = b"".join(_checked(chunk or b"", crc) for chunk, crc in rows)
        return data[skip : None if length is None else skip + length]

    def _put(self, quota: Quota, key: str, value: bytes, owner: str, ttl_seconds: float) -> None:
        size = len(value) + ENTRY_OVERHEAD_BYTES
        if size > quota.max_bytes:
            raise pool_full()
        view = memoryview(value)
        chunks = [view[start : start + CHUNK_BYTES] for start in range(0, len(value), CHUNK_BYTES)]
        checksums = list(map(zlib.crc32, chunks))
        with self._writing() as db:
            db.execute(DELETE_ENTRY, (quota.pool, key))
            _make_room(db, quota, owner, size)
            entry = db.execute(
                "INSERT INTO entries VALUES (NULL, ?, ?, ?, ?, ?)",
                (quota.pool, key, owner, size, time.time() + ttl_seconds),
            ).lastrowid
            for table, values in (("chunks", chunks), ("checksums", checksums)):
                rows = zip(repeat(entry), count(), values)
                db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)

    def _delete(self, quota: Quota, key: str) -> bool:
        with self._writing() as db:
            return db.execute(DELETE_ENTRY, (quota.pool, key)).rowcount > 0

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """A write transaction in which every remaining entry is live."""
        db = self.file.connection()
        try:
            with self._write_lock, db:
                db.execute("BEGIN IMMEDIATE")
                db.execute("DELETE FROM entries WHERE expires_at <= ?", (time.time(),))
                yield db
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise StoreRefusal("out_of_memory", "the store's disk is full") from error
            raise


def _checked(chunk: object, crc: int | None) -> bytes:
    if not isinstance(chunk, bytes) or crc not in (None, zlib.crc32(chunk)):
        raise Damaged("a value does not match its checksum")
    return chunk


def _make_room(db: sqlite3.Connection, quota: Quota, owner: str, size: int) -> None:
    def used(by: str) -> int:
        row = db.execute(
            "SELECT size FROM usage WHERE pool = ? AND owner = ?", (quota.pool, by)
        ).fetchone()
        return int(row[0]) if row else 0

    if quota.max_owner_bytes and used(owner) + size > quota.max_owner_bytes:
        raise owner_full(quota.max_owner_bytes)
    while used("") + size > quota.max_bytes:
        if not (quota.evicts and db.execute(EVICT_ONE, (quota.pool,)).rowcount):
            raise pool_full()
    if quota.tenant_ratio:
        (held,) = db.execute(USED_BY_TENANT, (quota.pool, owner.partition("/")[0])).fetchone()
        free = quota.max_bytes - used("")
        if not within_share(size, held=held, free=free, ratio=quota.tenant_ratio):
            raise tenant_full()
