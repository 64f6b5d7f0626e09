"""Discovering an Upstream's catalog, and publishing it."""

import msgspec

from gateways.core.errors import Problem, ToolFailure
from gateways.models import random_hex
from upstreams.kinds import KINDS
from upstreams.models import Catalog, CatalogCheck, PendingCatalog, Upstream
from upstreams.protocol.prompts_and_resources import sort_out_offerings
from upstreams.protocol.tool_definitions import partition_tools, read_definitions
from upstreams.stored_validation import require_readable

REFUSED_CREDENTIALS = (
    "upstream_rejected_credentials",
    "upstream_permission_denied",
    "upstream_credentials_unavailable",
    "upstream_authorization_required",
)
ADVICE = {
    "upstream_rejected_credentials": (
        "Check that the Upstream has a credential; a server where people sign in needs OAuth."
    )
}


class DiscoveryFailed(Problem):
    def __init__(self, failure: ToolFailure) -> None:
        if failure.reason == "timeout":
            status, kind = 408, "timeout"
        else:
            status = 422 if failure.reason in REFUSED_CREDENTIALS else 424
            kind = "resource-unavailable"
        advice = ADVICE.get(failure.reason, "")
        super().__init__(
            status, kind, " ".join(filter(None, [failure.message, failure.cause, advice]))
        )
        # Where an administrator connects the account that discovery waits for, if it does.
        self.authorize_url: str | None = failure.details.get("authorizeUrl")
        if self.authorize_url:
            self.members["authorizeUrl"] = self.authorize_url


def refuse_if_suspended(upstream: Upstream) -> None:
    if upstream.gateway.is_suspended:
        raise Problem(423, "resource-suspended", "The Gateway or its tenant is suspended.")


def discover_catalog(upstream: Upstream) -> Catalog:
    """Ask the Upstream. The catalog is neither saved nor attached to it."""
    refuse_if_suspended(upstream)
    require_readable(upstream)
    try:
        found = KINDS[upstream.kind].discover(upstream)
    except ToolFailure as failure:
        raise DiscoveryFailed(failure) from None
    tools, withheld = partition_tools(found.tools)
    offerings, unfit = sort_out_offerings(found.offerings)
    unread = [
        {"name": method, "reason": reason, "unread": True}
        for method, reason in found.omissions.items()
    ]
    return Catalog(
        upstream_id=upstream.pk,
        tools=f"[{b','.join(tools).decode()}]",
        tool_count=len(tools),
        offerings=msgspec.json.encode(offerings).decode(),
        withheld_tools=[*withheld, *unfit, *unread],
        server=found.server,
    )


def publish(upstream: Upstream, catalog: Catalog) -> None:
    """Call inside `invalidating_transaction`."""
    drop_pending(upstream)
    save_catalog(upstream, catalog)


def save_catalog(upstream: Upstream, catalog: Catalog) -> None:
    end_handles_of_returning_tools(upstream, catalog)
    upstream.catalog = catalog
    catalog.save()
    CatalogCheck.objects.filter(upstream=upstream).update(error="")
    KINDS[upstream.kind].published(upstream)


def end_handles_of_returning_tools(upstream: Upstream, catalog: Catalog) -> None:
    """An absent tool's handles are refused anyway, so only listed tools need an epoch."""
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
    for relation in ("pending", "last_check"):
        upstream._state.fields_cache.pop(relation, None)
