"""Running totals of the call log, kept as its batches are written, for the dashboard to read."""

from collections import defaultdict
from collections.abc import Sequence
from operator import add
from typing import Any

from gateways.core.bulk_insert import insert_rows
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.models import CallTotal, UpstreamActivity

MINUTE, HOUR, DAY = 60, 3600, 86_400
KEPT_SECONDS = {MINUTE: 2 * HOUR, HOUR: 2 * DAY, DAY: 32 * DAY}  # by span
KEY = ["gateway_id", "span", "start", "band"]
SUMS = ["calls", "duration_us", "errors", "hits", "lookups", "saved_by_search", "saved_by_handles"]


def update_totals(entries: Sequence[CallLogEntry]) -> None:
    groups = defaultdict(list)
    for entry in entries:
        band = (entry.duration_us**2).bit_length()  # each is about 1.4 times the one before
        groups[
            entry.gateway_id, entry.upstream_id, entry.at // 60, band, entry.outcome, entry.cache
        ].append(entry)

    totals: dict[tuple[Any, ...], list[int]] = {}
    answered: dict[str, float] = {}
    failed: dict[str, CallLogEntry] = {}
    for (gateway_id, upstream_id, minute, band, _, cache), group in groups.items():
        sums, last = sums_of(group), group[-1]
        for span in KEPT_SECONDS:
            key = gateway_id, span, int(minute * 60 // span * span), band
            totals[key] = list(map(add, totals[key], sums)) if key in totals else sums
        if upstream_id and last.error:
            failed[upstream_id] = max(last, failed.get(upstream_id, last), key=ended)
        elif upstream_id and last.outcome in ("ok", "tool_error") and cache != "hit":
            answered[upstream_id] = max(ended(last), answered.get(upstream_id, 0))

    table = CallTotal._meta.db_table
    changes = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in SUMS)
    upsert(table, KEY, SUMS, changes, [(*key, *sums) for key, sums in totals.items()])
    update_activity(answered, failed)


def ended(entry: CallLogEntry) -> float:
    return entry.at + (entry.upstream_us or 0) / 1e6


def sums_of(group: list[CallLogEntry]) -> list[int]:
    """In the order of SUMS, for calls that differ only in their times and sizes."""
    first, calls = group[0], len(group)
    saving = [entry for entry in group if entry.saved_bytes]
    return [
        calls,
        sum([entry.duration_us for entry in group]),
        0 if first.outcome == "ok" else calls,
        calls if first.cache == "hit" else 0,
        calls if first.cache in ("hit", "miss") else 0,
        sum(entry.saved_bytes for entry in saving if entry.tool == "search_tools"),
        sum(entry.saved_bytes for entry in saving if entry.tool != "search_tools"),
    ]


def update_activity(answered: dict[str, float], failed: dict[str, CallLogEntry]) -> None:
    table = UpstreamActivity._meta.db_table
    times = {"answered_at": "answered_at", "failed_at": "failed_at", "error": "failed_at"}
    changes = ", ".join(
        f"{name} = CASE WHEN excluded.{time} > {table}.{time}"
        f" THEN excluded.{name} ELSE {table}.{name} END"
        for name, time in times.items()
    )
    failures = {name: (ended(entry), entry.error) for name, entry in failed.items()}
    rows = [
        (name, answered.get(name, 0), *failures.get(name, (0, ""))) for name in answered | failed
    ]
    upsert(table, ["upstream_id"], list(times), changes, rows)


def upsert(
    table: str, key: list[str], values: list[str], changes: str, rows: list[tuple[Any, ...]]
) -> None:
    rows.sort()  # so that two replicas take their locks in one order
    ending = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
    insert_rows(table, key + values, rows, ending=ending)
