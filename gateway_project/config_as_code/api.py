"""The modules that do the work are imported on first use, as most workers never need them."""

from typing import Any

from django.http import HttpResponse
from django.urls import path
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.base import AdminView
from gateways.api.fields import Choice, Document, Flag, Integer, Text
from gateways.api.schema import problems
from gateways.core.errors import InvalidData, Problem
from gateways.models import Tenant
from upstreams.api.reviews import DifferenceSerializer

YAML = "application/yaml"


class ApplyQuery(serializers.Serializer[Any]):
    dryRun = serializers.BooleanField(default=False, help_text="Only answer with the plan.")
    prune = serializers.BooleanField(default=False, help_text="Remove what the file leaves out.")
    expectedPlan = Text(required=False, help_text="The `digest` of a dry run; any other is 412.")


class PlanVariable(Document):
    name = Text()
    pointer = Text()
    destination = Text(help_text="Who is sent the secret that the variable stands for.")
    read = Flag(help_text="Always false here: only the command line reads variables.")


class PlanStep(Document):
    action = Choice(["create", "update", "delete"])
    type = Text()
    name = Text()
    id = Text(required=False)
    line = Integer(required=False)
    differences = DifferenceSerializer(many=True)
    variables = PlanVariable(many=True)


class PlanNote(Document):
    line = Integer()
    pointer = Text()
    detail = Text()


class PlanSerializer(Document):
    applied = Flag()
    summary = Text()
    digest = Text()
    steps = PlanStep(many=True)
    unchanged = Integer()
    notes = PlanNote(many=True)


def export_response(tenant: Tenant) -> HttpResponse:
    from gateway_project.config_as_code.export import export

    disposition = f'attachment; filename="contextgw-{tenant.name}.yaml"'
    return HttpResponse(
        export(tenant), f"{YAML}; charset=utf-8", headers={"Content-Disposition": disposition}
    )


@extend_schema(tags=["Configuration"])
class ConfigurationExport(AdminView):
    @extend_schema("exportConfiguration", responses={(200, YAML): OpenApiTypes.ANY})
    def get(self, request: Request) -> HttpResponse:
        """The tenant's configuration, with a reference in place of each secret."""
        return export_response(self.tenant)


@extend_schema(tags=["Configuration"])
class ConfigurationApplication(AdminView):
    @extend_schema(
        "applyConfiguration",
        [ApplyQuery],
        request={YAML: OpenApiTypes.STR},
        responses={200: PlanSerializer} | problems(409, 412),
    )
    def post(self, request: Request) -> Response:
        """A reference to a secret reads nothing here: it keeps the stored secret."""
        from gateway_project.config_as_code.actions import apply_file
        from gateway_project.config_as_code.plans import Plan

        query = self.query(ApplyQuery)
        # A misspelt `dryRun` would otherwise apply the file.
        if unknown := request.query_params.keys() - ApplyQuery().fields.keys():
            raise InvalidData(dict.fromkeys(unknown, "There is no such parameter."))

        def approves(plan: Plan) -> bool:
            if query.get("expectedPlan", plan.digest) != plan.digest:
                raise Problem(412, "revision-conflict", "The plan is not the expected one.")
            return not query["dryRun"]

        plan = apply_file(
            self.tenant, request.body, actor=self.actor, prune=query["prune"], approves=approves
        )
        return Response(PlanSerializer(plan).data)


urlpatterns = [
    path("configuration", ConfigurationExport.as_view()),
    path("configuration/apply", ConfigurationApplication.as_view()),
]
