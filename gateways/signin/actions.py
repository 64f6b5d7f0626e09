from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from gateways.actions.keys import revoke_key
from gateways.actions.users import delete_user, set_role
from gateways.audit import record_change, record_changes
from gateways.errors import InvalidData, Problem, pointer
from gateways.freshness import changing
from gateways.models import ConsoleUser, Person, Tenant
from gateways.signin.claims import Identity
from gateways.signin.models import Affiliation, Authorization, Block, Confirmation, SubjectGrant
from gateways.signin.signals import person_blocked
from gateways.signin.standing import groups_of

SEEN_PRECISION = timedelta(minutes=10)


def note_token_holder(identity: Identity) -> Person:
    """Keep the People page current. The token itself says what its holder may use."""
    person, _ = Person.objects.get_or_create(issuer=settings.OIDC_ISSUER, subject=identity.subject)
    # What a browser sign-in said stands: access tokens often carry fewer claims.
    if not Confirmation.objects.filter(person=person).exists():
        if identity.groups != groups_of(person):
            replace_groups(person, identity.groups)
        note_seen(person, name=identity.name, email=identity.email)
    else:
        note_seen(person)
    return person


def note_seen(person: Person, **values: Any) -> None:
    values = {name: value for name, value in values.items() if value != getattr(person, name)}
    now = timezone.now()
    if values or person.seen_at is None or now - person.seen_at > SEEN_PRECISION:
        Person.objects.filter(pk=person.pk).update(seen_at=now, **values)
        person.refresh_from_db()


@transaction.atomic
def replace_groups(person: Person, groups: frozenset[str]) -> None:
    person.affiliations.exclude(group__in=groups).delete()
    rows = [Affiliation(person=person, group=group) for group in sorted(groups)]
    Affiliation.objects.bulk_create(rows, ignore_conflicts=True)


@transaction.atomic
def account_of(person: Person) -> User:
    """The account that carries the person's browser sessions. It has no password."""
    person = Person.objects.select_for_update().get(pk=person.pk)
    if person.user is None:
        name = (person.email or person.subject)[:110]
        if User.objects.filter(username__iexact=User.normalize_username(name)).exists():
            name = f"{name}+{person.pk}"
        person.user = User.objects.create_user(name, is_staff=True)
        person.save(update_fields=["user"])
    return person.user


@transaction.atomic
def set_console_role(tenant: Tenant, person: Person, role: str | None, *, actor: str) -> None:
    member = ConsoleUser.objects.filter(user__person=person).first()
    if role and tenant.blocks.filter(person=person).exists():
        raise Problem(409, "role-conflict", "This person is blocked.")
    if member and member.tenant != tenant:
        if role:
            raise Problem(409, "role-conflict", "This person uses another tenant's console.")
    elif member and role:
        set_role(member, role, actor=actor)
    elif member:
        delete_user(member, actor=actor)
    elif role:
        member = ConsoleUser.objects.create(user=account_of(person), tenant=tenant, role=role)
        record_change(tenant, actor, "created", member)


@changing()
def apply_grants(
    tenant: Tenant,
    *,
    actor: str,
    issuer: str,
    grants: Mapping[str, Mapping[str, Any] | None],
    subject: str = "",
    group: str = "",
) -> QuerySet[SubjectGrant]:
    """Set a person's or a group's grant on each named Gateway; None removes it.

    Returns all that they now hold in the tenant.
    """
    owned = tenant.gateways.only("name", "tenant").in_bulk(grants)
    if faults := {
        pointer("grants", "gateway", gateway_id): "There is no such Gateway."
        for gateway_id, values in grants.items()
        if values is not None and gateway_id not in owned
    }:
        raise InvalidData(faults)
    person = Person.objects.get_or_create(issuer=issuer, subject=subject)[0] if subject else None
    holder: dict[str, Any] = {"issuer": issuer, "person": person, "group": group}
    held = SubjectGrant.objects.filter(gateway__tenant=tenant, **holder)
    stored = dict(held.filter(gateway__in=owned).values_list("gateway", "pk"))
    changes = []
    for gateway_id, values in grants.items():
        pk = stored.get(gateway_id)
        if pk or values is not None:
            action = "deleted" if values is None else "changed" if pk else "created"
            grant = SubjectGrant(pk=pk, gateway=owned[gateway_id], **holder, **values or {})
            changes.append((action, grant))
    SubjectGrant.objects.bulk_create(
        [grant for action, grant in changes if action != "deleted"],
        update_conflicts=True,
        unique_fields=["pk"],
        update_fields=["actions", "tools"],
    )
    record_changes(tenant, actor, changes)
    if removed := [grant.pk for action, grant in changes if action == "deleted"]:
        SubjectGrant.objects.filter(pk__in=removed).delete()
    return held.order_by("pk")


@changing()
def block_person(tenant: Tenant, person: Person, *, actor: str) -> None:
    """Grants stay, so that unblocking restores access. Keys and sign-ins do not come back."""
    if Block.objects.get_or_create(tenant=tenant, person=person)[1]:
        record_change(tenant, actor, "blocked", person)
    person_blocked.send(Person, person=person, tenant=tenant, actor=actor)
    for key in tenant.keys.filter(owner=person):
        revoke_key(key, actor=actor)
    person.authorizations.filter(gateway__tenant=tenant).delete()
    set_console_role(tenant, person, None, actor=actor)


@changing()
def unblock_person(tenant: Tenant, person: Person, *, actor: str) -> None:
    if tenant.blocks.filter(person=person).delete()[0]:
        record_change(tenant, actor, "unblocked", person)


@changing()
def end_authorization(authorization: Authorization, *, actor: str) -> None:
    for row in Authorization.objects.filter(pk=authorization.pk):
        record_change(row.gateway.tenant, actor, "revoked", row)
        row.delete()
