"""The background check of catalogs."""

import logging

from django.conf import settings

from gateways.core.claims import ClaimLost
from gateways.core.errors import Problem
from gateways.core.periodic_tasks import every
from upstreams.catalog.check import check_upstream
from upstreams.catalog.schedule import claim_due, schedule_new

logger = logging.getLogger(__name__)

CHECKS_AT_ONCE = 4


def check_catalogs() -> None:
    while due := claim_due():
        upstream, claim = due
        try:
            check_upstream(upstream, claim)
        except ClaimLost:
            logger.info("The check of Upstream %s was overtaken by another", upstream.pk)
        except Problem as problem:
            logger.info("The catalog of Upstream %s was not checked: %s", upstream.pk, problem)


if settings.CATALOG_CHECK_SECONDS:
    every(2)(schedule_new)
    for _ in range(CHECKS_AT_ONCE):
        every(2)(check_catalogs)
