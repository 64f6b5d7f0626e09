"""Publishes a gather's result to agents. Any step can be repeated after a crash."""

import msgspec
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from gateways.core.claims import Claim
from gateways.freshness import invalidating_transaction, wait_out_lease
from gateways.models import random_hex
from repocontext.gather.collect import GatherResult
from repocontext.models import REPOS, Gather, Repo
from repocontext.signals import gather_finished

KEPT_GATHERS = 20


def publish(gather: Gather, result: GatherResult, claim: Claim) -> None:
    """The status changes last, so a client that sees it finished can get no older views."""
    with wait_out_lease():
        with invalidating_transaction(REPOS):
            claim.renew()
            current = record_outcome(gather, result)
        if current:
            gather_finished.send_robust(Gather, gather=current)
    mark_finished(gather)


def record_outcome(gather: Gather, result: GatherResult) -> Gather | None:
    """Record the outcome, unless one is there. Returns the gather if it is now the current one."""
    repo = Repo.objects.select_for_update(no_key=True).filter(pk=gather.repo_id).first()
    if repo is None or (stored := repo.gathers.filter(pk=gather.pk).first()) is None:
        return None
    if not stored.outcome:
        stored.commit, stored.error = result.commit, result.error
        if repo.current and repo.current.number > stored.number:
            stored.outcome = Gather.Status.SUPERSEDED
        else:
            _apply_result(stored, result, repo.current)
            repo.current = stored
            repo.save(update_fields=["current"])
        stored.save()
    return stored if repo.current_id == stored.pk else None


def _apply_result(gather: Gather, result: GatherResult, previous: Gather | None) -> None:
    gather.stamp = random_hex()
    gather.seen_commit = result.commit or (previous.seen_commit if previous else "")
    if result.manifest:
        gather.outcome, labels = Gather.Status.PUBLISHED, result.labels
        gather.manifest, gather.gathered_at = msgspec.to_builtins(result.manifest), timezone.now()
    else:
        gather.outcome, labels = Gather.Status.FAILED, ["stale"]
        if previous:
            gather.manifest, gather.gathered_at = previous.manifest, previous.gathered_at
            labels += previous.labels.split()
    gather.labels = f" {' '.join(dict.fromkeys(labels))} "


@transaction.atomic
def mark_finished(gather: Gather) -> None:
    gathers = Gather.objects.filter(repo_id=gather.repo_id)
    running = gathers.filter(pk=gather.pk, status__in=Gather.UNFINISHED)
    running.update(status=F("outcome"), finished_at=timezone.now())
    # The current gather is at least as new as this one, so it is never among these.
    old = gathers.filter(number__lte=gather.number - KEPT_GATHERS)
    old.exclude(status__in=Gather.UNFINISHED).delete()
