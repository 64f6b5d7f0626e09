"""Keeps the call log to its age and its size."""

import time
from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from mcp_endpoint.calllog.totals import DAY, KEPT_SECONDS
from mcp_endpoint.models import CallLogWriter, CallTotal, LoggedCall, UpstreamActivity
from upstreams.models import Upstream

ROWS_AT_ONCE = 5000
PAUSE_SECONDS = 0.05  # in which others get SQLite's write lock


def prune_calls() -> None:
    ids = LoggedCall.objects.order_by("pk").values_list("pk", flat=True)
    cutoff = timezone.now() - timedelta(days=min(settings.CALL_LOG_DAYS, 36_500))
    expired = Q(at__lt=cutoff) | Q(pk__lte=(ids.last() or 0) - settings.CALL_LOG_ROWS)
    while (oldest := ids.first()) is not None:
        batch = LoggedCall.objects.filter(expired, pk__lt=oldest + ROWS_AT_ONCE)
        if not batch.exists():
            return
        batch.delete()
        time.sleep(PAUSE_SECONDS)


def prune_totals() -> None:
    for span, seconds in KEPT_SECONDS.items():
        CallTotal.objects.filter(span=span, start__lt=time.time() - seconds).delete()
    CallLogWriter.objects.filter(written_at__lt=time.time() - 30 * DAY).delete()
    UpstreamActivity.objects.exclude(pk__in=Upstream.objects.values("pk")).delete()
