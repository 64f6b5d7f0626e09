"""Collecting the pages that follow the first, when a page becomes a handle."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cache

import msgspec
from django.conf import settings
from msgspec import Raw

from gateways.core.errors import ToolFailure
from gateways.core.json_text import raw
from upstreams.models import Upstream
from upstreams.protocol.results import Coverage, ToolResult
from upstreams.surfaces.redis.client import batch_size
from upstreams.surfaces.tools.executor import Json, PlanExecutor, page_of
from upstreams.surfaces.tools.plans import Page
from upstreams.surfaces.tools.runner import CallRunner

ENVELOPE_BYTES = 512  # room for the page's other members


class LimitReached(Exception):
    """Collecting stopped at a limit. The message completes "Holds 5 of 9 rows: …"."""


def coverage(page: Json, stop_reason: str) -> Coverage:
    causes = [f"it starts at offset {page['offset']}"] if page["offset"] else []
    causes += [stop_reason] if page["has_more"] else []
    held = f"Holds {page['count']} of {page['total_count']} rows: {', and '.join(causes)}."
    warning = " ".join(filter(None, [held if causes else "", page.get("warning")]))
    return Coverage("partial" if warning else "complete", warning, page["total_count"])


@cache
def slots() -> asyncio.Semaphore:
    return asyncio.Semaphore(settings.MAX_CONCURRENT_PAGED_CAPTURES)


@asynccontextmanager
async def slot() -> AsyncIterator[None]:
    try:
        await asyncio.wait_for(slots().acquire(), settings.PAGED_CAPTURE_WAIT_MS / 1000)
    except TimeoutError:
        raise LimitReached(PageCollector.BUSY) from None
    try:
        yield
    finally:
        slots().release()


class PageCollector:
    """Reads all rows from one index query, so that none is repeated or skipped."""

    BUSY = "the concurrency limit on captures left no room to read more"
    bytes_in_flight = 0  # of all collections in this process

    def __init__(self, runner: CallRunner, plan: Page, total: int) -> None:
        self._runner = runner
        self._plan = replace(plan, limit=settings.MAX_SURFACE_ITEMS)
        self._executor = PlanExecutor(runner, can_wait=False)
        self._bytes = 0
        self._total = total  # as the first page had it, until we look ourselves
        self.rows: list[Raw] = []
        self.has_begun = False

    async def fill(self, first_batch: int) -> None:
        """Raises LimitReached or ToolFailure if rows are left unread."""
        self.has_begun = True
        found = await self._runner.run(self._executor.find, self._plan)
        self._total = found.total
        keys, size = found.keys, first_batch
        try:
            while keys:
                batch, keys = keys[:size], keys[size:]
                rows = await self._runner.run(self._read, batch)
                self._total -= len(batch) - len(rows)
                self._keep(rows)
                size = batch_size(len(batch), sum(map(len, rows)))
        finally:
            PageCollector.bytes_in_flight -= self._bytes
        if self._plan.offset + len(found.keys) < found.total:
            raise LimitReached(f"the limit of {self._plan.limit} rows was reached")

    def _read(self, keys: list[str]) -> list[Raw]:
        return list(map(raw, self._executor.records(self._plan.selection, keys).values()))

    def _keep(self, rows: list[Raw]) -> None:
        most = settings.COMPRESSION_MAX_CAPTURE_BYTES
        for row in rows:
            size = len(row) + 1
            if self._bytes + size + ENVELOPE_BYTES > most:
                raise LimitReached(f"the limit of {most} bytes for one handle was reached")
            if PageCollector.bytes_in_flight + size > settings.MAX_PAGED_CAPTURE_BYTES_IN_FLIGHT:
                raise LimitReached("the limit on bytes being collected at once was reached")
            self.rows.append(row)
            self._bytes += size
            PageCollector.bytes_in_flight += size

    def page(self, *, has_more: bool) -> Json:
        page = page_of(self.rows, self._total, has_more, self._plan.offset, len(self.rows))
        return page | ({"warning": self._executor.warning} if self._executor.warning else {})


def fits_a_handle(result: ToolResult) -> bool:
    return len(result.members["structuredContent"]) <= settings.COMPRESSION_MAX_CAPTURE_BYTES


async def collect(upstream: Upstream, plan: Page, first: ToolResult) -> ToolResult:
    """Read every row that the limits allow into one page. Its coverage says what stopped it."""
    page = msgspec.json.decode(first.members["structuredContent"], type=dict[str, Raw])
    rows = msgspec.json.decode(page.pop("results"), type=list[Raw])
    first_page: Json = {"results": rows}
    first_page |= {name: msgspec.json.decode(value) for name, value in page.items()}
    first_bytes = len(first.members["structuredContent"])

    budget = min(settings.PAGED_CAPTURE_TIME_BUDGET_MS / 1000, upstream.timeout_seconds)
    runner = CallRunner(upstream)
    runner.deadline = time.monotonic() + budget
    collector, stop_reason = PageCollector(runner, plan, first_page["total_count"]), ""
    try:
        async with asyncio.timeout(budget), slot():
            await collector.fill(batch_size(len(rows), first_bytes))
    except LimitReached as limit:
        stop_reason = str(limit)
    except (TimeoutError, ToolFailure) as error:
        stop_reason = f"the time limit of {budget:g} s was reached"
        if not collector.has_begun:
            stop_reason = PageCollector.BUSY
        elif isinstance(error, ToolFailure) and error.reason != "timeout":
            stop_reason = f"a later page failed ({error.reason})"

    held = collector.page(has_more=bool(stop_reason))
    if stop_reason and fits_a_handle(first) and len(collector.rows) < len(rows):
        held = first_page
    result = await asyncio.to_thread(ToolResult.of_json, held)
    result.coverage = coverage(held, stop_reason)
    return result
