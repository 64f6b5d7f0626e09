from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.actions.gateways import find_gateway
from gateways.api.base import AdminView, RevisionQuery
from gateways.api.pagination import PageQuery, Paging, page_of, paged
from gateways.api.schema import problems
from gateways.core.errors import Faults, Problem
from upstreams import actions, queries
from upstreams.api.documents import (
    CatalogFailure,
    DroppedPolicySerializer,
    ToolSerializer,
    UpstreamCreate,
    UpstreamPageSerializer,
    UpstreamSerializer,
    UpstreamSummary,
    UpstreamUpdate,
    as_action_values,
    refuse_other_kinds,
    rename_kind_member,
)
from upstreams.catalog.actions import refresh_upstream
from upstreams.catalog.policy_fit import not_cacheable_reason
from upstreams.kinds import KINDS
from upstreams.models import Upstream
from upstreams.protocol.tool_definitions import Definition
from upstreams.stored_validation import is_readable

DISCOVERY_PROBLEMS = problems(408, 409, 422, 423, 424)


class DeletionQuery(RevisionQuery):
    # Accepted for the vendor's clients. Deleting is one transaction here, so nothing can be left.
    ignoreIndexSweepFailure = serializers.BooleanField(required=False)


def outcome_document(outcome: actions.Outcome) -> dict[str, Any]:
    document = dict(UpstreamSerializer(outcome.upstream).data)
    if outcome.failure:
        failure = outcome.failure.document() | {"occurredAt": timezone.now()}
        document["initialCatalogFailure"] = CatalogFailure(failure).data
    if outcome.dropped_policies:
        document["droppedToolPolicies"] = DroppedPolicySerializer(
            outcome.dropped_policies, many=True
        ).data
    return document


def check_valid_members(
    values: dict[str, Any], kind_name: str, draft: Callable[..., object]
) -> None:
    """Run the action's checks on the rest of a refused body, so one answer lists every fault."""
    faults = Faults()
    with faults.collect():
        refuse_other_kinds(values, kind_name)
    with suppress(Problem), faults.collect():
        draft(**rename_kind_member(values, kind_name))
    faults.raise_if_any()


class UpstreamView(AdminView):
    refusal_while_suspended = (423, "resource-suspended")

    def upstream(self) -> Upstream:
        gateway = find_gateway(self.tenant, self.kwargs["gatewayId"])
        return queries.find_upstream(gateway, self.kwargs["upstreamId"])


@extend_schema(tags=["Upstreams"])
class UpstreamList(UpstreamView):
    @extend_schema("listUpstreams", [PageQuery], responses=UpstreamPageSerializer)
    def get(self, request: Request, gatewayId: str) -> Response:
        gateway = find_gateway(self.tenant, gatewayId)
        unreadable = queries.unreadable_upstream_ids(gateway)
        readable = queries.without_definitions(gateway.upstreams.exclude(pk__in=unreadable))
        page = paged(self, readable, UpstreamSummary)
        if unreadable and "cursor" not in request.query_params:
            reason = "INVALID_STORED_METADATA"
            page.data["unreadable"] = [{"upstreamId": pk, "reason": reason} for pk in unreadable]
        return page

    @extend_schema(
        "createUpstream",
        request=UpstreamCreate,
        responses={201: UpstreamSerializer} | problems(409, 423),
    )
    def post(self, request: Request, gatewayId: str) -> Response:
        """Add an Upstream and discover its tools. It is created even if discovery fails."""
        gateway = find_gateway(self.tenant, gatewayId)

        def check(rest: dict[str, Any]) -> None:
            if "kind" in rest:
                draft = partial(actions.draft_upstream, gateway, name="unnamed")
                check_valid_members(rest, rest["kind"], draft)

        values = self.body(UpstreamCreate, check)
        values = as_action_values(values, values["kind"])
        outcome = actions.create_upstream(gateway, actor=self.actor, **values)
        return Response(outcome_document(outcome), 201)


@extend_schema(tags=["Upstreams"])
class UpstreamDetail(UpstreamView):
    @extend_schema("getUpstream", responses=UpstreamSerializer)
    def get(self, request: Request, **path: str) -> Response:
        return Response(UpstreamSerializer(self.upstream()).data)

    @extend_schema(
        "updateUpstream",
        request=UpstreamUpdate,
        responses={200: UpstreamSerializer} | problems(412) | DISCOVERY_PROBLEMS,
    )
    def patch(self, request: Request, **path: str) -> Response:
        """New connection settings are kept only if discovery works with them."""
        upstream = self.upstream()

        def check(rest: dict[str, Any]) -> None:
            if KINDS[upstream.kind].member in request.data.keys() - rest.keys():
                rest.pop("tool_policies", None)  # they are for a catalog that is not known
            check_valid_members(rest, upstream.kind, partial(actions.draft_change, upstream))

        values = as_action_values(self.body(UpstreamUpdate, check), upstream.kind)
        outcome = actions.update_upstream(upstream, actor=self.actor, **values)
        return Response(outcome_document(outcome))

    @extend_schema("deleteUpstream", [DeletionQuery], responses={204: None} | problems(412))
    def delete(self, request: Request, **path: str) -> Response:
        """`expectedRevision` is not needed for an Upstream that the list calls unreadable."""
        gateway = find_gateway(self.tenant, path["gatewayId"])
        upstream = queries.find_even_if_unreadable(gateway, path["upstreamId"])
        revision = self.query(DeletionQuery)["expectedRevision"] if is_readable(upstream) else ""
        actions.delete_upstream(upstream, revision, actor=self.actor)
        return Response(status=204)


@extend_schema(tags=["Upstreams"])
class UpstreamRefresh(UpstreamView):
    @extend_schema(
        "refreshUpstream", request=None, responses={200: UpstreamSerializer} | DISCOVERY_PROBLEMS
    )
    def post(self, request: Request, **path: str) -> Response:
        """Discover the tools again and publish them."""
        upstream = refresh_upstream(self.upstream(), actor=self.actor)
        return Response(UpstreamSerializer(upstream).data)


@extend_schema(tags=["Upstreams"])
class UpstreamTools(UpstreamView):
    @extend_schema("listTools", [PageQuery], responses=page_of(ToolSerializer))
    def get(self, request: Request, **path: str) -> Response:
        upstream, paging = self.upstream(), Paging(self)
        tools = queries.published_tools(upstream)
        following = [tool for tool in tools if tool.name > (paging.after or "")]
        rows = [tool_row(upstream, tool) for tool in following[: paging.limit + 1]]
        return paging.response(rows, "name", ToolSerializer)


def tool_row(upstream: Upstream, tool: Definition) -> SimpleNamespace:
    reason = not_cacheable_reason(upstream, tool)
    return SimpleNamespace(
        name=tool.name,
        title=tool.title,
        description=tool.description,
        annotations=tool.annotations,
        cacheable=reason is None,
        notCacheableReason=reason,
        policy=upstream.tool_policies.get(tool.name),
    )
