from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.actions.gateways import (
    check_database,
    create_gateway,
    delete_gateway,
    find_gateway,
    purge_cache,
    update_gateway,
)
from gateways.api.base import AdminView, RevisionQuery
from gateways.api.databases import DatabaseBinding
from gateways.api.derived_fields import setting
from gateways.api.fields import DatabaseId, Document, Name, RateLimit, Revision, Switch, Text
from gateways.api.pagination import PageQuery, page_of, paged
from gateways.api.schema import problems
from gateways.databases import UNREGISTERED, database_ids
from gateways.models import Gateway


class GatewaySettings(Document):
    name = setting(Gateway.name, Name)
    description = setting(Gateway.description)
    toolExposureMode = setting(Gateway.tool_exposure_mode)
    cache = setting(Gateway.cache, Switch)
    compression = setting(Gateway.compression, Switch)
    widenOutputSchemas = setting(Gateway.widen_output_schemas)
    maxToolNameLength = setting(Gateway.max_tool_name_length)
    instructions = setting(Gateway.instructions)
    suspended = setting(Gateway.suspended)
    callerRateLimit = RateLimit(source="caller_calls_per_minute")
    signIn = setting(Gateway.sign_in, help_text="When false, only keys work.")


class GatewayCreate(GatewaySettings):
    databaseId = DatabaseId(source="database_id", required=False)

    def validate_databaseId(self, database_id: str) -> str:
        """Ahead of the action's own check, so that one answer lists every bad member."""
        if database_id not in database_ids(self.context["tenant"]):
            raise serializers.ValidationError(UNREGISTERED)
        return database_id


class GatewayUpdate(GatewaySettings):
    expectedRevision = Revision(source="revision")
    name = setting(Gateway.name, Name, required=False)
    databaseId = DatabaseId(source="database_id", required=False, allow_null=True)

    def validate_databaseId(self, database_id: str | None) -> str:
        return database_id or ""


class GatewaySerializer(GatewaySettings):
    gatewayId = Text(source="id")
    mcpEndpoint = Text(source="mcp_endpoint")
    databaseBinding = DatabaseBinding(source="database_id", required=False)
    revision = Revision()
    createdAt = serializers.DateTimeField(source="created_at")
    updatedAt = serializers.DateTimeField(source="updated_at")


@extend_schema(tags=["Gateways"])
class GatewayList(AdminView):
    @extend_schema("listGateways", [PageQuery], responses=page_of(GatewaySerializer))
    def get(self, request: Request) -> Response:
        return paged(self, self.tenant.gateways.all(), GatewaySerializer)

    @extend_schema("createGateway", request=GatewayCreate, responses={201: GatewaySerializer})
    def post(self, request: Request) -> Response:
        gateway = create_gateway(self.tenant, actor=self.actor, **self.body(GatewayCreate))
        return Response(GatewaySerializer(gateway).data, 201)


@extend_schema(tags=["Gateways"])
class GatewayDetail(AdminView):
    @extend_schema("getGateway", responses=GatewaySerializer)
    def get(self, request: Request, gatewayId: str) -> Response:
        return Response(GatewaySerializer(find_gateway(self.tenant, gatewayId)).data)

    @extend_schema(
        "updateGateway", request=GatewayUpdate, responses={200: GatewaySerializer} | problems(412)
    )
    def patch(self, request: Request, gatewayId: str) -> Response:
        gateway = find_gateway(self.tenant, gatewayId)
        values = self.body(
            GatewayUpdate, lambda rest: check_database(gateway, gateway.assign(rest))
        )
        gateway = update_gateway(gateway, actor=self.actor, **values)
        return Response(GatewaySerializer(gateway).data)

    @extend_schema("deleteGateway", [RevisionQuery], responses={204: None} | problems(409, 412))
    def delete(self, request: Request, gatewayId: str) -> Response:
        gateway = find_gateway(self.tenant, gatewayId)
        delete_gateway(gateway, self.query(RevisionQuery)["expectedRevision"], actor=self.actor)
        return Response(status=204)


@extend_schema(tags=["Gateways"])
class GatewayCache(AdminView):
    @extend_schema("purgeGatewayCache", responses={204: None})
    def delete(self, request: Request, gatewayId: str) -> Response:
        purge_cache(find_gateway(self.tenant, gatewayId), actor=self.actor)
        return Response(status=204)
