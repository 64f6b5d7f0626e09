import secrets
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from django.utils import timezone

from gateways.audit import record_change
from gateways.errors import InvalidData, Problem, pointer
from gateways.freshness import changing
from gateways.models import AgentKey, Grant, Tenant, token_digest
from gateways.signin.standing import people_of

GrantValues = Mapping[str, Any]

NO_SUCH_GATEWAY = "There is no such Gateway."


def find_key(tenant: Tenant, key_id: str) -> AgentKey:
    try:
        return tenant.keys.get(pk=key_id)
    except AgentKey.DoesNotExist:
        raise Problem(404, "resource-not-found", "There is no such key.") from None


def key_token(key_id: str, secret: str) -> str:
    return f"iris_{key_id}.{secret}"


def random_secret(key_id: str) -> str:
    return secrets.token_hex(24)


@changing()
def create_key(
    tenant: Tenant,
    *,
    actor: str,
    grants: Iterable[GrantValues],
    secret: Callable[[str], str] = random_secret,
    **values: Any,
) -> tuple[AgentKey, str]:
    """Returns the key and its token, which is not stored."""
    key = AgentKey(tenant=tenant, **values)
    if key.expires_at and key.expires_at <= timezone.now():
        when = f"{key.expires_at:%Y-%m-%d %H:%M:%S} UTC"
        raise InvalidData({"/expiresAt": f"This is {when}, so the key would never work."})
    check_owner(key)
    token = save_with_token(key, secret)
    replace_grants(key, grants)
    record_change(tenant, actor, "created", key)
    return key, token


@changing()
def update_key(
    key: AgentKey, *, actor: str, grants: Iterable[GrantValues] | None = None, **values: Any
) -> AgentKey:
    key = find_key(key.tenant, key.pk)
    for name, value in values.items():
        setattr(key, name, value)
    check_owner(key)
    key.save()
    # The key that it replaced may still be in its grace period, and a Block must end that too.
    key.tenant.keys.filter(caller_id=key.caller_id).update(owner=key.owner_id)
    changed = list(values)
    if grants is not None:
        replace_grants(key, grants)
        changed.append("grants")
    record_change(key.tenant, actor, "changed", key, changed)
    return key


@changing()
def rotate_key(key: AgentKey, grace: timedelta, *, actor: str) -> tuple[AgentKey, AgentKey, str]:
    """Returns the old key, now expiring, the new one, and its token."""
    old, new = find_key(key.tenant, key.pk), find_key(key.tenant, key.pk)
    now = timezone.now()
    if old.expires_at and old.expires_at <= now:
        detail = "This key has expired, and so would the new one. Change its expiry first."
        raise Problem(409, "key-expired", detail)
    new.pk, new.created_at = AgentKey().pk, now
    token = save_with_token(new, random_secret)
    replace_grants(new, old.grants.values("gateway_id", "actions", "tools"))
    grace_ends = (now + grace).replace(microsecond=0)
    old.expires_at = min(old.expires_at or grace_ends, grace_ends)
    old.save()
    record_change(old.tenant, actor, "rotated", old)
    return old, new, token


@changing()
def revoke_key(key: AgentKey, *, actor: str) -> None:
    key = find_key(key.tenant, key.pk)
    record_change(key.tenant, actor, "revoked", key)
    key.delete()


def check_owner(key: AgentKey) -> None:
    if key.owner_id is None:
        return
    if not people_of(key.tenant).filter(pk=key.owner_id).exists():
        raise InvalidData({"/ownerId": "There is no such person."})
    if key.tenant.blocks.filter(person=key.owner_id).exists():
        raise InvalidData({"/ownerId": "This person is blocked."})


def save_with_token(key: AgentKey, secret: Callable[[str], str]) -> str:
    token = key_token(key.pk, secret(key.pk))
    key.digest = token_digest(token)
    key.save(force_insert=True)
    return token


def grantable_ids(tenant: Tenant) -> set[str]:
    return set(tenant.gateways.values_list("pk", flat=True))


def replace_grants(key: AgentKey, grants: Iterable[GrantValues]) -> None:
    rows = [Grant(key=key, **values) for values in grants]
    owned = grantable_ids(key.tenant)
    if faults := {
        pointer("grants", index, "resourceId"): NO_SUCH_GATEWAY
        for index, row in enumerate(rows)
        if row.gateway_id not in owned
    }:
        raise InvalidData(faults)
    key.grants.all().delete()
    Grant.objects.bulk_create(rows)
