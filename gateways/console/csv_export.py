"""Streams a log of any length as a CSV file."""

import csv
import io
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Any

from asgiref.sync import sync_to_async
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone

BATCH_ROWS = 2000
FORMULA_SIGNS = ("=", "+", "-", "@")


def csv_file(name: str, rows: QuerySet[Any], columns: Sequence[str]) -> StreamingHttpResponse:
    """Newest first, a batch at a time, so that no read stays open while the client downloads."""
    newest = rows.order_by("-pk").values_list("pk", *columns)

    async def stream() -> AsyncIterator[str]:
        yield "\ufeff" + lines([columns])  # the mark tells Excel that it is UTF-8
        remaining = newest
        while batch := [row async for row in remaining[:BATCH_ROWS]]:
            yield await sync_to_async(lines)([row[1:] for row in batch])
            remaining = newest.filter(pk__lt=batch[-1][0])

    disposition = f'attachment; filename="{name}-{timezone.now():%Y-%m-%d}.csv"'
    return StreamingHttpResponse(
        stream(), "text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )


def lines(rows: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if isinstance(value, list):
        value = ("; " if any(" " in item for item in value) else " ").join(value)
    # A spreadsheet would run it. It is quoted too, for those that split lines at semicolons.
    is_formula = isinstance(value, str) and value.lstrip().startswith(FORMULA_SIGNS)
    return f"'{value}" if is_formula else value
