"""The call log. Calls are queued in memory and written in batches by a thread."""

import asyncio
import atexit
import logging
import threading
import time
from collections import deque
from datetime import UTC, datetime
from functools import lru_cache

from django.db import Error as DatabaseError
from django.db import connection, transaction
from msgspec import Struct
from msgspec.structs import asdict, astuple

from gateways.inserting import insert_rows
from gateways.lifecycle import on_shutdown
from mcp_endpoint.metrics import count_calls
from mcp_endpoint.models import LoggedCall
from mcp_endpoint.totals import add_up

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
TRANSACTION_ROWS = 5000  # so that a backlog does not keep SQLite's write lock
MAX_QUEUED = 200_000  # while the database is away; beyond it the oldest are lost
# Metrics and totals cost by the Gateway rather than by the call, so many are counted less often.
COUNT_SECONDS_PER_GATEWAY = 0.01
MAX_COUNT_SECONDS = 10


class Entry(Struct, gc=False):
    """A LoggedCall row, filled in as the call goes."""

    at: float
    trace_id: str
    gateway_id: str
    key_id: str
    upstream_id: str = ""
    tool: str = ""
    outcome: str = "ok"
    error: str = ""
    cache: str = ""
    duration_us: int = 0
    upstream_us: int | None = None
    request_bytes: int = 0
    response_bytes: int = 0
    saved_bytes: int = 0


@lru_cache(maxsize=64)
def second_as_text(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%d %H:%M:%S")


def insert(entries: list[Entry]) -> None:
    """Without the ORM, which would cost a third of a whole call for each row."""
    zone = "" if connection.vendor == "sqlite" else "Z"
    rows = [
        (f"{second_as_text(int(at))}.{int(at % 1 * 1e6):06}{zone}", *rest)
        for at, *rest in map(astuple, entries)
    ]
    insert_rows(LoggedCall._meta.db_table, Entry.__struct_fields__, rows)


class CallLog:
    def __init__(self) -> None:
        self._arrived: deque[Entry] = deque(maxlen=MAX_QUEUED)
        self._unwritten: list[Entry] = []
        self._uncounted: list[Entry] = []
        self._unsummed: list[Entry] = []
        self._count_at = 0.0
        self._flushing = threading.Lock()
        self._failing = False
        self._writer: threading.Thread | None = None

    def add(self, entry: Entry) -> None:
        self._arrived.append(entry)
        if self._writer is None:
            self._writer = threading.Thread(target=self._keep_writing, name="calls", daemon=True)
            self._writer.start()
            atexit.register(self.flush)

    def _keep_writing(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            self.flush(counting=time.monotonic() >= self._count_at)

    def flush(self, *, counting: bool = True) -> None:
        with self._flushing:
            entries = [self._arrived.popleft() for _ in range(len(self._arrived))]
            if logger.isEnabledFor(logging.INFO):
                for entry in entries:
                    logger.info(
                        "%s: %s", entry.tool, entry.outcome, extra={"fields": asdict(entry)}
                    )
            self._unwritten = (self._unwritten + entries)[-MAX_QUEUED:]
            self._uncounted += entries
            if counting:
                self._count()
            try:
                self._write()
                self._failing = False
            except DatabaseError as error:
                if not self._failing:
                    logger.warning("Holding the call log until it can be written: %r", error)
                self._failing = True
                connection.close()

    def _count(self) -> None:
        entries, self._uncounted = self._uncounted, []
        count_calls(entries)
        self._unsummed = (self._unsummed + entries)[-MAX_QUEUED:]
        pause = len({entry.gateway_id for entry in entries}) * COUNT_SECONDS_PER_GATEWAY
        self._count_at = time.monotonic() + min(pause, MAX_COUNT_SECONDS)

    def _write(self) -> None:
        while self._unwritten or self._unsummed:
            with transaction.atomic():
                insert(self._unwritten[:TRANSACTION_ROWS])
                add_up(self._unsummed)
            self._unsummed = []
            del self._unwritten[:TRANSACTION_ROWS]


call_log = CallLog()


@on_shutdown
async def flush_call_log() -> None:
    await asyncio.to_thread(call_log.flush)
