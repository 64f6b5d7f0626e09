"""Detect Upstream rows that this version cannot use: of an unknown kind, or edited by hand."""

import msgspec

from gateways.core.errors import Problem
from upstreams.kinds import KINDS
from upstreams.models import Upstream
from upstreams.policies import Policies

UNREADABLE = "This Upstream's stored settings cannot be read. Delete it and add it again."


def is_readable(upstream: Upstream) -> bool:
    if upstream.kind not in KINDS:
        return False
    try:
        msgspec.convert(upstream.tool_policies, Policies)
        KINDS[upstream.kind].check_stored(upstream)
    except (msgspec.DecodeError, ValueError):
        return False
    return True


def require_readable(upstream: Upstream) -> None:
    if not is_readable(upstream):
        raise Problem(500, "unexpected-error", f"{upstream.name} ({upstream.pk}): {UNREADABLE}")
