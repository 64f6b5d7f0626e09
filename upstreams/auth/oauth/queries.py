"""Connections as the REST API and the pages show them."""

from typing import Any

from django.db.models import OuterRef, Q, QuerySet, Subquery

from gateways.models import AgentKey, Person, Tenant
from upstreams.auth.methods import USER
from upstreams.auth.oauth.account_settings import has_accounts
from upstreams.auth.oauth.models import Connection
from upstreams.models import Upstream
from upstreams.stored_validation import is_readable


def connections_in(tenant: Tenant) -> QuerySet[Connection]:
    return Connection.objects.filter(upstream__gateway__tenant=tenant)


def belonging_to(person: Person | str) -> Q:
    """Selects a person's own connections, and those of their keys."""
    keys = AgentKey.objects.filter(owner=person)
    return Q(person=person) | Q(caller_id__in=keys.values("caller_id"))


def with_key_names(connections: QuerySet[Connection]) -> QuerySet[Any]:
    """With `key_id` and `key_name`, newest first."""
    keys = AgentKey.objects.filter(caller_id=OuterRef("caller_id")).order_by("-created_at")
    return (
        connections.select_related("upstream__gateway", "person", "user")
        .annotate(
            key_id=Subquery(keys.values("pk")[:1]), key_name=Subquery(keys.values("name")[:1])
        )
        .order_by("-created_at", "pk")
    )


def upstreams_with_accounts(gateways: Any) -> list[Upstream]:
    upstreams = Upstream.objects.filter(gateway__in=gateways, enabled=True)
    upstreams = upstreams.filter(settings__icontains=USER)  # spares loading all the others
    ordered = upstreams.select_related("gateway").order_by("name", "pk")
    return [one for one in ordered if is_readable(one) and has_accounts(one)]
