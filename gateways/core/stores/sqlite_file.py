"""The local store's SQLite file. It holds nothing that must last, so a damaged one is replaced."""

import fcntl
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateways.core.stores.base import TIMEOUT_SECONDS

logger = logging.getLogger(__name__)

T = TypeVar("T")

# The store's statements never change, so a plain SQLITE_ERROR means that its tables have.
DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Damaged(sqlite3.DatabaseError):
    """The file is not what was written to it."""


class SQLiteFile:
    """Keeps a connection for each thread, always to the file that is now at `path`."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        self._schema = schema
        self._local = threading.local()

    def connection(self) -> sqlite3.Connection:
        db: sqlite3.Connection | None = getattr(self._local, "db", None)
        if db is None or self._local.inode != self._inode():
            self._local.db = None
            with self._locked():
                if self._inode() is None or self.path.stat().st_size == 0:
                    self._create()
                self._local.inode = self._inode()
                db = sqlite3.connect(self.path, timeout=TIMEOUT_SECONDS, isolation_level=None)
                db.executescript(self._schema)
            self._local.db = db
        return db

    def with_recovery(self, operation: Callable[[], T]) -> T:
        """Run the operation, and if it meets damage, once more on an empty file."""
        try:
            with _detecting_damage():
                return operation()
        except Damaged as damage:
            self._replace(damage)
        return operation()

    def _replace(self, damage: Damaged) -> None:
        with self._locked():
            if self._local.inode == self._inode():  # else another thread or process has done it
                self._create()
                logger.warning(
                    "%s was damaged (%s) and is replaced with an empty store. "
                    "Its handles and cached results are gone.",
                    self.path,
                    damage,
                )
        self._local.db = None

    def _create(self) -> None:
        # Other processes may still have the old log open, so the new file must not inherit it.
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self.path.touch(mode=0o600)

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with open(self.path.with_suffix(".lock"), "w", opener=partial(os.open, mode=0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def verify_integrity(connect: Callable[[], sqlite3.Connection]) -> None:
    """Read a whole database, and raise `Damaged` for the first fault in it."""
    with _detecting_damage():
        (verdict,) = connect().execute("PRAGMA integrity_check(1)").fetchone()
    if verdict != "ok":
        raise Damaged(verdict.splitlines()[-1])


@contextmanager
def _detecting_damage() -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
        raise Damaged("malformed database schema") from error
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGE_CODES:
            raise Damaged(str(error)) from error
        raise
