import hashlib
import hmac
import secrets
from typing import Self

from django.conf import settings
from django.core.validators import BaseValidator, MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.functional import cached_property

from gateways.core.errors import Problem
from gateways.core.paths import mcp_path

DEFAULT_TENANT = "default"
DEFAULT_DATABASE = "default"


def random_hex() -> str:
    return secrets.token_hex(16)


def new_gateway_id() -> str:
    return f"gw_{random_hex()}"


def between(least: int, most: int) -> list[BaseValidator]:
    return [MinValueValidator(least), MaxValueValidator(most)]


def token_digest(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


class Generation(models.Model):
    """A value that changes whenever cached records must be dropped. See gateways.freshness."""

    name = models.CharField(primary_key=True, max_length=32)
    value = models.CharField(max_length=32)

    def __str__(self) -> str:
        return self.name


class Tenant(models.Model):
    name = models.SlugField(unique=True, max_length=64)
    suspended = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @classmethod
    def operators(cls) -> Self:
        return cls.objects.get(name=DEFAULT_TENANT)

    @property
    def is_operators(self) -> bool:
        """The operator's own tenant may use the host's networks, databases and programs."""
        return self.name == DEFAULT_TENANT


class AdminToken(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="admin_tokens")
    name = models.CharField(max_length=64)
    digest = models.CharField(max_length=64, unique=True)
    # Who made it after a single sign-on. It works while they are an administrator.
    owner = models.ForeignKey("Person", models.CASCADE, null=True, related_name="admin_tokens")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="admin_token_name")]

    def __str__(self) -> str:
        return self.name


class ConsoleUser(models.Model):
    """A Django user's role in one tenant's console."""

    class Role(models.TextChoices):
        VIEWER = "VIEWER"
        ADMINISTRATOR = "ADMINISTRATOR"

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="console")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="console_users")
    role = models.CharField(max_length=16, choices=Role)

    def __str__(self) -> str:
        return self.user.get_username()


class EditableModel(models.Model):
    class Meta:
        abstract = True

    def assign(self, values: dict[str, object]) -> list[str]:
        """Set these fields, and return the names of those that changed."""
        changed = [name for name, value in values.items() if getattr(self, name) != value]
        for name in changed:
            setattr(self, name, values[name])
        return changed


class RevisionedModel(EditableModel):
    """A record under optimistic locking: a change must name its current revision."""

    revision = models.CharField(max_length=32, default=random_hex)
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True

    def require_revision(self, expected: str) -> None:
        if self.revision != expected:
            raise Problem(
                412,
                "revision-conflict",
                f"This {self._meta.verbose_name} was changed meanwhile. Read it again and retry.",
                currentRevision=self.revision,
            )

    def save_new_revision(self) -> None:
        self.revision = random_hex()
        self.updated_at = timezone.now()
        self.save()


class Gateway(RevisionedModel):
    class Mode(models.TextChoices):
        FULL = "FULL", "List every tool"
        SEARCH = "SEARCH", "Let agents search for tools"

    id = models.CharField(primary_key=True, max_length=35, default=new_gateway_id)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="gateways")
    name = models.CharField(max_length=128)
    description = models.TextField(max_length=1024, blank=True)
    tool_exposure_mode = models.CharField(max_length=8, choices=Mode, default=Mode.FULL.value)
    database_id = models.CharField(max_length=32, blank=True, default=DEFAULT_DATABASE)
    cache = models.BooleanField(default=True)
    # Part of every cache key, so that a new value retires all cached results.
    cache_epoch = models.CharField(max_length=32, default=random_hex, editable=False)
    compression = models.BooleanField(default=True)
    widen_output_schemas = models.BooleanField(default=False)
    max_tool_name_length = models.PositiveSmallIntegerField(default=64, validators=between(40, 64))
    instructions = models.TextField(max_length=16_384, blank=True)
    suspended = models.BooleanField(default=False)
    sign_in = models.BooleanField(default=True)
    caller_calls_per_minute = models.PositiveIntegerField(null=True, blank=True)

    class Meta:
        verbose_name = "Gateway"

    def __str__(self) -> str:
        return self.name

    @property
    def searches_tools(self) -> bool:
        return self.tool_exposure_mode == Gateway.Mode.SEARCH

    @property
    def mcp_endpoint(self) -> str:
        return settings.PUBLIC_URL + mcp_path(self.id)

    @property
    def is_suspended(self) -> bool:
        return self.suspended or self.tenant.suspended


class Person(models.Model):
    """A user of the identity provider. They belong to no tenant: grants decide what they use."""

    id = models.CharField(primary_key=True, max_length=32, default=random_hex)
    issuer = models.CharField(max_length=512)
    subject = models.CharField("user id", max_length=255)
    name = models.CharField(max_length=255, blank=True)
    email = models.CharField(max_length=255, blank=True)
    email_verified = models.BooleanField(default=False)
    # From the identity provider's refusal until their next sign-in.
    refused = models.BooleanField(default=False)
    # Their account for browser sessions, from their first sign-in with one.
    user = models.OneToOneField(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="person"
    )
    seen_at = models.DateTimeField("last seen", null=True)

    class Meta:
        verbose_name_plural = "people"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_person")]

    def __str__(self) -> str:
        return self.name or self.email or self.subject

    @property
    def identifier(self) -> str:
        """What an administrator enters to give them a grant."""
        return self.email if self.email_verified else self.subject


class AgentKey(EditableModel):
    """One secret of a key. See gateways.key_rotation."""

    id = models.CharField(primary_key=True, max_length=32, default=random_hex)
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="keys")
    name = models.CharField(max_length=64)
    digest = models.CharField(max_length=64)
    # Stays the same through rotation, so that a caller keeps its handles and sessions.
    caller_id = models.CharField(max_length=32, default=random_hex)
    owner = models.ForeignKey(Person, models.CASCADE, null=True, blank=True, related_name="keys")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)
    calls_per_minute = models.PositiveIntegerField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def listed_grants(self) -> "list[Grant]":
        """For lists to prefetch into: filling `grants` would copy a query for each key."""
        return list(self.grants.all())

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(self.digest, token_digest(token)) and not self.has_expired


class Grant(models.Model):
    key = models.ForeignKey(AgentKey, models.CASCADE, related_name="grants")
    gateway = models.ForeignKey(Gateway, models.CASCADE, related_name="grants")
    actions = models.JSONField(default=list)
    tools = models.JSONField(null=True, blank=True)  # see gateways.tool_rules

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{', '.join(self.actions)} on {self.gateway}"


class AuditEntry(models.Model):
    """One administrative change. It names what changed, never the values."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="audit_entries")
    at = models.DateTimeField(default=timezone.now)
    actor = models.TextField()
    action = models.CharField(max_length=32)
    target_type = models.CharField(max_length=64)
    target_id = models.TextField()
    target_name = models.TextField()
    changed = models.JSONField(default=list)

    class Meta:
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target_type} {self.target_name}"
