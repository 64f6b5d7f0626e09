"""Ask an Upstream for its catalog."""

import msgspec

from gateways.core.errors import Problem, ToolFailure
from upstreams.kinds import KINDS
from upstreams.models import Catalog, Upstream
from upstreams.protocol.prompts_and_resources import partition_offerings
from upstreams.protocol.tool_definitions import partition_tools
from upstreams.stored_validation import require_readable

REFUSED_CREDENTIALS = (
    "upstream_rejected_credentials",
    "upstream_permission_denied",
    "upstream_credentials_unavailable",
    "upstream_authorization_required",
)
ADVICE = "Check that the Upstream has a credential; a server where people sign in needs OAuth."


class DiscoveryFailed(Problem):
    def __init__(self, failure: ToolFailure) -> None:
        if failure.reason == "timeout":
            status, kind = 408, "timeout"
        else:
            status = 422 if failure.reason in REFUSED_CREDENTIALS else 424
            kind = "resource-unavailable"
        advice = ADVICE if failure.reason == "upstream_rejected_credentials" else ""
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
    """The catalog is neither saved nor attached to the Upstream. Raises DiscoveryFailed."""
    refuse_if_suspended(upstream)
    require_readable(upstream)
    try:
        found = KINDS[upstream.kind].discover(upstream)
    except ToolFailure as failure:
        raise DiscoveryFailed(failure) from None
    tools, withheld = partition_tools(found.tools)
    offerings, withheld_offerings = partition_offerings(found.offerings)
    unread = [
        {"name": method, "reason": reason, "unread": True}
        for method, reason in found.omissions.items()
    ]
    return Catalog(
        upstream_id=upstream.pk,
        tools=f"[{b','.join(tools).decode()}]",
        tool_count=len(tools),
        offerings=msgspec.json.encode(offerings).decode(),
        withheld_tools=[*withheld, *withheld_offerings, *unread],
        server=found.server,
    )
