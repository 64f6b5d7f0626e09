"""One worker at a time for each repo. A claim that goes silent can be taken over."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import connections
from django.db.models import Q
from django.db.models.functions import Now

from gateways.models import random_hex
from repocontext.models import Repo

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5
SILENT_AFTER = timedelta(seconds=2)
# By the database's clock, which is the one that all replicas share.
UNCLAIMED = Q(heartbeat_at=None) | Q(heartbeat_at__lt=Now() - SILENT_AFTER)


@contextmanager
def claiming(repo_id: str) -> Iterator[bool]:
    """Yields whether the claim was won."""
    claim = random_hex()
    if not Repo.objects.filter(UNCLAIMED, pk=repo_id).update(claim=claim, heartbeat_at=Now()):
        yield False
        return
    ours, done = Repo.objects.filter(pk=repo_id, claim=claim), threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            try:
                ours.update(heartbeat_at=Now())
            except DatabaseError as error:
                logger.warning("Cannot renew the claim on %s: %r", repo_id, error)
            finally:
                connections.close_all()

    threading.Thread(target=beat, name="heartbeat", daemon=True).start()
    try:
        yield True
    finally:
        done.set()
        ours.update(claim="", heartbeat_at=None)
