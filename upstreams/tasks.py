"""The background check of catalogs."""

import logging

from gateways.core.claims import ClaimLost
from gateways.core.errors import Problem
from upstreams.catalog.check import check_upstream
from upstreams.catalog.schedule import claim_due

logger = logging.getLogger(__name__)


def check_catalogs() -> None:
    while due := claim_due():
        upstream, claim = due
        try:
            check_upstream(upstream, claim)
        except ClaimLost:
            logger.info("The check of Upstream %s was overtaken by another", upstream.pk)
        except Problem as problem:
            logger.info("The catalog of Upstream %s was not checked: %s", upstream.pk, problem)
