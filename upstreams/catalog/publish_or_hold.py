"""Publish a discovered catalog, or hold it for review. Write in `invalidating_transaction`."""

from contextlib import suppress

from gateways.audit import record_change
from gateways.models import random_hex
from upstreams.catalog.diff import (
    catalog_changes,
    describe_changes,
    items_by_name,
    summarize_changes,
)
from upstreams.kinds import KINDS
from upstreams.models import (
    BaseCatalog,
    Catalog,
    CatalogCheck,
    CatalogUpdates,
    PendingCatalog,
    Upstream,
)
from upstreams.protocol.tool_definitions import read_definitions


def is_same_server(before: Upstream, after: Upstream) -> bool:
    kind = KINDS[after.kind]
    return kind.address(before) == kind.address(after)


def needs_review(upstream: Upstream, before: Upstream | None = None) -> bool:
    """Whether a discovery that an administrator started must hold the changes that it finds.

    Changing the address from that of `before` chooses a new server, like adding an Upstream.
    """
    return (
        upstream.catalog_updates == CatalogUpdates.REVIEW
        and upstream.active_catalog is not None
        and not KINDS[upstream.kind].generates_definitions
        and (before is None or is_same_server(before, upstream))
    )


def approved_catalog(upstream: Upstream) -> Catalog:
    """The published catalog. A missing or damaged one reads as empty, so discovery repairs it."""
    with suppress(Catalog.DoesNotExist, ValueError, KeyError, TypeError):
        items_by_name(stored := Catalog.objects.get(upstream=upstream))
        return stored
    return Catalog(tools="[]", tool_count=0)


def publish_and_describe(upstream: Upstream, found: Catalog) -> list[str]:
    """Publish the catalog, and describe for the audit trail what that changes."""
    before = approved_catalog(upstream)
    drop_pending(upstream)
    save_catalog(upstream, found)
    return describe_changes(catalog_changes(before, found))


def republish_approved(upstream: Upstream, found: Catalog, *, actor: str) -> None:
    """Publish the approved definitions with the server's new facts, and hold what differs."""
    approved = approved_catalog(upstream)
    keep_unread_lists(approved, found)
    contents = approved.contents() | {"server": found.server}
    if catalog_changes(approved, found):
        hold_for_review(upstream, approved, found, actor=actor)
        # The capabilities decide whether the approved prompts and resources are served.
        capabilities = approved.server.get("capabilities", [])
        contents["server"] = found.server | {"capabilities": capabilities}
    else:
        drop_pending(upstream)
        contents["withheld_tools"] = found.withheld_tools
    save_catalog(upstream, Catalog(upstream_id=upstream.pk, **contents))


def hold_for_review(
    upstream: Upstream, approved: BaseCatalog, found: Catalog, *, actor: str
) -> None:
    """Save `found` for review. If it is held already, it keeps the revision that reviewers saw."""
    pending = PendingCatalog.objects.filter(upstream=upstream)
    if (held := pending.first()) and not catalog_changes(held, found):
        pending.update(server=found.server)
        return
    changes = catalog_changes(approved, found)
    PendingCatalog(
        upstream_id=upstream.pk, summary=summarize_changes(changes), **found.contents()
    ).save()
    record_change(upstream.tenant, actor, "held changes", upstream, describe_changes(changes))


def auto_publish_warning(held: PendingCatalog) -> str:
    """Warn whoever might turn review off, who may have forgotten a dismissed change."""
    state = "dismissed" if held.dismissed else "unreviewed"
    return f"Turning review off publishes the {state} changes."


def keep_unread_lists(approved: BaseCatalog, found: Catalog) -> None:
    """Keep the approved prompts and resources if discovery could not read one of their lists."""
    if any(withheld.get("unread") for withheld in found.withheld_tools):
        found.offerings = approved.offerings


def with_approved_tools(upstream: Upstream, found: Catalog) -> Catalog:
    """The tools that policies must fit while `found` is held: its own and the approved ones."""
    lists = (found.tools[1:-1], approved_catalog(upstream).tools[1:-1])
    return Catalog(upstream_id=upstream.pk, tools=f"[{','.join(filter(None, lists))}]")


def save_catalog(upstream: Upstream, catalog: Catalog) -> None:
    end_handles_of_returning_tools(upstream, catalog)
    upstream.catalog = catalog
    catalog.save()
    CatalogCheck.objects.filter(upstream=upstream).update(error="")
    KINDS[upstream.kind].published(upstream)


def end_handles_of_returning_tools(upstream: Upstream, catalog: Catalog) -> None:
    """Give each newly listed tool a new handle epoch. An absent tool's handles fail anyway."""
    row = Upstream.objects.filter(pk=upstream.pk)
    try:
        before = tool_names(Catalog.objects.get(upstream=upstream))
    except (Catalog.DoesNotExist, ValueError):  # none yet, or a damaged one
        row.update(handle_epoch=random_hex(), tool_handle_epochs={})
        return
    if (listed := tool_names(catalog)) != before:
        epochs = row.values_list("tool_handle_epochs", flat=True).get()
        kept = {tool: epoch for tool, epoch in epochs.items() if tool in listed}
        row.update(tool_handle_epochs=kept | {tool: random_hex() for tool in listed - before})


def tool_names(catalog: Catalog) -> set[str]:
    return {tool.name for tool in read_definitions(catalog.tools)}


def drop_pending(upstream: Upstream) -> None:
    PendingCatalog.objects.filter(upstream=upstream).delete()


def delete_catalog(upstream: Upstream) -> None:
    drop_pending(upstream)
    Catalog.objects.filter(upstream=upstream).delete()
