"""Every write to an Upstream. Discovery comes first, so no transaction spans the network."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from gateways.actions.gateways import find_gateway
from gateways.audit import record_change
from gateways.core.encryption import decrypts_to, encrypt
from gateways.core.errors import Faults, Problem
from gateways.freshness import invalidating_transaction, wait_out_lease
from gateways.models import Gateway
from upstreams.catalog import policy_fit
from upstreams.catalog.diff import catalog_changes, described
from upstreams.catalog.discovery import (
    DiscoveryFailed,
    discover_catalog,
    drop_pending,
    publish,
    refuse_if_suspended,
)
from upstreams.catalog.publish import (
    address_of,
    hold,
    keep_unread_lists,
    needs_review,
    publish_found,
    republish_approved,
    with_approved_tools,
)
from upstreams.catalog.schedule import record_check
from upstreams.kinds import KINDS
from upstreams.models import DEFINITIONS, Catalog, CatalogUpdates, PendingCatalog, Upstream
from upstreams.naming import derive_namespace
from upstreams.policies import Policies
from upstreams.stored_validation import is_readable, require_readable

Discover = Callable[[Upstream], Catalog]
AUTOMATIC = "catalog updates"  # the actor of what no administrator asked for


@dataclass(frozen=True)
class Outcome:
    upstream: Upstream
    failure: DiscoveryFailed | None = None
    dropped_policies: list[policy_fit.DroppedPolicy] = field(default_factory=list)


def without_definitions(upstreams: QuerySet[Upstream]) -> QuerySet[Upstream]:
    """With their catalogs, but not the definitions in them."""
    return upstreams.select_related("catalog", "pending").defer(*DEFINITIONS)


def upstreams_of(gateway: Gateway) -> QuerySet[Upstream]:
    return without_definitions(gateway.upstreams.all())


def unreadable_upstream_ids(gateway: Gateway) -> list[str]:
    return [one.pk for one in gateway.upstreams.order_by("pk") if not is_readable(one)]


def find_upstream(gateway: Gateway, upstream_id: str) -> Upstream:
    upstream = find_even_if_unreadable(gateway, upstream_id)
    require_readable(upstream)
    return upstream


def find_even_if_unreadable(gateway: Gateway, upstream_id: str) -> Upstream:
    try:
        return upstreams_of(gateway).get(pk=upstream_id)
    except Upstream.DoesNotExist:
        raise Problem(404, "upstream-not-found", "There is no such Upstream.") from None


def draft_upstream(
    gateway: Gateway, config: dict[str, Any] | None = None, **values: Any
) -> Upstream:
    """A new Upstream, checked as far as that needs no discovery, and not saved."""
    upstream = Upstream(gateway=gateway, **values)
    upstream.updated_at = upstream.created_at
    upstream.namespace = upstream.namespace or derive_namespace(upstream.name)
    refuse_if_suspended(upstream)
    faults = Faults()
    if not upstream.namespace:
        faults["/namespace"] = "Give one: the name has no ASCII letter or digit."
    with faults.gathering():
        configure(upstream, config)
    with faults.gathering():
        policy_fit.check_cache_is_on(upstream, upstream.tool_policies, {})
    faults.refuse()
    require_free_namespace(upstream)
    return upstream


def create_upstream(
    gateway: Gateway, *, actor: str, discover: Discover = discover_catalog, **values: Any
) -> Outcome:
    """An Upstream that cannot be discovered is still created, without a catalog."""
    upstream = draft_upstream(gateway, **values)
    try:
        catalog, failure = discover(upstream), None
        policy_fit.check_fit(upstream, upstream.tool_policies, catalog, {})
    except DiscoveryFailed as error:
        catalog, failure = None, error
    with invalidating_transaction():
        find_gateway(gateway.tenant, gateway.pk)
        require_free_namespace(upstream)
        upstream.save(force_insert=True)
        if catalog:
            publish(upstream, catalog)
        record_change(upstream.tenant, actor, "created", upstream)
        if failure:
            record_check(upstream, failure.detail)
    return Outcome(upstream, failure)


def draft_change(
    upstream: Upstream,
    config: dict[str, Any] | None = None,
    tool_policies: Policies | None = None,
    **values: Any,
) -> tuple[list[str], list[str]]:
    """Check a change as far as that needs no discovery, and assign all of it but the policies.

    Returns the names of what changed: in `values`, and in the kind's configuration.
    """
    faults, reconfigured = Faults(), []
    if values.pop("kind", upstream.kind) != upstream.kind:
        faults["/kind"] = "An Upstream's kind cannot change."
    changed = upstream.assign(values)
    if config is not None:
        with faults.gathering():
            reconfigured = configure(upstream, config)
    if tool_policies is not None:
        with faults.gathering():
            policy_fit.check_cache_is_on(upstream, tool_policies, upstream.tool_policies)
    if tool_policies is not None and config is None:
        with faults.gathering():
            catalog = upstream.active_catalog
            policy_fit.check_fit(upstream, tool_policies, catalog, upstream.tool_policies)
    faults.refuse()
    return changed, reconfigured


@wait_out_lease()
def update_upstream(
    upstream: Upstream,
    revision: str,
    *,
    actor: str,
    config: dict[str, Any] | None = None,
    tool_policies: Policies | None = None,
    discover: Discover = discover_catalog,
    **values: Any,
) -> Outcome:
    """New settings are saved together with the catalog that they gave, or not at all.

    The exception is settings that wait for an account, which can be connected only once saved.
    """
    upstream = find_upstream(upstream.gateway, upstream.pk)
    upstream.require_revision(revision)
    address, before = address_of(upstream), copy(upstream)
    changed, reconfigured = draft_change(upstream, config, tool_policies, **values)

    seen_catalog = upstream.active_catalog
    rediscover = (reconfigured and KINDS[upstream.kind].needs_discovery(before, upstream)) or (
        config is not None and seen_catalog is None
    )
    try:
        catalog, failure = discover(upstream) if rediscover else None, None
    except DiscoveryFailed as error:
        if not error.authorize_url:
            raise
        catalog, failure = None, error
    is_reviewed = needs_review(upstream, address)
    in_scope = with_approved_tools(upstream, catalog) if catalog and is_reviewed else catalog
    dropped: list[policy_fit.DroppedPolicy] = []
    if tool_policies is not None and config is not None:
        policy_fit.check_fit(
            upstream, tool_policies, in_scope or seen_catalog, upstream.tool_policies
        )
    elif catalog:
        tool_policies, dropped = policy_fit.prune_stored(upstream, in_scope)
    if tool_policies is not None:
        changed += upstream.assign({"tool_policies": tool_policies})

    with invalidating_transaction():
        stored = find_upstream(upstream.gateway, upstream.pk)
        stored.require_revision(revision)
        if changed or reconfigured:
            shares_paths = KINDS[upstream.kind].shares_redaction_paths
            upstream.renew_handle_epochs(stored, shares_paths=shares_paths)
            upstream.save_new_revision()
            KINDS[upstream.kind].updated(upstream)
            record_change(upstream.tenant, actor, "changed", upstream, changed + reconfigured)
        if catalog and is_reviewed:
            republish_approved(upstream, catalog, actor=actor)
        elif catalog:
            if published := publish_found(upstream, catalog):
                record_change(upstream.tenant, actor, "published", upstream, published)
        elif failure and address_of(upstream) != address:
            drop_pending(upstream)
            Catalog.objects.filter(upstream=upstream).delete()  # another server's tools
        if upstream.catalog_updates == CatalogUpdates.AUTO and (held := read_pending(upstream)):
            accept_pending(upstream, held.revision, actor=actor)
        return Outcome(find_upstream(upstream.gateway, upstream.pk), failure, dropped)


def refresh_upstream(upstream: Upstream, *, actor: str) -> Upstream:
    """Publish what it offers now, without a review."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    publish_discovered(upstream, discover_catalog(upstream), actor=actor)
    return upstream


