"""Publish a discovered catalog or hold it for review, inside an `invalidating_transaction`."""

from contextlib import suppress

from gateways.audit import record_change
from upstreams.catalog.diff import catalog_changes, described, items_of, summary_of
from upstreams.catalog.discovery import drop_pending, publish, save_catalog
from upstreams.kinds import KINDS
from upstreams.models import Catalog, CatalogUpdates, Listed, PendingCatalog, Upstream


def address_of(upstream: Upstream) -> str | None:
    return KINDS[upstream.kind].address(upstream)


def needs_review(upstream: Upstream, previous_address: str | None) -> bool:
    """Whether a discovery that an administrator set off must hold the changes that it finds.

    Whoever gives a new address chooses another server, just as whoever adds an Upstream does.
    """
    return (
        upstream.catalog_updates == CatalogUpdates.REVIEW
        and upstream.active_catalog is not None
        and not KINDS[upstream.kind].generates_definitions
        and address_of(upstream) == previous_address
    )


def approved_catalog(upstream: Upstream) -> Catalog:
    """An empty one if there is none or it is damaged, so that discovering again mends it."""
    with suppress(Catalog.DoesNotExist, ValueError, KeyError, TypeError):
        items_of(stored := Catalog.objects.get(upstream=upstream))
        return stored
    return Catalog(tools="[]", tool_count=0)


def publish_found(upstream: Upstream, found: Catalog) -> list[str]:
    """Publish it whole. Returns what that changes for agents, for the audit trail."""
    before = approved_catalog(upstream)
    publish(upstream, found)
    return described(catalog_changes(before, found))


def republish_approved(upstream: Upstream, found: Catalog, *, actor: str) -> None:
    """Publish the approved definitions with the server's new facts, and hold what differs."""
    approved = approved_catalog(upstream)
    keep_unread_lists(approved, found)
    contents = approved.contents() | {"server": found.server}
    if catalog_changes(approved, found):
        hold(upstream, approved, found, actor=actor)
        # The capabilities decide whether the approved prompts and resources are served.
        capabilities = approved.server.get("capabilities", [])
        contents["server"] = found.server | {"capabilities": capabilities}
    else:
        drop_pending(upstream)
        contents["withheld_tools"] = found.withheld_tools
    save_catalog(upstream, Catalog(upstream_id=upstream.pk, **contents))


def hold(upstream: Upstream, approved: Listed, found: Catalog, *, actor: str) -> None:
    """Changes that are held already keep their revision, which may be on a screen."""
    pending = PendingCatalog.objects.filter(upstream=upstream)
    if (held := pending.first()) and not catalog_changes(held, found):
        pending.update(server=found.server)
        return
    changes = catalog_changes(approved, found)
    PendingCatalog(upstream_id=upstream.pk, summary=summary_of(changes), **found.contents()).save()
    record_change(upstream.tenant, actor, "held changes", upstream, described(changes))


def auto_publish_warning(held: PendingCatalog) -> str:
    """For whoever might turn review off. A dismissed change is otherwise out of sight."""
    state = "dismissed" if held.dismissed else "unreviewed"
    return f"Turning review off publishes the {state} changes."


def keep_unread_lists(approved: Listed, found: Catalog) -> None:
    """A list that could not be read is not an empty one."""
    if any(withheld.get("unread") for withheld in found.withheld_tools):
        found.offerings = approved.offerings


def with_approved_tools(upstream: Upstream, found: Catalog) -> Catalog:
    """What policies must fit while `found` is held: its tools, and those that agents keep."""
    lists = (found.tools[1:-1], approved_catalog(upstream).tools[1:-1])
    return Catalog(upstream_id=upstream.pk, tools=f"[{','.join(filter(None, lists))}]")
