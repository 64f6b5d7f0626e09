"""Look-ups of Upstreams, their pending catalogs and their tools."""

import json

import msgspec
from django.db.models import QuerySet

from gateways.core.errors import Problem
from gateways.models import Gateway, token_digest
from upstreams.models import PendingCatalog, Upstream
from upstreams.protocol.tool_definitions import Definition, read_definitions
from upstreams.stored_validation import is_readable, require_readable

DEFINITION_COLUMNS = (
    "catalog__tools",
    "catalog__offerings",
    "pending__tools",
    "pending__offerings",
)


def without_definitions(upstreams: QuerySet[Upstream]) -> QuerySet[Upstream]:
    """Load their catalogs too, except for the large columns."""
    return upstreams.select_related("catalog", "pending").defer(*DEFINITION_COLUMNS)


def unreadable_upstream_ids(gateway: Gateway) -> list[str]:
    return [one.pk for one in gateway.upstreams.order_by("pk") if not is_readable(one)]


def find_upstream(gateway: Gateway, upstream_id: str) -> Upstream:
    upstream = find_even_if_unreadable(gateway, upstream_id)
    require_readable(upstream)
    return upstream


def find_even_if_unreadable(gateway: Gateway, upstream_id: str) -> Upstream:
    try:
        return without_definitions(gateway.upstreams.all()).get(pk=upstream_id)
    except Upstream.DoesNotExist:
        raise Problem(404, "upstream-not-found", "There is no such Upstream.") from None


def revisions_of(upstream: Upstream) -> tuple[str, str | None]:
    """The revision of its row, and that of its catalog."""
    catalog = upstream.active_catalog
    return upstream.revision, catalog.revision if catalog else None


def read_pending(upstream: Upstream) -> PendingCatalog | None:
    """Return it even if it was dismissed, read in one query with the published catalog."""
    held = PendingCatalog.objects.filter(upstream=upstream)
    return held.select_related("upstream__catalog").first()


def published_tools(upstream: Upstream) -> list[Definition]:
    catalog = upstream.active_catalog
    return read_definitions(catalog.tools) if catalog else []


def find_tool(upstream: Upstream, name: str) -> Definition | None:
    """The published or pending definition. None for an absent tool that has kept a policy."""
    for catalog in filter(None, [upstream.active_catalog, read_pending(upstream)]):
        for tool in read_definitions(catalog.tools):
            if tool.name == name:
                return tool
    if name not in upstream.tool_policies:
        raise Problem(404, "resource-not-found", "The catalog has no such tool.")
    return None


def policy_revision(upstream: Upstream, tool: str) -> str:
    """A digest of this tool's policy alone."""
    stored = msgspec.to_builtins(upstream.policy_of(tool))
    return token_digest(json.dumps(stored, sort_keys=True))[:32]
