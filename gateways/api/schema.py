"""Fills in the OpenAPI document with what all routes share."""

from http import HTTPStatus
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from rest_framework import serializers

ANY_ROUTE = [400, 401, 403, 404, 413, 500, 501, 503]


class Fault(serializers.Serializer[Any]):
    pointer = serializers.CharField(required=False, help_text="Where in the body (RFC 6901).")
    parameter = serializers.CharField(required=False)
    line = serializers.IntegerField(required=False, help_text="In a YAML body.")
    detail = serializers.CharField()


class ProblemSerializer(serializers.Serializer[Any]):
    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    detail = serializers.CharField(required=False)
    errors = Fault(many=True, required=False)  # type: ignore[assignment]
    existingId = serializers.CharField(required=False)
    currentRevision = serializers.CharField(required=False)


def problems(*statuses: int) -> dict[int, Any]:
    """For `extend_schema(responses=...)`: the errors that are particular to a route."""
    return dict.fromkeys(statuses, ProblemSerializer)


class ProblemSchema(AutoSchema):
    def get_operation(self, *arguments: Any, **options: Any) -> Any:
        operation = super().get_operation(*arguments, **options)
        if operation and self.view.authentication_classes:
            responses = operation["responses"]
            problem = self.resolve_serializer(ProblemSerializer(), "response").ref
            for status in ANY_ROUTE:
                content = {"application/json": {"schema": problem}}
                responses.setdefault(str(status), {"content": content})
            for code, response in responses.items():
                response["description"] = HTTPStatus(int(code)).phrase
        return operation


class AdminTokenScheme(OpenApiAuthenticationExtension):
    target_class = "gateways.api.base.AdminTokenAuthentication"
    name = "adminToken"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}
