from collections.abc import Mapping
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from gateways.actions import hooks
from gateways.actions.keys import revoke_key
from gateways.actions.tenants import revoke_admin_token
from gateways.actions.users import delete_user, set_role
from gateways.audit import record_change, record_changes
from gateways.core.errors import InvalidData, Problem
from gateways.core.json_pointer import pointer
from gateways.freshness import invalidating_transaction
from gateways.models import ConsoleUser, Person, Tenant
from gateways.people.emails import people_matching_placeholder, resolve_subject
from gateways.people.models import Authorization, Block, SubjectGrant
from gateways.tool_rules import Rule


@transaction.atomic
def get_or_create_account(person: Person) -> User:
    """The account that holds the person's browser sessions. It has no password."""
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
        member = tenant.console_users.create(user=get_or_create_account(person), role=role)
        record_change(tenant, actor, "created", member)


@invalidating_transaction()
def apply_grants(
    tenant: Tenant,
    *,
    actor: str,
    issuer: str,
    grants: Mapping[str, Mapping[str, Any] | None],
    subject: str = "",
    group: str = "",
) -> tuple[Person | None, QuerySet[SubjectGrant]]:
    """Set a person's or a group's grant on each named Gateway; None removes it.

    `subject` is a user id or an email address. Returns the person whom it names, and all that
    they or the group now hold in the tenant.
    """
    owned = tenant.gateways.only("name", "tenant").in_bulk(grants)
    if faults := {
        pointer("grants", "gateway", gateway_id): "There is no such Gateway."
        for gateway_id, values in grants.items()
        if values is not None and gateway_id not in owned
    }:
        raise InvalidData(faults)
    person = None
    if subject:
        removing = all(values is None for values in grants.values())
        subject = resolve_subject(issuer, subject, removing=removing)
        if removing and not Person.objects.filter(issuer=issuer, subject=subject).exists():
            return None, SubjectGrant.objects.none()
        person, _ = Person.objects.get_or_create(issuer=issuer, subject=subject)
    holder: dict[str, Any] = {"issuer": issuer, "person": person, "group": group}
    held = SubjectGrant.objects.filter(gateway__tenant=tenant, **holder)
    stored = {grant.gateway_id: grant for grant in held.filter(gateway__in=owned)}
    saved, removed = [], []
    changes: list[tuple[str, SubjectGrant, list[str]]] = []
    for gateway_id, values in grants.items():
        before = stored.get(gateway_id)
        if before is None and values is None:
            continue
        pk = before.pk if before else None
        grant = SubjectGrant(pk=pk, gateway=owned[gateway_id], **holder, **values or {})
        if values is None:
            removed.append(pk)
            changes.append(("deleted", grant, []))
            continue
        saved.append(grant)
        if before is None:
            changes.append(("created", grant, []))
        elif changed := changed_terms(before, grant):
            changes.append(("changed", grant, changed))
    SubjectGrant.objects.bulk_create(
        saved, update_conflicts=True, unique_fields=["pk"], update_fields=["actions", "tools"]
    )
    record_changes(tenant, actor, changes)
    if removed:
        SubjectGrant.objects.filter(pk__in=removed).delete()
    return person, held.order_by("pk")


def changed_terms(before: SubjectGrant, after: SubjectGrant) -> list[str]:
    differs = {
        "actions": set(before.actions) != set(after.actions),
        "tools": Rule.of(before.tools) != Rule.of(after.tools),
    }
    return [name for name in differs if differs[name]]


@invalidating_transaction()
def block_person(tenant: Tenant, person: Person, *, actor: str) -> None:
    """Block the person, and revoke their keys and sign-ins. Grants stay, for an unblock.

    A placeholder's block also applies to everyone with its email address, verified or not.
    """
    if Block.objects.get_or_create(tenant=tenant, person=person)[1]:
        record_change(tenant, actor, "blocked", person)
    for hook in hooks.on_person_blocked:
        hook(tenant, person, actor)
    for key in tenant.keys.filter(owner=person):
        revoke_key(key, actor=actor)
    for token in tenant.admin_tokens.filter(owner=person):
        revoke_admin_token(token, actor=actor)
    person.authorizations.filter(gateway__tenant=tenant).delete()
    set_console_role(tenant, person, None, actor=actor)
    for match in people_matching_placeholder(person):
        block_person(tenant, match, actor=actor)


@invalidating_transaction()
def unblock_person(tenant: Tenant, person: Person, *, actor: str) -> None:
    if tenant.blocks.filter(person=person).delete()[0]:
        record_change(tenant, actor, "unblocked", person)


@invalidating_transaction()
def end_authorization(authorization: Authorization, *, actor: str) -> None:
    for row in Authorization.objects.filter(pk=authorization.pk):
        record_change(row.gateway.tenant, actor, "revoked", row)
        row.delete()
