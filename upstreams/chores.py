"""The background check of catalogs."""

import logging

from django.conf import settings

from gateways.background import every
from gateways.claims import ClaimLost
from gateways.errors import Problem
from upstreams.checking import check_upstream
from upstreams.schedule import claim_due, schedule_new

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
