"""A rotated key is one key with several secrets: rows that share a `caller_id`.

The current secret is the one that lasts longest. The others differ from it only in their expiry.
"""

from django.db.models import F, QuerySet, Window
from django.db.models.functions import RowNumber

from gateways.models import AgentKey, Tenant

CURRENT_FIRST = (F("expires_at").desc(nulls_first=True), F("created_at").desc(), F("pk").asc())


def secrets_of(key: AgentKey) -> list[AgentKey]:
    """The current one first. Empty if the key is revoked."""
    return list(key.tenant.keys.filter(caller_id=key.caller_id).order_by(*CURRENT_FIRST))


def current_keys(tenant: Tenant) -> QuerySet[AgentKey]:
    """One row for each key: its current secret."""
    rank = Window(RowNumber(), partition_by="caller_id", order_by=CURRENT_FIRST)
    current = tenant.keys.annotate(rank=rank).filter(rank=1)
    return tenant.keys.filter(pk__in=current.values("pk"))
