"""One tool's policy."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from gateways.api.fields import Document, Revision, Text
from gateways.api.schema import problems
from upstreams.actions import update_tool_policy
from upstreams.api.documents import DroppedPolicySerializer, ToolPolicySerializer
from upstreams.api.views import UpstreamView
from upstreams.models import Upstream
from upstreams.queries import find_tool, policy_revision
from upstreams.redaction_matches import first_matches


class ToolPolicyUpdate(Document):
    """A member that is left out stays as it is, and `null` removes it."""

    expectedRevision = Revision(
        source="revision", required=False, help_text="That of the policy, not of the Upstream."
    )

    def get_fields(self) -> dict[str, Any]:
        members = ToolPolicySerializer().get_fields()
        for member in members.values():
            member.allow_null = True
        return super().get_fields() | members


class RedactionPathStatus(Document):
    path = Text()
    firstMatchedAt = serializers.DateTimeField(required=False, help_text="Absent if it never has.")


class ToolPolicyStatus(Document):
    revision = Revision()
    policy = ToolPolicySerializer()
    redactionPaths = RedactionPathStatus(many=True)
    droppedToolPolicies = DroppedPolicySerializer(
        many=True, required=False, help_text="Only from a change."
    )


def policy_response(upstream: Upstream, tool: str, dropped: Any = None) -> Response:
    matches = first_matches(upstream).get(tool, {})
    status = {
        "revision": policy_revision(upstream, tool),
        "policy": upstream.policy_of(tool),
        "redactionPaths": [{"path": path, "firstMatchedAt": at} for path, at in matches.items()],
        "droppedToolPolicies": dropped or None,
    }
    return Response(ToolPolicyStatus(status).data)


@extend_schema(tags=["Upstreams"])
class ToolPolicyDetail(UpstreamView):
    @extend_schema("getToolPolicy", responses=ToolPolicyStatus)
    def get(self, request: Request, toolName: str, **path: str) -> Response:
        """The policy, and whether each of its redaction paths has ever matched."""
        find_tool(upstream := self.upstream(), toolName)
        return policy_response(upstream, toolName)

    @extend_schema(
        "updateToolPolicy",
        request=ToolPolicyUpdate,
        responses={200: ToolPolicyStatus} | problems(412, 423),
    )
    def patch(self, request: Request, toolName: str, **path: str) -> Response:
        """Change some members of one tool's policy, and leave the other tools' as they are."""
        upstream, members = self.upstream(), self.body(ToolPolicyUpdate)
        outcome = update_tool_policy(upstream, toolName, actor=self.actor, **members)
        return policy_response(outcome.upstream, toolName, outcome.dropped_policies)
