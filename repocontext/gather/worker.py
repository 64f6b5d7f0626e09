"""Runs one gather: claims its repo, collects the facts and publishes them."""

from django.db import transaction
from django.db.models import Case, Exists, OuterRef, QuerySet, When
from django.utils import timezone

from gateways.core.claims import Claim
from repocontext.gather.claims import UNCLAIMED, claim_repo
from repocontext.gather.collect import GatherResult, Progress, collect
from repocontext.gather.publish import publish
from repocontext.models import Gather, Repo

MAX_ATTEMPTS = 3


def pending_gathers() -> QuerySet[Gather]:
    """Unfinished gathers that no live worker has, oldest first and scheduled ones last."""
    free = Repo.objects.filter(UNCLAIMED, pk=OuterRef("repo_id"))
    gathers = Gather.objects.filter(Exists(free), status__in=Gather.UNFINISHED)
    return gathers.order_by(Case(When(trigger=Gather.Trigger.SCHEDULE, then=1), default=0), "pk")


def run_next(repo_id: str, progress: Progress = lambda step: None) -> bool:
    """Run the repo's newest unfinished gather. False when another worker has the repo."""
    with claim_repo(repo_id) as claim:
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
    if gather.attempts > MAX_ATTEMPTS:
        return GatherResult(
            error=f"The worker died {MAX_ATTEMPTS} times while running this gather."
        )
    return collect(gather, claim, progress)
