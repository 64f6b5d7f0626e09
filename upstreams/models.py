from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec
from django.db import models
from django.utils import timezone

from gateways.core.encryption import decrypt
from gateways.models import Gateway, RevisionedModel, Tenant, between, random_hex
from upstreams.naming import MAX_NAMESPACE_LENGTH
from upstreams.policies import EMPTY_POLICY, Policies, ToolPolicy


def new_upstream_id() -> str:
    return f"up_{random_hex()}"


class CatalogUpdates(models.TextChoices):
    """Whether a changed catalog that a check finds is held for review or published at once."""

    REVIEW = "REVIEW"
    AUTO = "AUTO"


class PoliciesField(models.JSONField):
    """A JSON column that is read as `Policies`."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        stored = super().from_db_value(value, expression, connection)
        # A damaged value is left for `is_readable` to find, so that its row can still be deleted.
        with suppress(msgspec.ValidationError):
            return msgspec.convert(stored, Policies)
        return stored

    def get_prep_value(self, value: Any) -> Any:
        return msgspec.to_builtins(value)

    def deconstruct(self) -> Any:
        """Migrations and restores see the plain JSON, whatever `ToolPolicy` becomes."""
        name, _, arguments, options = super().deconstruct()
        return name, "django.db.models.JSONField", arguments, options


class Upstream(RevisionedModel):
    id = models.CharField(primary_key=True, max_length=35, default=new_upstream_id)
    gateway = models.ForeignKey(Gateway, models.PROTECT, related_name="upstreams")
    kind = models.CharField(max_length=32)
    name = models.CharField(max_length=128)
    namespace = models.CharField(max_length=MAX_NAMESPACE_LENGTH)
    enabled = models.BooleanField(default=True)
    timeout_seconds = models.PositiveIntegerField(default=60, validators=between(1, 3600))
    catalog_updates = models.CharField(
        max_length=8, choices=CatalogUpdates, default=CatalogUpdates.REVIEW
    )
    calls_per_minute = models.PositiveIntegerField(null=True, blank=True)
    tool_policies: Policies = PoliciesField(  # type: ignore[assignment]
        default=dict, blank=True
    )
    # A handle records these when it is made, and ends for good when either is renewed.
    handle_epoch = models.CharField(max_length=32, default=random_hex, blank=True, editable=False)
    tool_handle_epochs = models.JSONField(default=dict, blank=True, editable=False)
    # The kind's configuration: the part that may be shown, and the encrypted part.
    settings = models.JSONField(default=dict, blank=True)
    sealed_secrets = models.TextField(blank=True)

    class Meta:
        verbose_name = "Upstream"
        constraints = [
            models.UniqueConstraint(fields=["gateway", "namespace"], name="upstream_namespace")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def tenant(self) -> Tenant:
        return self.gateway.tenant

    @property
    def active_catalog(self) -> "Catalog | None":
        return getattr(self, "catalog", None)

    @property
    def pending_catalog(self) -> "PendingCatalog | None":
        """The catalog that waits for review, unless it was dismissed."""
        pending: PendingCatalog | None = getattr(self, "pending", None)
        return pending if pending and not pending.dismissed else None

    def policy_of(self, tool: str) -> ToolPolicy:
        return self.tool_policies.get(tool, EMPTY_POLICY)

    @cached_property
    def redacted_tools(self) -> frozenset[str]:
        return frozenset(name for name, policy in self.tool_policies.items() if policy.redact)

    @cached_property
    def redaction_paths(self) -> tuple[str, ...]:
        """The redaction paths of all its tools together."""
        policies = self.tool_policies.values()
        return tuple(sorted({path for policy in policies for path in policy.redact}))

    def renew_handle_epochs(self, before: "Upstream", *, shares_paths: bool) -> None:
        """End the handles that hold what agents may no longer get."""
        # A new catalog may have renewed some since this row was read.
        self.handle_epoch, self.tool_handle_epochs = before.handle_epoch, before.tool_handle_epochs
        if before.enabled and not self.enabled:
            self.handle_epoch, self.tool_handle_epochs = random_hex(), {}
        for tool, policy in self.tool_policies.items():
            earlier = before.policy_of(tool)
            is_switched_off = earlier.is_enabled and not policy.is_enabled
            new_paths = set(policy.redact) - set(earlier.redact)
            if new_paths and shares_paths:
                self.handle_epoch = random_hex()
            elif new_paths or is_switched_off:
                self.tool_handle_epochs[tool] = random_hex()

    def handle_epoch_of(self, tool: str) -> str:
        return self.handle_epoch + str(self.tool_handle_epochs.get(tool, ""))

    def offers(self, capability: str) -> bool:
        """Whether the server declared this capability when its catalog was discovered."""
        catalog = self.active_catalog
        return catalog is not None and capability in catalog.server.get("capabilities", ())

    def secrets(self) -> dict[str, str]:
        """Raises UnreadableSecrets."""
        return decrypt(self.sealed_secrets)


class BaseCatalog(models.Model):
    """The columns that a published and a pending catalog share."""

    revision = models.CharField(max_length=32, default=random_hex)
    # The definitions as received. Text, because a JSON column would reorder their members.
    tools = models.TextField()
    tool_count = models.PositiveIntegerField()
    # Its prompts, resources and resource templates: a JSON object of lists.
    offerings = models.TextField(default="{}")
    withheld_tools = models.JSONField(default=list)
    server = models.JSONField(default=dict)

    class Meta:
        abstract = True

    def contents(self) -> dict[str, Any]:
        parts = ("tools", "tool_count", "offerings", "withheld_tools", "server")
        return {part: getattr(self, part) for part in parts}


class Catalog(BaseCatalog):
    """The published catalog, which agents see. A new publication replaces it whole."""

    upstream = models.OneToOneField(Upstream, models.CASCADE, primary_key=True)
    published_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.tool_count} tools of {self.upstream}"


class PendingCatalog(BaseCatalog):
    """Held for review. It lasts only as long as the catalog that it was compared with."""

    upstream = models.OneToOneField(
        Upstream, models.CASCADE, primary_key=True, related_name="pending"
    )
    summary = models.JSONField()
    found_at = models.DateTimeField(default=timezone.now)
    # Kept after a dismissal, so that the next check does not raise the same changes.
    dismissed = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"changes to {self.upstream}"


class CatalogCheck(models.Model):
    """The last and next check of a catalog. Only administrators write the Upstream's own row."""

    upstream = models.OneToOneField(
        Upstream, models.CASCADE, primary_key=True, related_name="last_check"
    )
    due_at = models.DateTimeField(db_index=True)
    checked_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"check of {self.upstream}"


class RedactionMatch(models.Model):
    """When one of a tool's redaction paths first selected something in a result."""

    # Of the Upstream, tool and path, which together may be too long for an index.
    digest = models.CharField(primary_key=True, max_length=64)
    upstream = models.ForeignKey(Upstream, models.CASCADE, related_name="redaction_matches")
    tool = models.TextField()
    path = models.TextField()
    matched_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.path} in {self.tool}"
