"""Asks an Upstream whether its catalog has changed."""

from gateways.concurrency import release_connections
from upstreams.actions import find_upstream, offer_catalog
from upstreams.catalogs import DiscoveryFailed, discover_catalog
from upstreams.models import Upstream
from upstreams.schedule import record_check


def check_upstream(upstream: Upstream) -> Upstream:
    """Look for changes now. Raises Problem."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    upstream.tenant  # noqa: B018 - read before the connection goes back to the pool
    release_connections()
    try:
        offer_catalog(upstream, discover_catalog(upstream))
    except DiscoveryFailed as failure:
        record_check(upstream, failure.detail)
        raise
    record_check(upstream)
    return find_upstream(upstream.gateway, upstream.pk)
