"""Check an Upstream's catalog for changes, and publish or hold them as `catalogUpdates` says."""

from gateways.core.claims import Claim
from gateways.core.concurrency import release_connections
from gateways.freshness import invalidating_transaction
from upstreams.catalog.actions import publish_discovered, require_unchanged
from upstreams.catalog.diff import catalog_changes
from upstreams.catalog.discovery import DiscoveryFailed, discover_catalog
from upstreams.catalog.publish_or_hold import drop_pending, hold_for_review, keep_unread_lists
from upstreams.catalog.schedule import record_check
from upstreams.models import Catalog, CatalogUpdates, PendingCatalog, Upstream
from upstreams.queries import find_upstream, read_pending

AUTOMATIC = "catalog updates"  # the actor in the audit trail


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
        publish_or_hold(upstream, catalog)
    except DiscoveryFailed as failure:
        record_check(upstream, failure.detail)
        raise
    record_check(upstream)
    return find_upstream(upstream.gateway, upstream.pk)


def publish_or_hold(upstream: Upstream, catalog: Catalog) -> None:
    """Write only if something is new. `upstream` is as it was read before the discovery."""
    approved = Catalog.objects.filter(upstream=upstream).first()
    if approved:
        keep_unread_lists(approved, catalog)
    if approved and upstream.catalog_updates == CatalogUpdates.REVIEW:
        if catalog_changes(approved, catalog):
            hold_if_new(upstream, approved, catalog)
            return
        # Only such facts as the server's version can be new. The approved text stays.
        catalog.tools, catalog.offerings = approved.tools, approved.offerings
    if approved is None or catalog.contents() != approved.contents():
        publish_discovered(upstream, catalog, actor=AUTOMATIC)
    elif PendingCatalog.objects.filter(upstream=upstream).exists():
        with invalidating_transaction():
            require_unchanged(upstream)
            drop_pending(upstream)


def hold_if_new(upstream: Upstream, approved: Catalog, catalog: Catalog) -> None:
    held = read_pending(upstream)
    if held and not catalog_changes(held, catalog):
        return
    with invalidating_transaction():
        require_unchanged(upstream)
        hold_for_review(upstream, approved, catalog, actor=AUTOMATIC)
