"""When each Upstream's catalog is checked next, and how its last check went."""

import random
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import IntegrityError
from django.utils import timezone

from gateways.core.claims import Claim
from gateways.core.errors import printable
from upstreams.models import CatalogCheck, Upstream

SOONEST_RETRY_SECONDS = 15
# Longer than any discovery. If a worker dies, another repeats its check after this.
CLAIM = timedelta(minutes=5)


def record_check(upstream: Upstream, error: str = "") -> None:
    error = printable(error, 1000)
    values = {"checked_at": timezone.now(), "error": error, "due_at": next_check(upstream, 0.9)}
    with suppress(IntegrityError):  # deleted meanwhile
        CatalogCheck.objects.update_or_create(upstream_id=upstream.pk, defaults=values)


def next_check(upstream: Upstream, earliest: float) -> datetime:
    """At a random point between `earliest` of the pause and all of it, so that checks spread."""
    now, seconds = timezone.now(), float(settings.CATALOG_CHECK_SECONDS)
    if upstream.active_catalog is None:
        # Waiting as long again as it has been down doubles the pause each time.
        down_for = (now - upstream.updated_at).total_seconds()
        seconds = min(seconds, max(SOONEST_RETRY_SECONDS, down_for))
    return now + timedelta(seconds=seconds * random.uniform(earliest, 1))


def schedule_new() -> None:
    new = Upstream.objects.filter(last_check=None).select_related("catalog")
    rows = [
        CatalogCheck(upstream=upstream, due_at=next_check(upstream, 0.1))
        for upstream in new.only("updated_at", "catalog__revision")
    ]
    with suppress(IntegrityError):  # one was deleted meanwhile; the next round has the others
        CatalogCheck.objects.bulk_create(rows, ignore_conflicts=True)


def claim_due() -> tuple[Upstream, Claim] | None:
    """The Upstream that has waited longest, which no other worker will now take.

    The claim ends when it lapses and is taken over, or when any other check is recorded.
    """
    now = timezone.now()
    due = CatalogCheck.objects.filter(due_at__lte=now)
    in_use = due.filter(
        upstream__enabled=True,
        upstream__gateway__suspended=False,
        upstream__gateway__tenant__suspended=False,
    )
    while first := in_use.select_related("upstream__gateway__tenant").order_by("due_at").first():
        if due.filter(pk=first.pk).update(due_at=(until := now + CLAIM)):
            ours = CatalogCheck.objects.filter(pk=first.pk, due_at=until)
            return first.upstream, Claim(ours, due_at=until)
    return None
