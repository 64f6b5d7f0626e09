"""Running gathers. The rows say what is to be done; a queued job only wakes a worker."""

import time

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, QuerySet, When
from django.utils import timezone

from gateways.core.claims import Claim
from repocontext.gather.claims import UNCLAIMED, claiming
from repocontext.gather.collect import GatherResult, Progress, collect
from repocontext.gather.publish import publish
from repocontext.models import Gather, Repo

MOST_ATTEMPTS = 3
TURN_SECONDS = 60  # after which a job takes no more work, and other kinds of job get the worker


def waiting() -> QuerySet[Gather]:
    """Unfinished gathers that no live worker has. Someone is waiting for all but scheduled ones."""
    free = Repo.objects.filter(UNCLAIMED, pk=OuterRef("repo_id"))
    gathers = Gather.objects.filter(Exists(free), status__in=Gather.UNFINISHED)
    return gathers.order_by(Case(When(trigger=Gather.Trigger.SCHEDULE, then=1), default=0), "pk")


def work() -> None:
    deadline = time.monotonic() + TURN_SECONDS
    while time.monotonic() < deadline and (gather := waiting().first()):
        run_next(gather.repo_id)


def run_next(repo_id: str, progress: Progress = lambda step: None) -> bool:
    """Run the repo's newest unfinished gather. False when another worker has the repo."""
    with claiming(repo_id) as claim:
        if claim and (gather := start_next(repo_id, claim)):
            publish(gather, _result(gather, claim, progress), claim)
    return claim is not None


@transaction.atomic
def start_next(repo_id: str, claim: Claim) -> Gather | None:
    """Under the repo's lock, so that no trigger merges into a gather that has begun."""
    claim.renew()
    unfinished = Gather.objects.filter(repo_id=repo_id, status__in=Gather.UNFINISHED)
    if (gather := unfinished.order_by("number").last()) is None:
        return None
    gather.status, gather.started_at = Gather.Status.RUNNING, timezone.now()
    gather.attempts += 1
    gather.save(update_fields=["status", "started_at", "attempts"])
    return gather


def _result(gather: Gather, claim: Claim, progress: Progress) -> GatherResult:
    current = gather.repo.current
    if gather.outcome or (current and current.number > gather.number):
        return GatherResult()  # taken over, with only the last steps of publishing left
    if gather.attempts > MOST_ATTEMPTS:
        return GatherResult(
            error=f"The worker died {MOST_ATTEMPTS} times while running this gather."
        )
    return collect(gather, claim, progress)