def rediscover_upstream(upstream: Upstream, *, actor: str) -> Upstream:
    """A refresh that holds changed definitions, if the Upstream's changes are reviewed."""
    upstream = find_upstream(upstream.gateway, upstream.pk)
    if not needs_review(upstream, address_of(upstream)):
        return refresh_upstream(upstream, actor=actor)
    catalog = discover_catalog(upstream)
    with invalidating_transaction():
        require_unchanged(upstream)
        record_change(upstream.tenant, actor, "refreshed", upstream)
        republish_approved(upstream, catalog, actor=actor)
        return find_upstream(upstream.gateway, upstream.pk)


def offer_catalog(upstream: Upstream, catalog: Catalog) -> None:
    """Publish or hold a catalog that no administrator asked for.

    `upstream` is as it was read before the discovery.
    """
    approved = Catalog.objects.filter(upstream=upstream).first()
    if approved:
        keep_unread_lists(approved, catalog)
    if approved and upstream.catalog_updates == CatalogUpdates.REVIEW:
        if catalog_changes(approved, catalog):
            hold_for_review(upstream, approved, catalog)
            return
        # Only such facts as the server's version can be new. The approved text stays.
        catalog.tools, catalog.offerings = approved.tools, approved.offerings
    if approved is None or catalog.contents() != approved.contents():
        publish_discovered(upstream, catalog, actor=AUTOMATIC)
    elif PendingCatalog.objects.filter(upstream=upstream).exists():
        with invalidating_transaction():
            require_unchanged(upstream)
            drop_pending(upstream)


