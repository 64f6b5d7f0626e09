"""Create, change and delete Upstreams. Writes to a catalog alone are in `catalog/actions.py`.

Discovery comes first, so no transaction spans the network.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gateways.actions.gateways import find_gateway
from gateways.audit import record_change
from gateways.core.encryption import decrypts_to, encrypt
from gateways.core.errors import Faults, InvalidData, Problem
from gateways.core.json_pointer import pointer
from gateways.freshness import invalidating_transaction, wait_out_lease
from gateways.models import Gateway
from upstreams.catalog import policy_fit
from upstreams.catalog.actions import accept_pending
from upstreams.catalog.discovery import DiscoveryFailed, discover_catalog, refuse_if_suspended
from upstreams.catalog.publish_or_hold import (
    delete_catalog,
    is_same_server,
    needs_review,
    publish_and_describe,
    republish_approved,
    save_catalog,
    with_approved_tools,
)
from upstreams.catalog.schedule import record_check
from upstreams.kinds import KINDS
from upstreams.models import Catalog, CatalogUpdates, Upstream
from upstreams.naming import derive_namespace
from upstreams.policies import EMPTY_POLICY, Policies, ToolPolicy
from upstreams.queries import (
    find_even_if_unreadable,
    find_tool,
    find_upstream,
    policy_revision,
    read_pending,
)
from upstreams.stored_validation import is_readable

Discover = Callable[[Upstream], Catalog]


@dataclass(frozen=True)
class Outcome:
    """A saved Upstream, and what its administrator should be told."""

    upstream: Upstream
    failure: DiscoveryFailed | None = None
    dropped_policies: list[policy_fit.DroppedPolicy] = field(default_factory=list)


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
    with faults.collect():
        configure(upstream, config)
    with faults.collect():
        policy_fit.check_cache_is_on(upstream, upstream.tool_policies, {})
    faults.raise_if_any()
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
            save_catalog(upstream, catalog)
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
        with faults.collect():
            reconfigured = configure(upstream, config)
    if tool_policies is not None:
        with faults.collect():
            policy_fit.check_cache_is_on(upstream, tool_policies, upstream.tool_policies)
    if tool_policies is not None and config is None:
        with faults.collect():
            catalog = upstream.active_catalog
            policy_fit.check_fit(upstream, tool_policies, catalog, upstream.tool_policies)
    faults.raise_if_any()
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
    """Save new settings together with the catalog discovered with them, or save nothing.

    If discovery needs an OAuth account, they are saved anyway, so that one can be connected.
    """
    upstream = find_upstream(upstream.gateway, upstream.pk)
    upstream.require_revision(revision)
    before, kind = copy(upstream), KINDS[upstream.kind]
    changed, reconfigured = draft_change(upstream, config, tool_policies, **values)

    active_catalog = upstream.active_catalog
    rediscover = (reconfigured and kind.needs_discovery(before, upstream)) or (
        config is not None and active_catalog is None
    )
    try:
        catalog, failure = discover(upstream) if rediscover else None, None
    except DiscoveryFailed as error:
        if not error.authorize_url:
            raise
        catalog, failure = None, error
    is_reviewed = needs_review(upstream, before)
    policy_catalog = with_approved_tools(upstream, catalog) if catalog and is_reviewed else catalog
    dropped: list[policy_fit.DroppedPolicy] = []
    if tool_policies is not None and config is not None:
        policy_fit.check_fit(
            upstream, tool_policies, policy_catalog or active_catalog, upstream.tool_policies
        )
    elif catalog:
        tool_policies, dropped = policy_fit.prune_stored(upstream, policy_catalog)
    if tool_policies is not None:
        changed += upstream.assign({"tool_policies": tool_policies})

    with invalidating_transaction():
        stored = find_upstream(upstream.gateway, upstream.pk)
        stored.require_revision(revision)
        if changed or reconfigured:
            upstream.renew_handle_epochs(stored, shares_paths=kind.shares_redaction_paths)
            upstream.save_new_revision()
            kind.updated(upstream)
            record_change(upstream.tenant, actor, "changed", upstream, changed + reconfigured)
        if catalog and is_reviewed:
            republish_approved(upstream, catalog, actor=actor)
        elif catalog:
            if published := publish_and_describe(upstream, catalog):
                record_change(upstream.tenant, actor, "published", upstream, published)
        elif failure and not is_same_server(before, upstream):
            delete_catalog(upstream)  # it lists another server's tools
        if upstream.catalog_updates == CatalogUpdates.AUTO and (held := read_pending(upstream)):
            accept_pending(upstream, held.revision, actor=actor)
        return Outcome(find_upstream(upstream.gateway, upstream.pk), failure, dropped)


@invalidating_transaction()
def update_tool_policy(
    upstream: Upstream, tool: str, *, actor: str, revision: str | None = None, **members: Any
) -> Outcome:
    """Set these members of one tool's policy, remove those that are None, and keep the rest.

    Like every write of policies, it drops the parts that no longer fit the catalog.
    """
    upstream = find_upstream(upstream.gateway, upstream.pk)
    if not members.get("allow_absent"):
        find_tool(upstream, tool)
    if revision not in (None, current := policy_revision(upstream, tool)):
        detail = "This tool's policy was changed meanwhile. Read it again and retry."
        raise Problem(412, "revision-conflict", detail, currentRevision=current)
    policies, dropped = policy_fit.prune_stored(upstream, upstream.active_catalog)
    merged = msgspec.structs.asdict(policies.pop(tool, EMPTY_POLICY)) | members
    policy = ToolPolicy(**{name: value for name, value in merged.items() if value is not None})
    if policy != EMPTY_POLICY:
        policies[tool] = policy
    try:
        outcome = update_upstream(upstream, upstream.revision, actor=actor, tool_policies=policies)
    except InvalidData as invalid:
        own = pointer("toolPolicies", tool)
        faults = {place.removeprefix(own): fault for place, fault in invalid.faults.items()}
        raise InvalidData(faults) from None
    return Outcome(outcome.upstream, dropped_policies=dropped)


@invalidating_transaction()
def delete_upstream(upstream: Upstream, revision: str, *, actor: str) -> None:
    """An unreadable Upstream shows no revision, so it is deleted without one."""
    if is_readable(current := find_even_if_unreadable(upstream.gateway, upstream.pk)):
        current.require_revision(revision)
    record_change(upstream.tenant, actor, "deleted", upstream)
    upstream.delete()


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
