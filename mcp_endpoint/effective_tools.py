"""A person's effective tools: what the MCP endpoint would serve them now."""

from typing import Any

from asgiref.sync import async_to_sync
from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.api.fields import Document, Text
from gateways.api.pagination import PageQuery, page_of, paged
from gateways.models import Gateway, Person, Tenant
from gateways.people.permissions import find_person, groups_of, permissions_of, usable_gateways
from mcp_endpoint.catalog.snapshot import current_snapshot


class EffectiveTools:
    def __init__(self, tenant: Tenant, person: Person) -> None:
        self.grants = permissions_of(person, groups_of(person)).grants
        self.gateways: QuerySet[Gateway] = usable_gateways(self.grants).filter(tenant=tenant)

    def tool_names(self, gateway: Gateway) -> list[str]:
        snapshot = async_to_sync(current_snapshot)(gateway.pk, self.grants[gateway.pk])
        return list(async_to_sync(snapshot.tools)().by_name) if snapshot else []


class GatewayTools(Document):
    gatewayId = Text()
    tools = serializers.ListField(child=Text(), help_text="Exposed names.")


class PersonTools(AdminView):
    @extend_schema("listPersonTools", [PageQuery], responses=page_of(GatewayTools), tags=["People"])
    def get(self, request: Request, personId: str) -> Response:
        effective = EffectiveTools(self.tenant, find_person(self.tenant, personId))

        def items(gateways: list[Gateway], **options: Any) -> GatewayTools:
            found = [{"gatewayId": one.pk, "tools": effective.tool_names(one)} for one in gateways]
            return GatewayTools(found, **options)

        return paged(self, effective.gateways, items)


urlpatterns = [path("people/<str:personId>/tools", PersonTools.as_view())]
