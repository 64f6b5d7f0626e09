import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from gateways.actions import hooks
from gateways.audit import record_change
from gateways.core.errors import InvalidData, Problem
from gateways.core.json_pointer import pointer
from gateways.freshness import invalidating_transaction
from gateways.key_rotation import secrets_of
from gateways.models import AgentKey, Grant, Tenant, token_digest
from gateways.people.permissions import people_of
from gateways.tool_rules import Rule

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


@invalidating_transaction()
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
    if key.has_expired:
        when = f"{key.expires_at:%Y-%m-%d %H:%M:%S} UTC"
        raise InvalidData({"/expiresAt": f"This is {when}, so the key would never work."})
    check_owner(key)
    token = save_with_token(key, secret)
    replace_grants(key, grants)
    record_change(tenant, actor, "created", key)
    return key, token


@invalidating_transaction()
def update_key(
    key: AgentKey, *, actor: str, grants: list[GrantValues] | None = None, **values: Any
) -> AgentKey:
    """The change covers every secret of a rotated key, but each keeps an expiry of its own."""
    given = find_key(key.tenant, key.pk)
    expires_at = values.pop("expires_at", given.expires_at)
    rows = secrets_of(given)
    key_expiry = expires_at if given == rows[0] else rows[0].expires_at
    for row in rows:
        is_audited = row == given or not row.has_expired
        own_expiry = expires_at if row == given else row.expires_at
        changed = update_secret(
            row, values | {"expires_at": earliest(own_expiry, key_expiry)}, grants
        )
        if changed and is_audited:
            record_change(row.tenant, actor, "changed", row, changed)
    return find_key(key.tenant, key.pk)


def update_secret(
    row: AgentKey, values: dict[str, Any], grants: list[GrantValues] | None
) -> list[str]:
    """Save one row of a key, and return the names of what changed."""
    previous_owner_id = row.owner_id
    if changed := row.assign(values):
        check_owner(row)
        row.save()
    if previous_owner_id and previous_owner_id != row.owner_id:
        for hook in hooks.on_key_disowned:
            hook(row, previous_owner_id)
    if grants is not None:
        before = normalized_grants(row.grants.all())
        if normalized_grants(replace_grants(row, grants)) != before:
            changed.append("grants")
    return changed


def normalized_grants(grants: Iterable[Grant]) -> Counter[tuple[str, frozenset[str], Rule]]:
    """A value that is equal for grants that are only reordered or spelt another way."""
    return Counter((one.gateway_id, frozenset(one.actions), Rule.of(one.tools)) for one in grants)


def earliest(*expiries: datetime | None) -> datetime | None:
    """The earliest expiry, where None means never."""
    return min(filter(None, expiries), default=None)


@invalidating_transaction()
def rotate_key(key: AgentKey, grace: timedelta, *, actor: str) -> tuple[AgentKey, AgentKey, str]:
    """Give the key a new secret, and end all its others within the grace period.

    Returns the given secret, now expiring, the new one, and its token.
    """
    given = find_key(key.tenant, key.pk)
    if given.has_expired:
        detail = "This key has expired, and so would the new one. Change its expiry first."
        raise Problem(409, "key-expired", detail)
    rows, now = secrets_of(given), timezone.now()
    current, new = rows[0], find_key(key.tenant, rows[0].pk)
    new.pk, new.created_at = AgentKey().pk, now
    token = save_with_token(new, random_secret)
    replace_grants(new, current.grants.values("gateway_id", "actions", "tools"))
    grace_ends = (now + grace).replace(microsecond=0)
    for row in rows:
        changed = update_secret(row, {"expires_at": earliest(row.expires_at, grace_ends)}, None)
        if row in (given, current):
            record_change(row.tenant, actor, "rotated", row)
        elif changed:
            record_change(row.tenant, actor, "changed", row, changed)
    record_change(new.tenant, actor, "rotated", new)
    return find_key(key.tenant, key.pk), new, token


@invalidating_transaction()
def revoke_key(key: AgentKey, *, actor: str) -> None:
    """Revoke the key with all its secrets."""
    delete_secrets(secrets_of(key), actor)


@invalidating_transaction()
def revoke_secret(key: AgentKey, *, actor: str) -> None:
    """Revoke an earlier secret alone, or the whole key if this is its current secret."""
    given = find_key(key.tenant, key.pk)
    rows = secrets_of(given)
    delete_secrets(rows if given == rows[0] else [given], actor)


def delete_secrets(rows: list[AgentKey], actor: str) -> None:
    for row in reversed(rows):
        record_change(row.tenant, actor, "revoked", row)
        row.delete()
    if rows and not secrets_of(rows[0]):
        for hook in hooks.on_key_revoked:
            hook(rows[0])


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


def replace_grants(key: AgentKey, grants: Iterable[GrantValues]) -> list[Grant]:
    rows = [Grant(key=key, **values) for values in grants]
    owned = grantable_ids(key.tenant)
    if faults := {
        pointer("grants", index, "resourceId"): NO_SUCH_GATEWAY
        for index, row in enumerate(rows)
        if row.gateway_id not in owned
    }:
        raise InvalidData(faults)
    key.grants.all().delete()
    return Grant.objects.bulk_create(rows)
