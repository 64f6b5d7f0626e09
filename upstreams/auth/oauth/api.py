from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.api.fields import Document, Flag, Text
from gateways.api.pagination import PageQuery, page_of, paged
from gateways.core.errors import Problem
from upstreams.auth.oauth.actions import disconnect
from upstreams.auth.oauth.queries import belonging_to, connections_in, with_key_names


class ConnectionSerializer(Document):
    connectionId = Text(source="id")
    gatewayId = Text(source="upstream.gateway_id")
    upstreamId = Text(source="upstream_id")
    connectedBy = Text(source="account_holder", help_text="Whose account it is.")
    personId = Text(source="person_id", required=False)
    keyId = Text(source="key_id", required=False, help_text="The key that uses it, if one does.")
    discoversCatalog = Flag(source="discovers")
    createdAt = serializers.DateTimeField(source="created_at")
    renewedAt = serializers.DateTimeField(source="renewed_at")


class ConnectionFilter(serializers.Serializer[Any]):
    gatewayId = Text(source="upstream__gateway", required=False)
    upstreamId = Text(source="upstream", required=False)
    personId = Text(required=False, help_text="Their accounts, and those of their keys.")
    keyId = Text(required=False)


@extend_schema(tags=["Upstream connections"])
class ConnectionList(AdminView):
    @extend_schema(
        "listConnections", [ConnectionFilter, PageQuery], responses=page_of(ConnectionSerializer)
    )
    def get(self, request: Request) -> Response:
        """The accounts that callers have connected at Upstreams. Tokens are never shown."""
        wanted, connections = self.query(ConnectionFilter), connections_in(self.tenant)
        if person_id := wanted.pop("personId", None):
            connections = connections.filter(belonging_to(person_id))
        if key_id := wanted.pop("keyId", None):
            wanted["caller_id__in"] = self.tenant.keys.filter(pk=key_id).values("caller_id")
        return paged(self, with_key_names(connections.filter(**wanted)), ConnectionSerializer)


@extend_schema(tags=["Upstream connections"])
class ConnectionDetail(AdminView):
    @extend_schema("deleteConnection", responses={204: None})
    def delete(self, request: Request, connectionId: str) -> Response:
        """Forget the tokens. The caller's next call asks them to connect again."""
        if not disconnect(connections_in(self.tenant).filter(pk=connectionId), actor=self.actor):
            raise Problem(404, "resource-not-found", "There is no such connection.")
        return Response(status=204)


urlpatterns = [
    path("connections", ConnectionList.as_view()),
    path("connections/<str:connectionId>", ConnectionDetail.as_view()),
]
