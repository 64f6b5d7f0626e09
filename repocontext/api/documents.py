"""The JSON shapes of repos, their credentials, gathers and traces."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from gateways.api.fields import Choice, ClearableText, Document, Flag, Integer, Name, Revision, Text
from repocontext.hotviews import VERSIONS
from repocontext.models import DAY_SECONDS, SLUG_PATTERN, Credential, Gather


class Slug(Text):
    def __init__(self, **options: Any) -> None:
        rule = "Use 1-64 lowercase letters and digits, with `.`, `_` or `-` between them."
        super().__init__(**{"pattern": SLUG_PATTERN, "rule": rule, **options})


class CredentialId(Text):
    def to_internal_value(self, data: Any) -> Any:
        own = self.context["tenant"].repo_credentials
        if credential := own.filter(pk=super().to_internal_value(data)).first():
            return credential
        raise ValidationError("There is no such credential.")


class BuildSettings(Document):
    target = ClearableText(max_length=128)
    buildArgs = serializers.DictField(
        child=Text(allow_blank=True, max_length=4096), source="build_args", required=False
    )


class RepoSettings(Document):
    slug = Slug()
    source = Text(max_length=2048)  # type: ignore[assignment]
    ref = ClearableText(max_length=255)
    intervalSeconds = Integer(
        source="interval_seconds",
        min_value=0,
        max_value=365 * DAY_SECONDS,
        required=False,
        help_text="0 turns scheduled gathers off.",
    )
    exclude = serializers.ListField(child=Text(max_length=512), max_length=200, required=False)
    builds = serializers.DictField(
        child=BuildSettings(), required=False, help_text="By the Dockerfile's path."
    )


class RepoCreate(RepoSettings):
    credentialId = CredentialId(source="credential", required=False, allow_null=True)
    webhookSecret = Text(source="webhook_secret", max_length=512, required=False, write_only=True)


class RepoUpdate(RepoCreate):
    expectedRevision = Revision(source="revision")
    slug = Slug(required=False)
    source = Text(max_length=2048, required=False)  # type: ignore[assignment]


class GatherCreate(Document):
    mode = Choice(Gather.Mode.values, required=False)


class GatherSerializer(Document):
    number = Integer()
    status = Choice(Gather.Status.values)
    trigger = Choice(Gather.Trigger.values)
    mode = Choice(Gather.Mode.values)
    commit = Text(required=False)
    error = Text(required=False)
    queuedAt = serializers.DateTimeField(source="queued_at")
    startedAt = serializers.DateTimeField(source="started_at", required=False)
    finishedAt = serializers.DateTimeField(source="finished_at", required=False)


class RepoSerializer(RepoSettings):
    repoId = Text(source="id")
    credentialId = Text(source="credential_id", required=False)
    webhookUrl = Text(source="webhook_url")
    webhookSecret = Text(
        source="generated_secret", required=False, help_text="Only from a create that sent none."
    )
    currentGather = GatherSerializer(source="current", required=False)
    nextGatherAt = serializers.DateTimeField(source="next_gather_at", required=False)
    revision = Revision()
    createdAt = serializers.DateTimeField(source="created_at")
    updatedAt = serializers.DateTimeField(source="updated_at")


class ContextQuery(serializers.Serializer[Any]):
    views = serializers.CharField(required=False, help_text="Names, separated by commas.")
    task = serializers.CharField(required=False)

    def validate_views(self, text: str) -> list[str]:
        if not set(names := text.split(",")) <= VERSIONS.keys():
            raise ValidationError(f"Choose from: {', '.join(VERSIONS)}.")
        return names


class RepoContextSerializer(Document):
    repo = Text()
    gather = Integer()
    commit = Text()
    source = Choice(["hot", "cold"])  # type: ignore[assignment]
    views = serializers.DictField(child=serializers.DictField())


@extend_schema_field({"type": "array", "items": {}})
class LongList(serializers.Field[list[Any], list[Any], list[Any], Any]):
    """Checked in one pass: a trace can list hundreds of thousands of files."""

    def __init__(self, item: Any, rule: str) -> None:
        super().__init__(default=list)
        self.item, self.rule = item, rule

    def to_internal_value(self, data: Any) -> list[Any]:
        try:
            return msgspec.convert(data, list[self.item])  # type: ignore[name-defined]
        except msgspec.ValidationError:
            raise ValidationError(f"Must be a list of {self.rule}.") from None


class TraceCreate(Document):
    commit = Text(pattern="[0-9a-f]{7,64}", rule="Must be a commit id, in lowercase hex.")
    dockerfile = Text(max_length=1024, required=False, allow_null=True)
    scenario = Name(default="default")
    executed = LongList(str | list[str], "strings, or of lists of strings")
    libraries = LongList(str, "strings")
    files = LongList(str, "strings")
    ports = LongList(int | str, "numbers or strings")


class TraceSerializer(Document):
    commit = Text()
    scenario = Text()
    uploadedAt = serializers.DateTimeField(source="uploaded_at")
    gather = GatherSerializer(help_text="The gather that takes it in.")


class CredentialSettings(Document):
    name = Name()
    host = Text(pattern="[A-Za-z0-9_.:-]{1,255}", rule="Give a host name, such as github.com.")
    username = ClearableText(max_length=128)
    hostKey = ClearableText(source="host_key", max_length=16_384)


class CredentialCreate(CredentialSettings):
    token = Text(max_length=4096, required=False, write_only=True)
    sshKey = Text(source="ssh_key", max_length=16_384, required=False, write_only=True)


class CredentialUpdate(CredentialCreate):
    expectedRevision = Revision(source="revision")

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        fields["name"].required = fields["host"].required = False
        return fields


class CredentialSerializer(CredentialSettings):
    credentialId = Text(source="id")
    kind = Choice(Credential.Kind.values)
    revision = Revision()
    createdAt = serializers.DateTimeField(source="created_at")
    updatedAt = serializers.DateTimeField(source="updated_at")


class DeliveryAnswer(Document):
    queued = Flag()
    number = Integer(required=False, help_text="Of the gather, when one was queued.")
    reason = Text(required=False, help_text="Why none was.")
