"""A worker's hold on a row. Another worker may take it over, and the first must then stop."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.models import QuerySet

logger = logging.getLogger(__name__)


class ClaimLost(Exception):
    """Another worker has the row now, or it is gone."""


class Claim:
    """`row` matches only while the claim is this worker's. Setting `renewal` prolongs that."""

    def __init__(self, row: QuerySet[Any], **renewal: Any) -> None:
        self.row = row
        self._renewal = renewal
        self._is_lost = False

    def renew(self) -> None:
        """Raises ClaimLost. In a transaction, nobody can take the claim over until that ends."""
        if not self.row.update(**self._renewal):
            self._is_lost = True
        self.check()

    def check(self) -> None:
        """Raises ClaimLost if a renewal has found it lost. It makes no query."""
        if self._is_lost:
            raise ClaimLost

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """For writes that only the holder may make. Raises ClaimLost."""
        with transaction.atomic():
            self.renew()
            yield

    @contextmanager
    def renewed_every(self, seconds: float) -> Iterator[None]:
        done = threading.Event()

        def keep_renewing() -> None:
            while not done.wait(seconds):
                try:
                    self.renew()
                except ClaimLost:
                    return
                except Exception as error:
                    logger.warning(
                        "Cannot renew a claim on a %s: %r", self.row.model.__name__, error
                    )
                finally:
                    connections.close_all()

        threading.Thread(target=keep_renewing, name="heartbeat", daemon=True).start()
        try:
            yield
        finally:
            done.set()
