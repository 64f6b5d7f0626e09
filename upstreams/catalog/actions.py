"""What an administrator does to a catalog: discover it again, or decide on its held changes."""

from gateways.audit import record_change
from gateways.core.errors import Problem
from gateways.freshness import invalidating_transaction
from upstreams.catalog.diff import describe_changes, pending_changes
from upstreams.catalog.discovery import discover_catalog
from upstreams.catalog.publish_or_hold import needs_review, publish_and_describe, republish_approved
from upstreams.models import Catalog, PendingCatalog, Upstream
from upstreams.queries import find_upstream, read_pending, revisions_of


def refresh_upstream(upstream: Upstream, *, actor: str) -> Upstream:
    """Discover the catalog and publish it, without a review."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    return publish_discovered(upstream, discover_catalog(upstream), actor=actor)


def rediscover_upstream(upstream: Upstream, *, actor: str) -> Upstream:
    """A refresh that holds changed definitions, if the Upstream's changes are reviewed."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    if not needs_review(upstream):
        return refresh_upstream(upstream, actor=actor)
    catalog = discover_catalog(upstream)
    with invalidating_transaction():
        require_unchanged(upstream)
        record_change(upstream.tenant, actor, "refreshed", upstream)
        republish_approved(upstream, catalog, actor=actor)
        return find_upstream(upstream.gateway, upstream.pk)


def find_reviewed(upstream: Upstream, revision: str) -> PendingCatalog:
    """The pending catalog, which must still be the one that the administrator saw."""
    held = read_pending(upstream)
    if held is None or held.revision != revision:
        detail = "The changes that you reviewed are no longer the pending ones. Review them again."
        raise Problem(409, "catalog-publication-conflict", detail)
    return held


@invalidating_transaction()
def accept_pending(upstream: Upstream, revision: str, *, actor: str) -> None:
    accepted = Catalog(upstream_id=upstream.pk, **find_reviewed(upstream, revision).contents())
    published = publish_and_describe(upstream, accepted)
    record_change(upstream.tenant, actor, "accepted changes", upstream, published)


@invalidating_transaction()
def dismiss_pending(upstream: Upstream, revision: str, *, actor: str) -> None:
    held = find_reviewed(upstream, revision)
    if not held.dismissed:
        held.dismissed = True
        held.save(update_fields=["dismissed"])
        changes = describe_changes(pending_changes(held))
        record_change(upstream.tenant, actor, "dismissed changes", upstream, changes)


@invalidating_transaction()
def publish_discovered(upstream: Upstream, catalog: Catalog, *, actor: str) -> Upstream:
    require_unchanged(upstream)
    published = publish_and_describe(upstream, catalog)
    record_change(upstream.tenant, actor, "refreshed", upstream, published)
    return find_upstream(upstream.gateway, upstream.pk)


def require_unchanged(upstream: Upstream) -> None:
    """Refuse a discovery during which the Upstream or its catalog was changed."""
    if revisions_of(find_upstream(upstream.gateway, upstream.pk)) != revisions_of(upstream):
        raise Problem(
            409, "catalog-publication-conflict", "The Upstream changed meanwhile. Try again."
        )
