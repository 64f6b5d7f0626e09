"""One worker at a time for each repo. A claim whose heartbeat stops can be taken over."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Now

from gateways.core.claims import Claim, ClaimLost
from gateways.models import random_hex
from repocontext.models import Repo

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5
CLAIM_TIMEOUT = timedelta(seconds=2)
# By the database's clock, which is the one that all replicas share.
UNCLAIMED = Q(heartbeat_at=None) | Q(heartbeat_at__lt=Now() - CLAIM_TIMEOUT)
RESERVED = Q(claim="")  # with a heartbeat that `queue_gather` set, so that no job worker looks


@contextmanager
def claim_repo(repo_id: str) -> Iterator[Claim | None]:
    """Yields None if another worker has the repo. Losing the claim ends the block."""
    token = random_hex()
    free = Repo.objects.filter(UNCLAIMED | RESERVED, pk=repo_id)
    if not free.update(claim=token, heartbeat_at=Now()):
        yield None
        return
    claim = Claim(Repo.objects.filter(pk=repo_id, claim=token), heartbeat_at=Now())
    try:
        with claim.renewed_every(HEARTBEAT_SECONDS):
            yield claim
    except ClaimLost:
        logger.warning("Stopped work on %s, which is deleted or another worker's now", repo_id)
    finally:
        claim.row.update(claim="", heartbeat_at=None)
