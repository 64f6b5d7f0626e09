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


def coverage(page: Json, why_cut: str) -> Coverage:
    causes = [f"it starts at offset {page['offset']}"] if page["offset"] else []
    causes += [why_cut] if page["has_more"] else []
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
    """Takes all keys from one look at the index, so none comes twice or is passed over."""

    BUSY = "the concurrency limit on captures left no room to read more"
    bytes_in_flight = 0  # of all collections in this process

    def __init__(self, runner: CallRunner, plan: Page, total: int) -> None:
        self._runner = runner
        self._plan = replace(plan, limit=settings.MAX_SURFACE_ITEMS)
        self._answerer = PlanExecutor(
            runner.upstream_id, runner.source, runner.deadline, patient=False
        )
        self._bytes = 0
        self._total = total  # as the first page had it, until we look ourselves
        self.rows: list[Raw] = []
        self.has_begun = False

    async def fill(self, first_batch: int) -> None:
        """Raises Cut or ToolFailure if rows are left unread."""
        self.has_begun = True
        found = await self._runner.run(self._answerer.find, self._plan)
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
        return list(map(raw, self._answerer.records(self._plan.selection, keys).values()))

    def _keep(self, rows: list[Raw]) -> None:
        for row in rows:
            size = len(row) + 1
            if self._bytes + size + ENVELOPE_BYTES > (
                most := settings.COMPRESSION_MAX_CAPTURE_BYTES
            ):
                raise LimitReached(f"the limit of {most} bytes for one handle was reached")
            if PageCollector.bytes_in_flight + size > settings.MAX_PAGED_CAPTURE_BYTES_IN_FLIGHT:
                raise LimitReached("the limit on bytes being collected at once was reached")
            self.rows.append(row)
            self._bytes += size
            PageCollector.bytes_in_flight += size

    def page(self, *, is_cut: bool) -> Json:
        page = page_of(self.rows, self._total, is_cut, self._plan.offset, len(self.rows))
        return page | ({"warning": self._answerer.warning} if self._answerer.warning else {})


def fits_a_handle(result: ToolResult) -> bool:
    return len(result.members["structuredContent"]) <= settings.COMPRESSION_MAX_CAPTURE_BYTES


async def collect(upstream: Upstream, plan: Page, first: ToolResult) -> ToolResult:
    """One page with every row that the limits allow, and a coverage that says what stopped it."""
    page = msgspec.json.decode(first.members["structuredContent"], type=dict[str, Raw])
    rows = msgspec.json.decode(page.pop("results"), type=list[Raw])
    first_page: Json = {"results": rows}
    first_page |= {name: msgspec.json.decode(value) for name, value in page.items()}
    first_bytes = len(first.members["structuredContent"])

    budget = min(settings.PAGED_CAPTURE_TIME_BUDGET_MS / 1000, upstream.timeout_seconds)
    runner = CallRunner(upstream)
    runner.deadline = time.monotonic() + budget
    collection, why_cut = PageCollector(runner, plan, first_page["total_count"]), ""
    try:
        async with asyncio.timeout(budget), slot():
            await collection.fill(batch_size(len(rows), first_bytes))
    except LimitReached as cut:
        why_cut = str(cut)
    except (TimeoutError, ToolFailure) as error:
        why_cut = f"the time limit of {budget:g} s was reached"
        if not collection.has_begun:
            why_cut = PageCollector.BUSY
        elif isinstance(error, ToolFailure) and error.reason != "timeout":
            why_cut = f"a later page failed ({error.reason})"

    held = collection.page(is_cut=bool(why_cut))
    if why_cut and fits_a_handle(first) and len(collection.rows) < len(rows):
        held = first_page
    result = await asyncio.to_thread(ToolResult.of_json, held)
    result.coverage = coverage(held, why_cut)
    return result
