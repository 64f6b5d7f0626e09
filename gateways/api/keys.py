from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import Prefetch
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.exceptions import ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.actions.keys import (
    NO_SUCH_GATEWAY,
    create_key,
    find_key,
    grantable_ids,
    revoke_secret,
    rotate_key,
    update_key,
)
from gateways.api.base import AdminView
from gateways.api.fields import Choice, Document, RateLimit, Text, UnixTime
from gateways.api.schema import problems
from gateways.api.tool_rules import GrantTerms
from gateways.models import AgentKey, Grant

PRODUCT = "context-gateway"
RESOURCE_TYPE = "gateway"
GRANTS: Any = Prefetch("grants", to_attr="listed_grants")


class GrantSerializer(GrantTerms):
    tenant = Text(required=False)
    product = Choice([PRODUCT])
    resourceType = Choice([RESOURCE_TYPE])
    resourceId = Text(source="gateway_id", max_length=64)

    def validate_tenant(self, name: str) -> str:
        if name != self.context["tenant"].name:
            raise ValidationError("A key can be granted only its own tenant's Gateways.")
        return name

    @cached_property
    def grantable(self) -> set[str]:
        return grantable_ids(self.context["tenant"])

    def validate_resourceId(self, gateway_id: str) -> str:
        """Ahead of the action's own check, so that one answer lists every bad member."""
        if gateway_id not in self.grantable:
            raise ValidationError(NO_SUCH_GATEWAY)
        return gateway_id

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        fixed = ("tenant", "product", "resourceType")
        return {name: value for name, value in values.items() if name not in fixed}

    def to_representation(self, instance: Grant) -> dict[str, Any]:
        tenant = instance.key.tenant.name
        fixed = {"tenant": tenant, "product": PRODUCT, "resourceType": RESOURCE_TYPE}
        return super().to_representation(vars(instance) | fixed)


class KeyCreate(Document):
    name = Text(
        pattern="[A-Za-z0-9._-]{1,64}",
        rule="Use 1-64 letters, digits, dots, hyphens and underscores.",
    )
    grants = serializers.ListSerializer[Any](child=GrantSerializer(), max_length=2000)
    expiresAt = UnixTime(source="expires_at", required=False, allow_null=True)
    rateLimit = RateLimit(source="calls_per_minute")
    ownerId = Text(
        source="owner_id",
        max_length=64,
        required=False,
        allow_null=True,
        help_text="A person's id. Blocking that person revokes the key.",
    )


class KeyUpdate(KeyCreate):
    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for field in fields.values():
            field.required = False
        return fields


class KeySerializer(KeyCreate):
    grants = serializers.ListSerializer[Any](child=GrantSerializer(), source="listed_grants")
    keyId = Text(source="id")
    createdAt = UnixTime(source="created_at")


class MintedKey(KeySerializer):
    token = Text(help_text="Shown only this once.")


class RotatedKey(MintedKey):
    oldExpiresAt = UnixTime()


class Keys(Document):
    apiKeys = KeySerializer(many=True)


class KeyFilter(serializers.Serializer[Any]):
    product = Text(required=False)
    resourceType = Text(required=False)
    resourceId = Text(required=False)


class RotationQuery(serializers.Serializer[Any]):
    graceSeconds = serializers.IntegerField(min_value=0, max_value=366 * 86_400, default=3600)


def record(key: AgentKey, **members: Any) -> dict[str, Any]:
    return {**KeySerializer(key).data, **members}


@extend_schema(tags=["Keys"])
class KeyList(AdminView):
    @extend_schema("listKeys", [KeyFilter], responses=Keys)
    def get(self, request: Request) -> Response:
        wanted = {"product": PRODUCT, "resourceType": RESOURCE_TYPE} | self.query(KeyFilter)
        keys = self.tenant.keys.order_by("created_at", "pk").prefetch_related(GRANTS)
        if (wanted["product"], wanted["resourceType"]) != (PRODUCT, RESOURCE_TYPE):
            keys = keys.none()
        if "resourceId" in wanted:
            keys = keys.filter(grants__gateway=wanted["resourceId"]).distinct()
        return Response(Keys({"apiKeys": keys}).data)

    @extend_schema("createKey", request=KeyCreate, responses={201: MintedKey})
    def post(self, request: Request) -> Response:
        key, token = create_key(self.tenant, actor=self.actor, **self.body(KeyCreate))
        return Response(record(key, token=token), 201)


@extend_schema(tags=["Keys"])
class KeyDetail(AdminView):
    @extend_schema("getKey", responses=KeySerializer)
    def get(self, request: Request, keyId: str) -> Response:
        return Response(record(find_key(self.tenant, keyId)))

    @extend_schema("updateKey", request=KeyUpdate, responses=KeySerializer)
    def patch(self, request: Request, keyId: str) -> Response:
        """A change covers every secret of a rotated key, but each has an expiry of its own."""
        key = find_key(self.tenant, keyId)
        return Response(record(update_key(key, actor=self.actor, **self.body(KeyUpdate))))

    @extend_schema("revokeKey", responses={204: None})
    def delete(self, request: Request, keyId: str) -> Response:
        """Revoke the key with all its secrets. An id that rotation replaced ends only its own."""
        revoke_secret(find_key(self.tenant, keyId), actor=self.actor)
        return Response(status=204)


class KeyRotation(AdminView):
    @extend_schema(
        "rotateKey", [RotationQuery], None, {200: RotatedKey} | problems(409), tags=["Keys"]
    )
    def post(self, request: Request, keyId: str) -> Response:
        """Mint a key with the same grants and expiry. Older ones work for the grace period."""
        key = find_key(self.tenant, keyId)
        grace = timedelta(seconds=self.query(RotationQuery)["graceSeconds"])
        old, new, token = rotate_key(key, grace, actor=self.actor)
        return Response(record(new, token=token, oldExpiresAt=record(old)["expiresAt"]))
