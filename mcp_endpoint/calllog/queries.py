"""Reading the call log and its totals."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet, Sum

from gateways.models import Gateway, Tenant
from mcp_endpoint.calllog.totals import SUMS
from mcp_endpoint.models import BLOCK, CALLS_PER_BLOCK, CallTotal, LoggedCall

ANY_FAILURE = "failed"


def logged_gateways(tenant: Tenant) -> list[str]:
    """Those that were deleted too: deleting a Gateway does not hide what was done through it."""
    deletions = tenant.audit_entries.filter(
        action="deleted", target_type=Gateway._meta.verbose_name
    )
    return [
        *tenant.gateways.values_list("pk", flat=True),
        *deletions.values_list("target_id", flat=True),
    ]


def logged_ids() -> range:
    ids = LoggedCall.objects.order_by("pk").values_list("pk", flat=True)
    return range(ids.first() or 0, (ids.last() or 0) + 1)


def logged_calls(gateway_ids: list[str], **wanted: Any) -> QuerySet[LoggedCall]:
    """Newest first. `wanted` holds lookups. The outcome `failed` stands for any but `ok`."""
    calls = LoggedCall.objects.filter(gateway_id__in=gateway_ids).order_by("-pk")
    # Otherwise hopping through the index is slower than reading in order, or than the trace's own.
    if not wanted or (len(gateway_ids) == 1 and "trace_id" not in wanted):
        ids = logged_ids()
        blocks = range(ids[0] // CALLS_PER_BLOCK, ids[-1] // CALLS_PER_BLOCK + 1)
        calls = calls.alias(block=BLOCK).filter(block__in=blocks).order_by("-block", "-pk")
    if wanted.get("outcome") == ANY_FAILURE:
        calls = calls.exclude(outcome="ok")
        del wanted["outcome"]
    return calls.filter(**wanted)


@dataclass
class Usage:
    """The calls of one interval of time."""

    start: int = 0
    sums: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SUMS, 0))
    bands: dict[int, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))

    def add(self, band: int, sums: dict[str, int]) -> None:
        for name in SUMS:
            self.sums[name] += sums[name]
        self.bands[band][0] += sums["calls"]
        self.bands[band][1] += sums["duration_us"]

    def percentile_us(self, share: float) -> float | None:
        """The mean of the band that holds it."""
        remaining = share * self.sums["calls"]
        for _, (calls, duration_us) in sorted(self.bands.items()):
            if (remaining := remaining - calls) <= 0:
                return duration_us / calls
        return None


def usage(gateway_ids: Iterable[str], span: int, steps: int) -> tuple[Usage, list[Usage]]:
    """The whole of the last `steps` spans, and each of them. The last is still running."""
    first = (int(time.time()) // span - steps + 1) * span
    series = {start: Usage(start) for start in range(first, first + steps * span, span)}
    whole = Usage(first)
    rows = CallTotal.objects.filter(
        gateway_id__in=gateway_ids, span=span, start__gte=first, start__lte=max(series)
    )
    for start, band, *sums in rows.values_list("start", "band").annotate(*map(Sum, SUMS)):
        for interval in (series[start], whole):
            interval.add(band, dict(zip(SUMS, sums, strict=True)))
    return whole, list(series.values())
