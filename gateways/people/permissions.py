"""What a person may use: their own grants, their groups' and their roles', less any block."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from operator import or_

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from gateways.core.errors import Problem
from gateways.models import ConsoleUser, Gateway, Person, Tenant
from gateways.people.models import (
    IDLE_LIFETIME,
    Affiliation,
    Authorization,
    SubjectGrant,
    TokenGroup,
)
from gateways.tool_rules import Grants, merge_grants

USER_ROLE = "gateway_user"
CONSOLE_ROLES = {  # the stronger first
    "gateway_admin": ConsoleUser.Role.ADMINISTRATOR,
    "gateway_viewer": ConsoleUser.Role.VIEWER,
}


@dataclass(frozen=True, slots=True)
class Permissions:
    grants: Grants
    tenant_ids: frozenset[int]  # Gateways of any other tenant are answered with 404
    blocked_in: frozenset[int]


def groups_of(person: Person) -> frozenset[str]:
    return frozenset(affiliation.group for affiliation in person.affiliations.all())


def roles_of(groups: Collection[str]) -> set[str]:
    return {role for value, role in settings.OIDC_ROLE_MAPPINGS if value in groups}


def grants_of(person: Person, groups: Collection[str]) -> QuerySet[SubjectGrant]:
    by_group = Q(person=None, issuer=person.issuer, group__in=groups)
    return SubjectGrant.objects.filter(Q(person=person) | by_group)


def permissions_of(person: Person, groups: Collection[str]) -> Permissions:
    rows = list(grants_of(person, groups).values_list("gateway__tenant", "gateway", "tools"))
    operators = Tenant.operators()
    if USER_ROLE in roles_of(groups) and person.issuer == settings.OIDC_ISSUER:
        rows += [(operators.pk, pk, None) for pk in operators.gateways.values_list("pk", flat=True)]
    blocked_in = frozenset(person.blocks.values_list("tenant", flat=True))
    return Permissions(
        merge_grants(
            (gateway, tools) for tenant, gateway, tools in rows if tenant not in blocked_in
        ),
        frozenset({operators.pk, *(tenant for tenant, _, _ in rows)}),
        blocked_in,
    )


def console_membership(person: Person, given: ConsoleUser | None) -> ConsoleUser | None:
    """A role from the identity provider overrides one that an administrator has given."""
    if person.issuer != settings.OIDC_ISSUER:
        return None
    roles = roles_of(groups_of(person))
    mapped = [
        ConsoleUser(tenant=Tenant.operators(), role=role)
        for name, role in CONSOLE_ROLES.items()
        if name in roles
    ]
    blocked_in = set(person.blocks.values_list("tenant", flat=True))
    return next((one for one in [*mapped, given] if one and one.tenant_id not in blocked_in), None)


def is_administrator(person: Person, tenant: Tenant) -> bool:
    member = console_membership(person, ConsoleUser.objects.filter(user__person=person).first())
    return bool(member and (member.tenant, member.role) == (tenant, ConsoleUser.Role.ADMINISTRATOR))


def usable_gateways(grants: Grants) -> QuerySet[Gateway]:
    """Those of the granted Gateways that a person can sign in to now."""
    return Gateway.objects.filter(
        pk__in=grants, sign_in=True, suspended=False, tenant__suspended=False
    ).order_by("name", "pk")


def clients_of(person: Person) -> QuerySet[Authorization]:
    """The MCP clients that the person is signed in to."""
    live = person.authorizations.filter(turn__gt=0, renewed_at__gt=timezone.now() - IDLE_LIFETIME)
    return live.select_related("gateway").order_by("-renewed_at")


def people_of(tenant: Tenant) -> QuerySet[Person]:
    """The people a tenant may see: all for the operator's, else those with a record in it."""
    if tenant.is_operators:
        return Person.objects.all()
    grants = SubjectGrant.objects.filter(gateway__tenant=tenant)
    groups = grants.values("group")
    holders = [
        grants.values("person"),
        Affiliation.objects.filter(group__in=groups).values("person"),
        TokenGroup.objects.filter(group__in=groups).values("person"),
        Authorization.objects.filter(gateway__tenant=tenant).values("person"),
        Person.objects.filter(connections__upstream__gateway__tenant=tenant).values("pk"),
        tenant.console_users.values("user__person"),
        tenant.admin_tokens.values("owner"),
        tenant.keys.values("owner"),
        tenant.blocks.values("person"),
    ]
    return Person.objects.filter(reduce(or_, (Q(pk__in=ids) for ids in holders)))


def find_person(tenant: Tenant, person_id: str) -> Person:
    try:
        return people_of(tenant).get(pk=person_id)
    except Person.DoesNotExist:
        raise Problem(404, "resource-not-found", "There is no such person.") from None
