"""Asks an Upstream whether its catalog has changed."""

from gateways.core.claims import Claim
from gateways.core.concurrency import release_connections
from upstreams.actions import find_upstream, offer_catalog
from upstreams.catalog.discovery import DiscoveryFailed, discover_catalog
from upstreams.catalog.schedule import record_check
from upstreams.models import Upstream


def check_upstream(upstream: Upstream, claim: Claim | None = None) -> Upstream:
    """Look for changes now. Raises Problem, and ClaimLost before anything is written."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    upstream.tenant  # noqa: B018 - read before the connection goes back to the pool
    release_connections()
    try:
        try:
            catalog = discover_catalog(upstream)
        finally:
            if claim:
                claim.renew()
        offer_catalog(upstream, catalog)
    except DiscoveryFailed as failure:
        record_check(upstream, failure.detail)
        raise
    record_check(upstream)
    return find_upstream(upstream.gateway, upstream.pk)
