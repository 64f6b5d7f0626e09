from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef, Prefetch, Q, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.actions.people import apply_grants, block_person, unblock_person
from gateways.api.base import AdminView
from gateways.api.fields import Choice, Document, Flag, Name, Text
from gateways.api.keys import GRANTS, PRODUCT, KeySerializer
from gateways.api.pagination import PageQuery, page_of, paged
from gateways.api.tool_rules import GrantTerms
from gateways.core.errors import InvalidData
from gateways.models import Person, Tenant
from gateways.people.models import Affiliation, SubjectGrant
from gateways.people.permissions import (
    clients_of,
    find_person,
    grants_of,
    groups_of,
    people_of,
    roles_of,
)

MAX_GRANTS = 2000


class Holder(Document):
    issuer = Name(max_length=512)
    subject = Name(
        max_length=255,
        required=False,
        help_text="A person's user id claim, or their verified email address.",
    )
    group = Name(max_length=255, required=False, help_text="In place of `subject`.")


class GrantsByResource(Document):
    gateway = serializers.DictField(
        child=GrantTerms(allow_null=True), help_text="By Gateway id. `null` removes a grant."
    )

    def validate_gateway(self, grants: dict[str, Any]) -> dict[str, Any]:
        if len(grants) > MAX_GRANTS:
            raise ValidationError(f"Name at most {MAX_GRANTS} Gateways.")
        return grants


class SubjectGrants(Holder):
    product = Choice([PRODUCT])
    grants = GrantsByResource()

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        if ("subject" in values) == ("group" in values):
            raise ValidationError({"subject": "Give either a subject or a group."})
        return values


class SubjectGrantSerializer(Holder, GrantTerms):
    subject = Name(source="person.subject", required=False)
    personId = Text(source="person_id", required=False)
    gatewayId = Text(source="gateway_id")


class GrantFilter(serializers.Serializer[Any]):
    subject = Text(required=False, help_text="A user id, or a verified email address.")
    group = Text(required=False)
    gatewayId = Text(source="gateway", required=False)


class ClientSignIn(Document):
    clientName = Text(source="client_name")
    gatewayId = Text(source="gateway_id")
    createdAt = serializers.DateTimeField(source="created_at")
    renewedAt = serializers.DateTimeField(source="renewed_at")


class PersonSerializer(Document):
    personId = Text(source="id")
    issuer = Text()
    subject = Text()
    name = Text(required=False)
    email = Text(required=False)
    emailVerified = Flag(source="email_verified")
    groups = serializers.ListField(child=Text(), source="shown_groups")
    blocked = Flag()
    lastSeenAt = serializers.DateTimeField(source="seen_at", required=False)


class PersonRecord(PersonSerializer):
    roles = serializers.ListField(child=Text())
    grants = SubjectGrantSerializer(many=True, source="held_grants")
    keys = KeySerializer(many=True, source="owned_keys")
    clients = ClientSignIn(many=True)


class PeopleFilter(serializers.Serializer[Any]):
    search = Text(required=False, help_text="Part of a name, an email address or a user id.")


def refuse_mistyped_issuer(issuer: str) -> None:
    """Another provider's grants may be stored ahead of a move to it, but these never count."""
    ours = settings.OIDC_ISSUER
    if issuer != ours and issuer.lower().rstrip("/") == ours.lower().rstrip("/"):
        raise InvalidData({"/issuer": f"Write it exactly as {ours}"})


def annotate_for_tenant(tenant: Tenant, people: QuerySet[Person]) -> QuerySet[Any]:
    """Add `blocked` and `shown_groups`. Only the operator sees groups that have no grant."""
    groups = Affiliation.objects.all()
    if not tenant.is_operators:
        granted = SubjectGrant.objects.filter(gateway__tenant=tenant)
        groups = groups.filter(group__in=granted.values("group"))
    return people.annotate(
        blocked=Exists(tenant.blocks.filter(person=OuterRef("pk")))
    ).prefetch_related(Prefetch("affiliations", groups, to_attr="shown_groups"))


def person_record(tenant: Tenant, person: Person) -> Any:
    """The person with all that they hold in the tenant."""
    record = annotate_for_tenant(tenant, Person.objects.filter(pk=person.pk)).get()
    groups = groups_of(person)
    record.roles = sorted(roles_of(groups)) if tenant.is_operators else []
    grants = grants_of(person, groups).filter(gateway__tenant=tenant)
    record.held_grants = grants.select_related("person", "gateway").order_by("pk")
    record.owned_keys = tenant.keys.filter(owner=person).prefetch_related(GRANTS)
    record.clients = clients_of(person).filter(gateway__tenant=tenant)
    return record


@extend_schema(tags=["People"])
class GrantList(AdminView):
    @extend_schema(
        "listSubjectGrants", [GrantFilter, PageQuery], responses=page_of(SubjectGrantSerializer)
    )
    def get(self, request: Request) -> Response:
        wanted = self.query(GrantFilter)
        subject = wanted.pop("subject", None)
        grants = SubjectGrant.objects.filter(gateway__tenant=self.tenant, **wanted)
        if subject is not None:
            by_email = Q(person__email__iexact=subject, person__email_verified=True)
            grants = grants.filter(Q(person__subject=subject) | by_email)
        return paged(self, grants.select_related("person"), SubjectGrantSerializer)


@extend_schema(tags=["People"])
class GrantApplication(AdminView):
    @extend_schema("applySubjectGrants", request=SubjectGrants, responses=SubjectGrants)
    def post(self, request: Request) -> Response:
        """Set or remove the named grants, and keep the others. Answers with all now held."""
        holder = self.body(SubjectGrants)
        product, grants = holder.pop("product"), holder.pop("grants")["gateway"]
        if any(grants.values()):
            refuse_mistyped_issuer(holder["issuer"])
        person, held = apply_grants(self.tenant, actor=self.actor, grants=grants, **holder)
        if person:
            holder["subject"] = person.subject
        by_gateway = {"gateway": {grant.gateway_id: grant for grant in held}}
        return Response(SubjectGrants({**holder, "product": product, "grants": by_gateway}).data)


@extend_schema(tags=["People"])
class PersonList(AdminView):
    @extend_schema("listPeople", [PeopleFilter, PageQuery], responses=page_of(PersonSerializer))
    def get(self, request: Request) -> Response:
        people = people_of(self.tenant)
        if text := self.query(PeopleFilter).get("search"):
            people = people.filter(
                Q(name__icontains=text) | Q(email__icontains=text) | Q(subject__icontains=text)
            )
        return paged(self, annotate_for_tenant(self.tenant, people), PersonSerializer)


class PersonView(AdminView):
    def record(self, person: Person) -> Response:
        return Response(PersonRecord(person_record(self.tenant, person)).data)


@extend_schema(tags=["People"])
class PersonDetail(PersonView):
    @extend_schema("getPerson", responses=PersonRecord)
    def get(self, request: Request, personId: str) -> Response:
        return self.record(find_person(self.tenant, personId))


@extend_schema(tags=["People"])
class PersonBlock(PersonView):
    @extend_schema("blockPerson", request=None, responses=PersonRecord)
    def post(self, request: Request, personId: str) -> Response:
        """Refuse the person's tokens, and end all else that they hold in the tenant."""
        person = find_person(self.tenant, personId)
        block_person(self.tenant, person, actor=self.actor)
        return self.record(person)

    @extend_schema("unblockPerson", responses={200: PersonRecord})
    def delete(self, request: Request, personId: str) -> Response:
        person = find_person(self.tenant, personId)
        unblock_person(self.tenant, person, actor=self.actor)
        return self.record(person)
