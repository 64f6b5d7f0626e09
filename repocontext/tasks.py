"""Periodic tasks for repos: queueing the gathers that are due, and deleting unused files."""

from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache

from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from gateways.core.errors import Problem
from repocontext.artifacts.blobs import (
    Blobs,
    remove_files,
    remove_mirror,
    repos_with_blobs,
    repos_with_mirrors,
)
from repocontext.gather.claims import claim_repo
from repocontext.gather.collect import current_library
from repocontext.gather_queue import next_scheduled, queue_gather
from repocontext.models import Delivery, Gather, Repo
from repocontext.probes.manifest import REDACTION_VERSION

UNUSED_FILES_KEPT = timedelta(days=1)
DELIVERIES_KEPT = timedelta(days=7)
HAS_CURRENT_REDACTION = Q(manifest__redaction_version=REDACTION_VERSION)


def queue_scheduled_gathers() -> None:
    for repo in Repo.objects.filter(next_gather_at__lte=timezone.now(), tenant__suspended=False):
        due = Repo.objects.filter(pk=repo.pk, next_gather_at=repo.next_gather_at)
        with transaction.atomic():
            if due.update(next_gather_at=next_scheduled(repo)):  # one replica wins
                queue_gather(repo, Gather.Trigger.SCHEDULE)


def gather_after_library_change() -> None:
    _gather_for_library(current_library().digest)


@lru_cache(maxsize=1)  # once for each change, so replicas with different libraries cannot loop
def _gather_for_library(digest: str) -> None:
    for repo in Repo.objects.exclude(library_digest__in=["", digest]):
        with suppress(Problem):  # deleted meanwhile
            queue_gather(repo, Gather.Trigger.CHANGE)


@cache  # once it has succeeded, or a repo that cannot be fetched would be tried without end
def gather_under_new_rules() -> None:
    """After an upgrade, so that what the new redaction rules find is flagged without a push."""
    current = Gather.objects.filter(repo__current=F("pk"), manifest__isnull=False)
    outdated = current.exclude(pk__in=current.filter(HAS_CURRENT_REDACTION))
    for repo in Repo.objects.filter(current__in=outdated, tenant__suspended=False):
        with suppress(Problem):  # deleted meanwhile
            queue_gather(repo, Gather.Trigger.REPAIR)


def remove_deleted_mirrors() -> None:
    """A mirror holds secrets, and a delete reaches neither other hosts nor a running fetch."""
    mirrored = repos_with_mirrors()  # before the query, or a new repo's would look deleted
    for repo_id in mirrored.difference(Repo.objects.values_list("pk", flat=True)):
        remove_mirror(repo_id)


def delete_unused_files() -> None:
    cutoff = timezone.now() - UNUSED_FILES_KEPT
    Delivery.objects.filter(received_at__lt=timezone.now() - DELIVERIES_KEPT).delete()
    for repo_id in repos_with_blobs():
        if (repo := Repo.objects.filter(pk=repo_id).first()) is None:
            remove_files(repo_id, older_than=cutoff)
            continue
        # A running gather may be about to refer to an old blob again.
        with claim_repo(repo_id) as claim:
            if claim:
                with claim.transaction():
                    keep = _prune_cache_and_list_blobs(repo)
                blobs = Blobs(repo_id)
                for name in blobs.unused(keep, older_than=cutoff):
                    claim.renew()
                    blobs.delete(name)


def _prune_cache_and_list_blobs(repo: Repo) -> set[str]:
    """Drops the cache entries that no kept gather used, and names the blobs that are left."""
    # Facts stored under earlier redaction rules may hold secrets, so only the current ones stay.
    kept = repo.gathers.filter(HAS_CURRENT_REDACTION | Q(repo__current=F("pk")))
    manifests = filter(None, kept.values_list("manifest", flat=True))
    records = [record for one in manifests for record in one.get("probes", {}).values()]
    used = {record["cache_key"] for record in records}
    for cached in repo.cached_outputs.all():
        if cached.record["cache_key"] is None:  # a probe's scans, of which there is one set
            records.append(cached.record)
        elif cached.key not in used:
            cached.delete()
    blobs = {blob for one in records for blob in (one["blob"], *one["attachments"])}
    return blobs | set(repo.traces.values_list("blob", flat=True))
