import re
import secrets

from django.conf import settings

from gateways.audit import record_change
from gateways.core.errors import InvalidData
from gateways.freshness import invalidating_transaction
from gateways.models import AdminToken, AuditEntry, Person, Tenant, token_digest


def check_name(name: str, pattern: str, rule: str, *, taken: bool) -> None:
    if not re.fullmatch(pattern, name):
        raise InvalidData({"/name": rule})
    if taken:
        raise InvalidData({"/name": "This name is already in use."})


@invalidating_transaction()
def create_tenant(name: str, *, actor: str) -> tuple[Tenant, str]:
    """Returns the tenant and its first admin token."""
    rule = "Use 1-64 letters, digits, hyphens and underscores."
    taken = Tenant.objects.filter(name__iexact=name).exists()
    check_name(name, r"[A-Za-z0-9_-]{1,64}", rule, taken=taken)
    tenant = Tenant.objects.create(name=name)
    record_change(tenant, actor, "created", tenant)
    return tenant, create_admin_token(tenant, "first", actor=actor)


@invalidating_transaction()
def set_tenant_suspended(tenant: Tenant, suspended: bool, *, actor: str) -> None:
    tenant.suspended = suspended
    if Tenant.objects.filter(pk=tenant.pk, suspended=not suspended).update(suspended=suspended):
        record_change(tenant, actor, "suspended" if suspended else "resumed", tenant)


@invalidating_transaction()
def create_admin_token(
    tenant: Tenant, name: str, *, actor: str, owner: Person | None = None
) -> str:
    rule = "Use 1-64 letters, digits, dots, hyphens and underscores."
    taken = tenant.admin_tokens.filter(name=name).exists()
    check_name(name, r"[A-Za-z0-9._-]{1,64}", rule, taken=taken)
    token = f"cgwadmin_{secrets.token_hex(24)}"
    record = tenant.admin_tokens.create(name=name, owner=owner, digest=token_digest(token))
    record_change(tenant, actor, "created", record)
    return token


@invalidating_transaction()
def revoke_admin_token(token: AdminToken, *, actor: str) -> None:
    record_change(token.tenant, actor, "revoked", token)
    token.delete()


def create_first_admin_token() -> str | None:
    """Create it at the first start only: revoking every token does not bring a new one."""
    tenant = Tenant.operators()
    issued = AuditEntry.objects.filter(tenant=tenant, target_type=AdminToken._meta.verbose_name)
    if settings.ADMIN_TOKEN or issued.exists():
        return None
    with invalidating_transaction():
        return None if issued.exists() else create_admin_token(tenant, "first", actor="first start")
