"""Checks tool policies against a catalog, and drops the parts that a new catalog outdates."""

from dataclasses import dataclass

from msgspec.structs import replace

from gateways.core.errors import Faults
from gateways.core.json_pointer import pointer
from upstreams.kinds import KINDS
from upstreams.models import BaseCatalog, Catalog, PendingCatalog, Upstream
from upstreams.policies import EMPTY_POLICY, Policies, ToolPolicy, without_empty
from upstreams.protocol.tool_definitions import Definition, read_definitions


@dataclass(frozen=True)
class DroppedPolicy:
    """The part of a tool's policy that does not fit the catalog."""

    tool: str
    policy: ToolPolicy
    not_cacheable_reason: str | None = None

    @property
    def reason(self) -> str:
        return "NOT_CACHEABLE" if self.not_cacheable_reason else "NOT_IN_CATALOG"


def dropped_policies_warning(dropped: list[DroppedPolicy]) -> str:
    return f"Policies that no longer fit were dropped: {', '.join(one.tool for one in dropped)}."


def not_cacheable_reason(upstream: Upstream, tool: Definition) -> str | None:
    allowed = KINDS[upstream.kind].allows_caching(tool.name)
    return tool.not_cacheable_reason or (None if allowed else "ALWAYS_FRESH")


def check_cache_is_on(upstream: Upstream, policies: Policies, previous: Policies) -> None:
    """Refuse a new or changed cache policy while the Gateway's cache is off."""
    if upstream.gateway.cache:
        return
    faults = Faults()
    for name, policy in policies.items():
        if policy.cache and policy.cache != previous.get(name, EMPTY_POLICY).cache:
            faults[pointer("toolPolicies", name, "cache")] = "The Gateway's cache is off."
    faults.raise_if_any()


def check_fit(
    upstream: Upstream, policies: Policies, catalog: Catalog | None, previous: Policies
) -> None:
    """Refuse policies of which `prune` would drop a part."""
    if not policies:
        return
    faults = Faults()
    for dropped in prune(upstream, policies, catalog, previous)[1]:
        if reason := dropped.not_cacheable_reason:
            faults[pointer("toolPolicies", dropped.tool, "cache")] = f"Not cacheable: {reason}."
        else:
            faults[pointer("toolPolicies", dropped.tool)] = "The catalog has no such tool."
    faults.raise_if_any()


def prune_stored(
    upstream: Upstream, catalog: Catalog | None
) -> tuple[Policies, list[DroppedPolicy]]:
    """Prune the policies that the Upstream already has."""
    return prune(upstream, upstream.tool_policies, catalog, upstream.tool_policies)


def prune(
    upstream: Upstream, policies: Policies, catalog: Catalog | None, previous: Policies
) -> tuple[Policies, list[DroppedPolicy]]:
    """Split policies into what fits the catalog and what does not.

    An absent tool keeps its guards if it had a policy in `previous`, or has `allowAbsent`.
    """
    tools = known_tools(upstream, policies, catalog)
    kept: Policies = {}
    dropped = []
    for name, policy in sorted(policies.items()):
        if name in tools and policy.cache and tools[name]:
            kept[name] = replace(policy, cache=None)
            dropped.append(DroppedPolicy(name, ToolPolicy(cache=policy.cache), tools[name]))
        elif name in tools:
            kept[name] = policy
        elif name in previous or policy.allow_absent:
            kept[name] = policy.guards()
            dropped.append(DroppedPolicy(name, policy.without_guards()))
        else:
            dropped.append(DroppedPolicy(name, policy))
    return without_empty(kept), [one for one in dropped if one.policy != EMPTY_POLICY]


def guards_of_absent_tools(upstream: Upstream) -> Policies:
    """Each has `allowAbsent`, so that another Upstream without those tools would accept it."""
    policies, catalog = upstream.tool_policies, upstream.active_catalog
    if not (policies and catalog):
        return {}
    present = known_tools(upstream, policies, catalog)
    guards = {name: policy.guards() for name, policy in policies.items() if name not in present}
    return {name: replace(one, allow_absent=True) for name, one in without_empty(guards).items()}


def known_tools(
    upstream: Upstream, policies: Policies, catalog: Catalog | None
) -> dict[str, str | None]:
    """`cacheability` of the tools that may have a policy, which includes those held for review."""
    tools = cacheability(upstream, catalog)
    if catalog and not catalog._state.adding and policies.keys() - tools:
        pending = PendingCatalog.objects.filter(upstream_id=upstream.pk).first()
        return cacheability(upstream, pending) | tools
    return tools


def cacheability(upstream: Upstream, catalog: BaseCatalog | None) -> dict[str, str | None]:
    """Map each tool's name to the reason why it cannot have a cache policy, or to None."""
    tools = read_definitions(catalog.tools) if catalog else []
    if KINDS[upstream.kind].accepts_idle_cache_policies:
        return dict.fromkeys(tool.name for tool in tools)
    return {tool.name: not_cacheable_reason(upstream, tool) for tool in tools}
