"""The call log. Calls are queued in memory and written in batches by a thread."""

import atexit
import logging
import threading
import time
from collections import deque
from datetime import UTC, datetime
from functools import lru_cache

from django.db import DataError, IntegrityError, connection, transaction
from msgspec import Struct
from msgspec.structs import asdict, astuple

from gateways.core.bulk_insert import insert_rows
from gateways.core.concurrency import log_errors
from gateways.models import random_hex
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.calllog.metrics import count_calls
from mcp_endpoint.calllog.totals import update_totals
from mcp_endpoint.models import CallLogWriter, LoggedCall

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
TRANSACTION_ROWS = 5000  # so that a backlog does not keep SQLite's write lock
MAX_QUEUED = 200_000  # while the database is away; beyond it the oldest are lost
# Metrics and totals cost by the Gateway rather than by the call, so many are counted less often.
COUNT_SECONDS_PER_GATEWAY = 0.01
MAX_COUNT_SECONDS = 10
# These mean that an entry is bad. After any other error, the batch is retried unchanged.
UNSTORABLE = (DataError, IntegrityError, ValueError, TypeError, ArithmeticError)


@lru_cache(maxsize=64)
def second_as_text(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%d %H:%M:%S")


def insert(entries: list[CallLogEntry]) -> None:
    """Insert without the ORM, which would cost a third of a whole call for each row."""
    zone = "" if connection.vendor == "sqlite" else "Z"
    rows = [
        (f"{second_as_text(int(at))}.{int(at % 1 * 1e6):06}{zone}", *rest)
        for at, *rest in map(astuple, entries)
    ]
    insert_rows(LoggedCall._meta.db_table, CallLogEntry.__struct_fields__, rows)


class Batch(Struct):
    """One transaction. It stays as it is until its commit is acknowledged."""

    rows: list[CallLogEntry]
    summed: list[CallLogEntry]
    was_refused: bool = False

    def halves(self) -> list["Batch"]:
        entries = list({id(entry): entry for entry in self.rows + self.summed}.values())
        if len(entries) == 1:
            return []
        middle = len(entries) // 2
        return [self._only(set(map(id, half))) for half in (entries[:middle], entries[middle:])]

    def _only(self, ids: set[int]) -> "Batch":
        rows, summed = (
            [one for one in all_ if id(one) in ids] for all_ in (self.rows, self.summed)
        )
        return Batch(rows, summed, was_refused=True)


def make_storable(entry: CallLogEntry) -> None:
    """PostgreSQL takes no NUL, and neither database a lone surrogate."""
    for name, value in asdict(entry).items():
        if isinstance(value, str):
            setattr(entry, name, value.replace("\0", "?").encode(errors="replace").decode())


def is_first_commit(writer_id: str, batch: int) -> bool:
    """Record the batch's number. This waits for an earlier attempt that is still committing."""
    table = CallLogWriter._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} (id, batch, written_at) VALUES (%s, %s, %s) ON CONFLICT (id)"
            " DO UPDATE SET batch = excluded.batch, written_at = excluded.written_at"
            f" WHERE {table}.batch < excluded.batch",
            [writer_id, batch, time.time()],
        )
        return bool(cursor.rowcount)


class CallLog:
    def __init__(self) -> None:
        self._id = random_hex()
        self._arrived: deque[CallLogEntry] = deque(maxlen=MAX_QUEUED)
        self._unwritten: list[CallLogEntry] = []
        self._uncounted: list[CallLogEntry] = []
        self._unsummed: list[CallLogEntry] = []
        self._batches: list[Batch] = []  # more than one while an unstorable entry is sought
        self._batch_number = 0
        self._count_at = 0.0
        self._flushing = threading.Lock()
        self._failing = False
        self._is_writing = False

    def add(self, entry: CallLogEntry) -> None:
        self._arrived.append(entry)
        if not self._is_writing:
            with log_errors("Starting the call log"):
                threading.Thread(target=self._flush_forever, name="calls", daemon=True).start()
                self._is_writing = True
                atexit.register(self.flush)

    def _flush_forever(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            with log_errors("Writing the call log"):
                self.flush(counting=time.monotonic() >= self._count_at)

    def flush(self, *, counting: bool = True) -> None:
        with self._flushing:
            entries = [self._arrived.popleft() for _ in range(len(self._arrived))]
            self._unwritten = (self._unwritten + entries)[-MAX_QUEUED:]
            self._uncounted += entries
            if logger.isEnabledFor(logging.INFO):
                for entry in entries:
                    logger.info(
                        "%s: %s", entry.tool, entry.outcome, extra={"fields": asdict(entry)}
                    )
            if counting:
                with log_errors("Counting calls for the metrics"):
                    self._count()
            try:
                self._write()
                self._failing = False
            except Exception as error:
                if not self._failing:
                    logger.warning("Holding the call log until it can be written: %r", error)
                self._failing = True
                connection.close()

    def _count(self) -> None:
        entries, self._uncounted = self._uncounted, []
        self._unsummed = (self._unsummed + entries)[-MAX_QUEUED:]
        pause = len({entry.gateway_id for entry in entries}) * COUNT_SECONDS_PER_GATEWAY
        self._count_at = time.monotonic() + min(pause, MAX_COUNT_SECONDS)
        count_calls(entries)

    def _write(self) -> None:
        while self._batches or self._unwritten or self._unsummed:
            if not self._batches:
                self._batches.append(Batch(self._unwritten[:TRANSACTION_ROWS], self._unsummed))
                self._unsummed = []
                del self._unwritten[:TRANSACTION_ROWS]
            batch = self._batches[0]
            try:
                with transaction.atomic():
                    if is_first_commit(self._id, self._batch_number):
                        insert(batch.rows)
                        update_totals(batch.summed)
            except UNSTORABLE as error:
                self._isolate_bad_entry(batch, error)
            else:
                self._batch_number += 1
                del self._batches[0]

    def _isolate_bad_entry(self, batch: Batch, error: Exception) -> None:
        """Sanitize the entries' text. If that is not enough, bisect and drop only the bad entry."""
        if not batch.was_refused:
            logger.warning("Mending a batch of the call log that was refused: %r", error)
            batch.was_refused = True
            for entry in batch.rows + batch.summed:
                make_storable(entry)
            return
        self._batches[:1] = halves = batch.halves()
        if not halves:
            trace_id = (batch.rows or batch.summed)[0].trace_id
            logger.error("The call with the trace id %s cannot be logged: %r", trace_id, error)


call_log = CallLog()
