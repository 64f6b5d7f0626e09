"""The JSON shapes of Upstreams. Each registered kind adds its own member."""

from typing import Any

from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from gateways.api.derived_fields import StructDocument, setting
from gateways.api.fields import Choice, Document, Flag, Integer, Name, RateLimit, Revision, Text
from gateways.api.schema import ProblemSerializer
from gateways.core.errors import Faults
from gateways.core.json_pointer import pointer
from upstreams.kinds import KINDS
from upstreams.models import Upstream
from upstreams.naming import NAMESPACE_PATTERN
from upstreams.policies import ToolPolicy

NOT_CACHEABLE = ["DESTRUCTIVE", "NOT_READ_ONLY", "INVALID_ANNOTATION", "ALWAYS_FRESH"]


class ToolPolicySerializer(StructDocument):
    struct = ToolPolicy

    def validate(self, values: dict[str, Any]) -> Any:
        if not values:
            raise ValidationError("A policy must not be empty.")
        return super().validate(values)


class UpstreamSettings(Document):
    name = setting(Upstream.name, Name)
    enabled = setting(Upstream.enabled)
    timeoutSeconds = setting(Upstream.timeout_seconds)
    catalogUpdates = setting(Upstream.catalog_updates)
    rateLimit = RateLimit(source="calls_per_minute")
    toolPolicies = serializers.DictField(
        child=ToolPolicySerializer(), source="tool_policies", required=False
    )


class UpstreamCreate(UpstreamSettings):
    namespace = setting(
        Upstream.namespace,
        pattern=NAMESPACE_PATTERN,
        rule="Use lowercase letters and digits, with single hyphens between them.",
        required=False,
    )

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | kind_fields(required=True)


class UpstreamUpdate(UpstreamSettings):
    expectedRevision = Revision(source="revision")
    name = setting(Upstream.name, Name, required=False)

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | kind_fields(required=False)


def kind_fields(*, required: bool) -> dict[str, Any]:
    members = {kind.member: kind.request_document(required=False) for kind in KINDS.values()}
    return {"kind": Choice(list(KINDS), required=required), **members}


def rename_kind_member(values: dict[str, Any], kind_name: str) -> dict[str, Any]:
    """Rename the kind's own member to `config`, as the actions take it, and drop other kinds'."""
    own, members = KINDS[kind_name].member, {kind.member for kind in KINDS.values()}
    config = {"config": values[own]} if own in values else {}
    return {name: value for name, value in values.items() if name not in members} | config


def refuse_other_kinds(values: dict[str, Any], kind_name: str) -> None:
    others = (kind.member for kind in KINDS.values() if kind.name != kind_name)
    fault = f"Not for an Upstream of kind {kind_name}."
    Faults({pointer(member): fault for member in others if member in values}).raise_if_any()


def as_action_values(values: dict[str, Any], kind_name: str) -> dict[str, Any]:
    refuse_other_kinds(values, kind_name)
    return rename_kind_member(values, kind_name)


class WithheldTool(Document):
    name = Text()
    reason = Text()


class ActiveCatalog(Document):
    toolCount = Integer(source="tool_count")
    withheldTools = WithheldTool(source="withheld_tools", many=True, required=False)

    def to_representation(self, instance: Any) -> dict[str, Any]:
        members = super().to_representation(instance)
        return {name: value for name, value in members.items() if value != []}


class ChangedNames(Document):
    added = serializers.ListField(child=Text())
    removed = serializers.ListField(child=Text())
    changed = serializers.ListField(child=Text())


class PendingSummary(Document):
    revision = Revision()
    foundAt = serializers.DateTimeField(source="found_at")
    dismissed = Flag()
    added = serializers.ListField(child=Text(), source="summary.added", help_text="Tool names.")
    removed = serializers.ListField(child=Text(), source="summary.removed")
    changed = serializers.ListField(child=Text(), source="summary.changed")
    prompts = ChangedNames(source="summary.prompts", required=False)
    resources = ChangedNames(source="summary.resources", required=False)
    resourceTemplates = ChangedNames(source="summary.resourceTemplates", required=False)


class UpstreamSummary(Document):
    upstreamId = Text(source="id")
    name = Name()
    namespace = Text()
    enabled = Flag()
    revision = Revision()
    createdAt = serializers.DateTimeField(source="created_at")
    updatedAt = serializers.DateTimeField(source="updated_at")
    activeCatalog = ActiveCatalog(source="active_catalog", required=False)
    pendingCatalog = PendingSummary(source="pending_catalog", required=False)


class UnreadableUpstream(Document):
    upstreamId = Text()
    reason = Choice(["INVALID_STORED_METADATA"])


class UpstreamPageSerializer(Document):
    items = UpstreamSummary(many=True)
    nextCursor = Text(required=False)
    unreadable = UnreadableUpstream(many=True, required=False, help_text="Only on the first page.")


class CatalogFailure(ProblemSerializer):
    occurredAt = serializers.DateTimeField()
    authorizeUrl = Text(required=False, help_text="Where an administrator connects an account.")


class DroppedPolicySerializer(Document):
    tool = Text()
    reason = Choice(["NOT_IN_CATALOG", "NOT_CACHEABLE"])
    policy = ToolPolicySerializer()
    notCacheableReason = Choice(NOT_CACHEABLE, source="not_cacheable_reason", required=False)


class UpstreamSerializer(UpstreamSummary, UpstreamSettings):
    gatewayId = Text(source="gateway_id")
    kind = Text()
    checkedAt = serializers.DateTimeField(source="last_check.checked_at", required=False)
    checkError = Text(source="last_check.error", required=False, help_text="Of the last check.")
    initialCatalogFailure = CatalogFailure(required=False, help_text="Only from a create.")
    droppedToolPolicies = DroppedPolicySerializer(
        many=True, required=False, help_text="Only from a change."
    )

    def get_fields(self) -> dict[str, Any]:
        members = {kind.member: kind.response_document(required=False) for kind in KINDS.values()}
        return super().get_fields() | members

    def to_representation(self, instance: Upstream) -> dict[str, Any]:
        kind = KINDS[instance.kind]
        own = self.fields[kind.member].to_representation(kind.present(instance))
        return super().to_representation(instance) | {kind.member: own}


class ToolSerializer(Document):
    name = Text()
    title = Text(required=False)
    description = Text(required=False)
    annotations = serializers.DictField(required=False)
    cacheable = Flag()
    notCacheableReason = Choice(NOT_CACHEABLE, required=False)
    policy = ToolPolicySerializer(required=False)
