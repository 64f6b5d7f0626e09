"""Run one index job for each Surface among all replicas, and drop deleted Surfaces' indexes."""

import threading

from django.db.models import Q
from django.db.models.functions import Now

from gateways.models import random_hex
from upstreams.models import Upstream
from upstreams.stored_validation import UNREADABLE, is_readable
from upstreams.surfaces.configuration import model_of, redis_url_of
from upstreams.surfaces.index.dialects import dialect
from upstreams.surfaces.index.job import IndexJob
from upstreams.surfaces.index.progress import CLAIM_LAPSES_AFTER
from upstreams.surfaces.index.writer import drop_index
from upstreams.surfaces.models import EntityIndex, Follower
from upstreams.surfaces.redis.client import RedisSource
from upstreams.surfaces.tools.runner import UNREGISTERED


class IndexJobs:
    """The jobs that this process has claimed, each in a thread."""

    def __init__(self) -> None:
        self._threads: dict[str, threading.Thread] = {}  # by the token of their claim

    def start_unclaimed(self) -> None:
        free = Follower.objects.filter(Q(token="") | Q(heartbeat_at__lt=Now() - CLAIM_LAPSES_AFTER))
        for upstream_id in list(free.values_list("pk", flat=True)):
            token = random_hex()
            if free.filter(pk=upstream_id).update(token=token, heartbeat_at=Now()):
                self._start(upstream_id, token)

    def _start(self, upstream_id: str, token: str) -> None:
        # Read after the claim: a later change of the model ends the claim too.
        if (upstream := Upstream.objects.filter(pk=upstream_id).first()) is None:
            return
        if not is_readable(upstream):
            Follower.objects.filter(token=token).update(error=UNREADABLE)
        elif url := redis_url_of(upstream):
            job = IndexJob(upstream_id, token, model_of(upstream), RedisSource(url))
            thread = threading.Thread(target=job.run, name=f"surface {upstream_id}", daemon=True)
            thread.start()
            self._threads[token] = thread
        else:
            Follower.objects.filter(token=token).update(error=UNREGISTERED)

    def renew_claims(self) -> None:
        """Done apart from the jobs, which may be waiting for Redis."""
        for token, thread in list(self._threads.items()):
            if not thread.is_alive():
                del self._threads[token]
        if tokens := list(self._threads):
            with dialect().lazy_transaction():
                Follower.objects.filter(token__in=tokens).update(heartbeat_at=Now())


def drop_deleted_surfaces() -> None:
    for index in EntityIndex.objects.exclude(follower__in=Follower.objects.all()):
        drop_index(index)
