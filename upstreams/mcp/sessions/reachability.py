"""Finds the sessions that no call can reach any more, after a configuration change."""

from django.db.models import Q
from django.utils import timezone

from gateways.models import Grant
from gateways.people.models import Block
from upstreams.auth.oauth.models import Connection
from upstreams.mcp.sessions.server_messages import SessionOwner
from upstreams.models import Upstream


def same_connection(one: Upstream, other: Upstream) -> bool:
    """A rename or a new policy keeps a session, and whatever state the Upstream has in it."""
    return (one.settings, one.sealed_secrets) == (other.settings, other.sealed_secrets)


def are_reachable(sessions: list[tuple[Upstream, SessionOwner]]) -> list[bool]:
    served = Upstream.objects.filter(
        enabled=True, gateway__suspended=False, gateway__tenant__suspended=False
    )
    current = served.only("settings", "sealed_secrets").in_bulk({one.id for one, _ in sessions})
    owners = {owner for _, owner in sessions}
    accounts = {owner.account for owner in owners if owner.account}
    connected = set(Connection.objects.filter(pk__in=accounts).values_list("pk", flat=True))
    unexpired = Q(key__expires_at=None) | Q(key__expires_at__gt=timezone.now())
    keys = {owner.caller_id for owner in owners if owner.is_key}
    grants = Grant.objects.filter(unexpired, key__caller_id__in=keys)
    granted = set(grants.values_list("key__caller_id", "gateway"))
    people = {owner.caller_id for owner in owners if owner.is_private} - keys
    blocked = set(Block.objects.filter(person__in=people).values_list("person", "tenant"))
    return [
        upstream.id in current
        and same_connection(upstream, current[upstream.id])
        and (not owner.account or owner.account in connected)
        and (not owner.is_key or (owner.caller_id, upstream.gateway_id) in granted)
        and (owner.caller_id, upstream.gateway.tenant_id) not in blocked
        for upstream, owner in sessions
    ]