def hold_for_review(upstream: Upstream, approved: Catalog, catalog: Catalog) -> None:
    held = read_pending(upstream)
    if held and not catalog_changes(held, catalog):
        return
    with invalidating_transaction():
        require_unchanged(upstream)
        hold(upstream, approved, catalog, actor=AUTOMATIC)


def read_pending(upstream: Upstream) -> PendingCatalog | None:
    """In one read with the catalog that it differs from, and even if it was dismissed."""
    held = PendingCatalog.objects.filter(upstream=upstream)
    return held.select_related("upstream__catalog").first()


def find_pending(upstream: Upstream) -> PendingCatalog:
    if held := read_pending(upstream):
        return held
    raise Problem(404, "resource-not-found", "No change to this catalog is pending.")


def reviewed(upstream: Upstream, revision: str) -> PendingCatalog:
    held = read_pending(upstream)
    if held is None or held.revision != revision:
        detail = "The changes that you reviewed are no longer the pending ones. Review them again."
        raise Problem(409, "catalog-publication-conflict", detail)
    return held


@invalidating_transaction()
def accept_pending(upstream: Upstream, revision: str, *, actor: str) -> None:
    accepted = Catalog(upstream_id=upstream.pk, **reviewed(upstream, revision).contents())
    published = publish_found(upstream, accepted)
    record_change(upstream.tenant, actor, "accepted changes", upstream, published)


@invalidating_transaction()
def dismiss_pending(upstream: Upstream, revision: str, *, actor: str) -> None:
    held = reviewed(upstream, revision)
    if not held.dismissed:
        held.dismissed = True
        held.save(update_fields=["dismissed"])
        record_change(
            upstream.tenant, actor, "dismissed changes", upstream, described(held.changes)
        )


@invalidating_transaction()
def publish_discovered(upstream: Upstream, catalog: Catalog, *, actor: str) -> None:
    require_unchanged(upstream)
    record_change(upstream.tenant, actor, "refreshed", upstream, publish_found(upstream, catalog))


def require_unchanged(upstream: Upstream) -> None:
    if revisions(find_upstream(upstream.gateway, upstream.pk)) != revisions(upstream):
        raise Problem(
            409, "catalog-publication-conflict", "The Upstream changed meanwhile. Try again."
        )


@invalidating_transaction()
def delete_upstream(upstream: Upstream, revision: str, *, actor: str) -> None:
    """One that cannot be read shows no revision, so it needs none."""
    if is_readable(current := find_even_if_unreadable(upstream.gateway, upstream.pk)):
        current.require_revision(revision)
    record_change(upstream.tenant, actor, "deleted", upstream)
    upstream.delete()


def revisions(upstream: Upstream) -> tuple[str, str | None]:
    catalog = upstream.active_catalog
    return upstream.revision, catalog.revision if catalog else None


def configure(upstream: Upstream, config: dict[str, Any] | None) -> list[str]:
    """Apply the kind's configuration, and return the names of the parts that changed."""
    configuration = KINDS[upstream.kind].configure(upstream, config)
    changed = upstream.assign({"settings": configuration.settings})
    if not decrypts_to(upstream.sealed_secrets, configuration.secrets):
        upstream.sealed_secrets = encrypt(configuration.secrets)
        changed.append("secrets")
    return changed


def require_free_namespace(upstream: Upstream) -> None:
    if holder := upstream.gateway.upstreams.filter(namespace=upstream.namespace).first():
        detail = "Another Upstream of this Gateway has this namespace."
        raise Problem(409, "namespace-conflict", detail, existingId=holder.pk)
