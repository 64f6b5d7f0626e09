"""The dashboard's figures and charts. console.js draws the charts with Unfold's Chart.js."""

import json
from collections.abc import Callable
from datetime import UTC, datetime

from gateways.console import ui
from mcp_endpoint.calllog.queries import Usage
from mcp_endpoint.calllog.totals import DAY

Measure = Callable[[Usage], float | None]


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "–"


def figures(whole: Usage) -> str:
    sums = whole.sums
    median, slow = (ui.duration(whole.percentile_us(part)) or "–" for part in (0.5, 0.95))
    saved = max(0, sums["saved_by_search"] + sums["saved_by_handles"])
    shown = [
        ("Calls", f"{sums['calls']:,}", f"{sums['calls'] - sums['errors']:,} succeeded"),
        ("Errors", share(sums["errors"], sums["calls"]), ui.count(sums["errors"], "call")),
        ("Median time", median, f"95% within {slow}"),
        ("Cache hits", share(sums["hits"], sums["lookups"]), f"of {sums['lookups']:,} lookups"),
        ("Context saved", ui.size(saved), "by search and handles"),
    ]
    return ui.partial("console/figures.html", {"figures": shown})


def total(name: str, less: str = "") -> Measure:
    return lambda interval: max(0, interval.sums[name] - interval.sums.get(less, 0))


def percentile(part: float) -> Measure:
    return lambda interval: interval.percentile_us(part)


# Each chart's title, type and unit, and its series with their colours in console.css.
CHARTS: list[tuple[str, str, str, list[tuple[str, str, Measure]]]] = [
    (
        "Calls",
        "bar",
        "count",
        [("Succeeded", "main", total("calls", "errors")), ("Errors", "fault", total("errors"))],
    ),
    (
        "Time to answer",
        "line",
        "microseconds",
        [("Median", "main", percentile(0.5)), ("95th percentile", "second", percentile(0.95))],
    ),
    (
        "Context saved",
        "bar",
        "bytes",
        [
            ("Handles", "main", total("saved_by_handles")),
            ("Search", "second", total("saved_by_search")),
        ],
    ),
    (
        "Cache",
        "bar",
        "count",
        [("Hits", "main", total("hits")), ("Misses", "quiet", total("lookups", "hits"))],
    ),
]


def charts(series: list[Usage], span: int) -> str:
    pattern = "%d %b" if span == DAY else "%H:%M"
    labels = [datetime.fromtimestamp(interval.start, UTC).strftime(pattern) for interval in series]
    drawn = []
    for title, kind, unit, lines in CHARTS:
        data = [
            {"label": label, "colour": colour, "data": list(map(measure, series))}
            for label, colour, measure in lines
        ]
        chart = {"type": kind, "unit": unit, "labels": labels, "series": data}
        has_data = any(value for _, _, measure in lines for value in map(measure, series))
        drawn.append({"title": title, "series": data, "json": has_data and json.dumps(chart)})
    return ui.partial("console/charts.html", {"charts": drawn})
