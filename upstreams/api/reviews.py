"""Checking a catalog, and reviewing what a check found."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.fields import Choice, Document, Revision, Text
from gateways.api.schema import problems
from gateways.core.errors import Problem
from upstreams.api.documents import PendingSummary, UpstreamSerializer
from upstreams.api.views import DISCOVERY_PROBLEMS, UpstreamView
from upstreams.catalog import actions
from upstreams.catalog.check import check_upstream
from upstreams.catalog.diff import CHANGE_TYPES, NAME_MEMBERS, pending_changes
from upstreams.queries import read_pending


class DifferenceSerializer(Document):
    pointer = Text(help_text="Where in the document (RFC 6901).")
    before = Text(required=False, help_text="JSON text. Absent for a new member.")
    after = Text(required=False, help_text="JSON text. Absent for a removed member.")


class CatalogChange(Document):
    list = Choice(list(NAME_MEMBERS), source="listing")
    name = Text()
    change = Choice(CHANGE_TYPES)
    differences = DifferenceSerializer(many=True)


class CatalogReview(PendingSummary):
    changes = CatalogChange(many=True)


class CatalogDecision(Document):
    pendingRevision = Revision(source="revision", help_text="Of the catalog that was reviewed.")


@extend_schema(tags=["Upstreams"])
class UpstreamCheck(UpstreamView):
    @extend_schema(
        "checkUpstream", request=None, responses={200: UpstreamSerializer} | DISCOVERY_PROBLEMS
    )
    def post(self, request: Request, **path: str) -> Response:
        """Look for changed definitions now, and hold or publish them as `catalogUpdates` says."""
        return Response(UpstreamSerializer(check_upstream(self.upstream())).data)


@extend_schema(tags=["Upstreams"])
class PendingCatalogDetail(UpstreamView):
    @extend_schema("getPendingCatalog", responses=CatalogReview)
    def get(self, request: Request, **path: str) -> Response:
        """How each definition differs from the one that agents have."""
        if not (pending := read_pending(self.upstream())):
            raise Problem(404, "resource-not-found", "No change to this catalog is pending.")
        changes = CatalogChange(pending_changes(pending), many=True)
        return Response({**PendingSummary(pending).data, "changes": changes.data})


@extend_schema(tags=["Upstreams"])
class PendingCatalogAcceptance(UpstreamView):
    @extend_schema(
        "acceptPendingCatalog",
        request=CatalogDecision,
        responses={200: UpstreamSerializer} | problems(409, 423),
    )
    def post(self, request: Request, **path: str) -> Response:
        """Publish the catalog as it was shown. The Upstream is not asked again."""
        upstream = self.upstream()
        actions.accept_pending(upstream, actor=self.actor, **self.body(CatalogDecision))
        return Response(UpstreamSerializer(self.upstream()).data)


@extend_schema(tags=["Upstreams"])
class PendingCatalogDismissal(UpstreamView):
    @extend_schema(
        "dismissPendingCatalog",
        request=CatalogDecision,
        responses={200: UpstreamSerializer} | problems(409, 423),
    )
    def post(self, request: Request, **path: str) -> Response:
        """Keep the published catalog, and ask for no review until the Upstream changes again."""
        upstream = self.upstream()
        actions.dismiss_pending(upstream, actor=self.actor, **self.body(CatalogDecision))
        return Response(UpstreamSerializer(self.upstream()).data)
