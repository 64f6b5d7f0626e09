"""Tool policies: what each must satisfy, and what happens to them when the tools change."""

from typing import Any

from gateways.core.errors import InvalidData, pointer
from upstreams.kinds import KINDS
from upstreams.models import Catalog, Listed, PendingCatalog, Upstream
from upstreams.protocol.tool_definitions import Definition, read_definitions

Policies = dict[str, dict[str, Any]]

# These outlast their tool's absence: it may come back, and must not come back unguarded.
GUARDS = frozenset(["enabled", "redact", "allowAbsent"])


def not_cacheable_reason(upstream: Upstream, tool: Definition) -> str | None:
    allowed = KINDS[upstream.kind].allows_caching(tool.name)
    return tool.not_cacheable_reason or (None if allowed else "ALWAYS_FRESH")


def cacheability(upstream: Upstream, catalog: Listed | None) -> dict[str, str | None]:
    """Each tool's name, and why it cannot have a cache policy if so."""
    tools = read_definitions(catalog.tools) if catalog else []
    if KINDS[upstream.kind].accepts_idle_cache_policies:
        return dict.fromkeys(tool.name for tool in tools)
    return {tool.name: not_cacheable_reason(upstream, tool) for tool in tools}


def check_cache_is_on(upstream: Upstream, policies: Policies, previous: Policies) -> None:
    if not upstream.gateway.cache and (
        faults := {
            pointer("toolPolicies", name, "cache"): "The Gateway's cache is off."
            for name, policy in policies.items()
            if "cache" in policy and policy["cache"] != previous.get(name, {}).get("cache")
        }
    ):
        raise InvalidData(faults)


def check_fit(
    upstream: Upstream, policies: Policies, catalog: Catalog | None, previous: Policies
) -> None:
    if not policies:
        return
    faults = {}
    for misfit in prune(upstream, policies, catalog, guarded=previous)[1]:
        if reason := misfit.get("notCacheableReason"):
            faults[pointer("toolPolicies", misfit["tool"], "cache")] = f"Not cacheable: {reason}."
        else:
            faults[pointer("toolPolicies", misfit["tool"])] = "The catalog has no such tool."
    if faults:
        raise InvalidData(faults)


def still_fitting(
    upstream: Upstream, catalog: Catalog | None
) -> tuple[Policies, list[dict[str, Any]]]:
    """What its own policies become under this catalog."""
    return prune(upstream, upstream.tool_policies, catalog, guarded=upstream.tool_policies)


def guards_of_absent_tools(upstream: Upstream) -> Policies:
    """In the form that another Upstream without those tools would accept."""
    policies, catalog = upstream.tool_policies, upstream.active_catalog
    if not (policies and catalog):
        return {}
    present = known_tools(upstream, policies, catalog)
    guards = {
        name: {part: value for part, value in policy.items() if part in GUARDS}
        for name, policy in policies.items()
        if name not in present
    }
    return {name: policy | {"allowAbsent": True} for name, policy in guards.items() if policy}


def known_tools(
    upstream: Upstream, policies: Policies, catalog: Catalog | None
) -> dict[str, str | None]:
    """A tool that waits for review may have its policy before agents have the tool."""
    tools = cacheability(upstream, catalog)
    if catalog and not catalog._state.adding and policies.keys() - tools:
        pending = PendingCatalog.objects.filter(upstream_id=upstream.pk).first()
        return cacheability(upstream, pending) | tools
    return tools


def prune(
    upstream: Upstream, policies: Policies, catalog: Catalog | None, *, guarded: Policies
) -> tuple[Policies, list[dict[str, Any]]]:
    """The policies that fit the catalog, and a record of each part that does not.

    A tool that is absent keeps its guards if it has a policy in `guarded`, or `allowAbsent`.
    """
    tools = known_tools(upstream, policies, catalog)
    kept: Policies = {}
    dropped: list[dict[str, Any]] = []
    for name, policy in sorted(policies.items()):
        if name not in tools:
            lasting = GUARDS if name in guarded or policy.get("allowAbsent") else ()
            if idle := {part: value for part, value in policy.items() if part not in lasting}:
                dropped.append({"tool": name, "reason": "NOT_IN_CATALOG", "policy": idle})
            policy = {part: value for part, value in policy.items() if part in lasting}
        elif "cache" in policy and tools[name]:
            dropped.append(
                {
                    "tool": name,
                    "reason": "NOT_CACHEABLE",
                    "policy": {"cache": policy["cache"]},
                    "notCacheableReason": tools[name],
                }
            )
            policy = {part: value for part, value in policy.items() if part != "cache"}
        if policy:
            kept[name] = policy
    return kept, dropped
