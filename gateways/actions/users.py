"""Console users. The operator is a superuser, and belongs to no one tenant."""

import secrets

from axes.utils import reset as lift_lockouts
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import transaction

from gateways.actions.tenants import check_name
from gateways.audit import record_change
from gateways.core.errors import InvalidData
from gateways.freshness import invalidating_transaction
from gateways.models import ConsoleUser, Tenant

OPERATOR = "admin"


def new_password() -> str:
    return secrets.token_urlsafe(15)


def create_operator(password: str | None = None) -> tuple[User, str | None]:
    """The operator's console account, created at the first start, and its password if known."""
    operators = User.objects.filter(is_superuser=True).order_by("pk")
    if not operators.exists():
        with invalidating_transaction():
            if not operators.exists():
                password = password or new_password()
                return User.objects.create_superuser(OPERATOR, password=password), password
    operator = operators[0]
    return operator, password if password and operator.check_password(password) else None


def create_user(tenant: Tenant, name: str, role: str, *, actor: str) -> tuple[ConsoleUser, str]:
    """Returns the user and their first password."""
    password = new_password()
    hashed = make_password(password)  # slow, so not while holding the write lock
    with invalidating_transaction():
        rule = "Use 1-150 letters, digits and the signs @ . + - _"
        taken = User.objects.filter(username__iexact=name).exists()
        check_name(name, r"[A-Za-z0-9@.+_-]{1,150}", rule, taken=taken)
        user = User.objects.create(username=name, password=hashed, is_staff=True)
        member = ConsoleUser.objects.create(user=user, tenant=tenant, role=role)
        record_change(tenant, actor, "created", member)
    return member, password


@transaction.atomic
def set_role(member: ConsoleUser, role: str, *, actor: str) -> None:
    if member.role != role:
        member.role = role
        member.save(update_fields=["role"])
        record_change(member.tenant, actor, "changed", member, ["role"])


def set_password(user: User, password: str, *, actor: str) -> None:
    """Ends the user's sessions, and lifts their lockouts."""
    if not user.has_usable_password():
        raise InvalidData({"": "This user signs in through single sign-on."})
    user.set_password(password)
    member = getattr(user, "console", None)
    tenant = member.tenant if member else Tenant.operators()
    with transaction.atomic():
        user.save(update_fields=["password"])
        lift_lockouts(username=user.username)
        record_change(tenant, actor, "changed", member or user, ["password"])


@invalidating_transaction()  # their connections to Upstreams go by cascade
def delete_user(member: ConsoleUser, *, actor: str) -> None:
    record_change(member.tenant, actor, "deleted", member)
    # Someone who also signs in to Gateways keeps their account for that.
    (member.user if member.user.has_usable_password() else member).delete()
