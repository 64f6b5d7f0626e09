"""Queues gathers. The queue is the Gather table, which job workers poll."""

import hashlib
from datetime import UTC, datetime

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from gateways.core.errors import Problem
from repocontext.models import Gather, Repo

NIGHT_SECONDS = 5 * 3600


def no_such_repo() -> Problem:
    return Problem(404, "repo-not-found", "There is no such repo.")


def locked(repo: Repo) -> Repo:
    """The row as it is now, which nobody else can write until this transaction ends."""
    try:
        return Repo.objects.select_for_update(no_key=True).get(pk=repo.pk)
    except Repo.DoesNotExist:
        raise no_such_repo() from None


@transaction.atomic
def queue_gather(
    repo: Repo, trigger: str, mode: str = "incremental", *, reserve: bool = False
) -> Gather:
    """Queue a gather, or merge into one that is still queued, keeping the more thorough mode.

    A caller that will run it itself passes `reserve`, which keeps job workers off for a moment.
    """
    last = locked(repo).gathers.order_by("number").last()
    if reserve:
        Repo.objects.filter(pk=repo.pk, claim="").update(heartbeat_at=Now())
    if last and last.status == Gather.Status.QUEUED:
        last.mode = max(last.mode, mode, key=Gather.Mode.values.index)
        last.save(update_fields=["mode"])
        return last
    return repo.gathers.create(number=last.number + 1 if last else 1, trigger=trigger, mode=mode)


def next_scheduled(repo: Repo) -> datetime | None:
    """Each repo has its own offset into the interval. A daily one falls before 05:00 UTC."""
    if not (interval := repo.interval_seconds):
        return None
    offset = int(hashlib.sha256(repo.pk.encode()).hexdigest(), 16) % min(interval, NIGHT_SECONDS)
    now = int(timezone.now().timestamp())
    return datetime.fromtimestamp(now + interval - (now - offset) % interval, UTC)
