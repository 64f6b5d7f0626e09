"""Reading and changing the policy of one tool, apart from the others of its Upstream."""

import json
from typing import Any

import msgspec

from gateways.core.errors import InvalidData, Problem, pointer
from gateways.freshness import invalidating_transaction
from gateways.models import token_digest
from upstreams.actions import Outcome, find_upstream, read_pending, update_upstream
from upstreams.catalog.policy_fit import prune_stored
from upstreams.models import Upstream
from upstreams.policies import EMPTY_POLICY, ToolPolicy
from upstreams.protocol.tool_definitions import Definition, read_definitions


def find_tool(upstream: Upstream, name: str) -> Definition | None:
    """Its definition, approved or pending. None for an absent tool that has kept a policy."""
    for listed in filter(None, [upstream.active_catalog, read_pending(upstream)]):
        for tool in read_definitions(listed.tools):
            if tool.name == name:
                return tool
    if name not in upstream.tool_policies:
        raise Problem(404, "resource-not-found", "The catalog has no such tool.")
    return None


def policy_revision(upstream: Upstream, tool: str) -> str:
    """Changes with this tool's policy, and with nothing else."""
    stored = msgspec.to_builtins(upstream.policy_of(tool))
    return token_digest(json.dumps(stored, sort_keys=True))[:32]


@invalidating_transaction()
def update_tool_policy(
    upstream: Upstream, tool: str, *, actor: str, revision: str | None = None, **members: Any
) -> Outcome:
    """Set these members of the policy, remove those that are None, and keep the rest.

    Like every write of policies, it drops the parts that no longer fit the catalog.
    """
    upstream = find_upstream(upstream.gateway, upstream.pk)
    if not members.get("allow_absent"):
        find_tool(upstream, tool)
    if revision not in (None, current := policy_revision(upstream, tool)):
        detail = "This tool's policy was changed meanwhile. Read it again and retry."
        raise Problem(412, "revision-conflict", detail, currentRevision=current)
    policies, dropped = prune_stored(upstream, upstream.active_catalog)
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
