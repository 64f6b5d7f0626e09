from typing import Any

from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.actions.gateways import find_gateway
from gateways.api.base import AdminView
from gateways.api.fields import Document, Integer, Since, Text
from gateways.api.pagination import PageQuery, Paging, page_of
from mcp_endpoint.calllog.queries import logged_calls


class CallFilter(serializers.Serializer[Any]):
    keyId = Text(source="key_id", required=False)
    upstreamId = Text(source="upstream_id", required=False)
    tool = Text(required=False, help_text="As agents see it.")
    outcome = Text(required=False, help_text="One outcome, or `failed` for any but `ok`.")
    traceId = Text(source="trace_id", required=False)
    since = Since()


class Milliseconds(serializers.FloatField):
    def to_representation(self, value: float) -> Any:
        return value / 1000


class CallSerializer(Document):
    at = serializers.DateTimeField()
    traceId = Text(source="trace_id")
    gatewayId = Text(source="gateway_id")
    keyId = Text(source="key_id", help_text="Or a person's id, or `console-` and a user's number.")
    upstreamId = Text(source="upstream_id", required=False)
    tool = Text(required=False)
    outcome = Text()
    error = Text(required=False)
    cache = Text(required=False)
    durationMs = Milliseconds(source="duration_us")
    upstreamDurationMs = Milliseconds(source="upstream_us", required=False)
    requestBytes = Integer(source="request_bytes")
    responseBytes = Integer(source="response_bytes")
    savedBytes = Integer(source="saved_bytes")


class CallList(AdminView):
    @extend_schema(
        "listCalls", [PageQuery, CallFilter], responses=page_of(CallSerializer), tags=["Logs"]
    )
    def get(self, request: Request, gatewayId: str) -> Response:
        """Tool calls, newest first. The log holds no arguments and no results."""
        gateway = find_gateway(self.tenant, gatewayId)
        calls, paging = logged_calls([gateway.pk], **self.query(CallFilter)), Paging(self)
        if paging.after is not None:
            calls = calls.filter(pk__lt=paging.after)
        return paging.response(list(calls[: paging.limit + 1]), "pk", CallSerializer)


urlpatterns = [path("gateways/<str:gatewayId>/calls", CallList.as_view())]
