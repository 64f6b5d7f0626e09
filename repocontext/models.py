"""Repos, their credentials and traces, and the record of each gather."""

from django.conf import settings
from django.db import models
from django.utils import timezone

from gateways.core.encryption import decrypt
from gateways.core.paths import CONTROL_PLANE
from gateways.models import RevisionedModel, Tenant, random_hex

REPOS = "repos"  # the generation that changes with what agents can read of a repo
SLUG_PATTERN = "[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?"
DAY_SECONDS = 86_400


def new_repo_id() -> str:
    return f"repo_{random_hex()}"


def new_credential_id() -> str:
    return f"cred_{random_hex()}"


class Credential(RevisionedModel):
    """A token or an ssh key that many repos can share. It is only ever sent to `host`."""

    class Kind(models.TextChoices):
        TOKEN = "TOKEN", "Token, for https"
        SSH_KEY = "SSH_KEY", "Key, for ssh"

    id = models.CharField(primary_key=True, max_length=37, default=new_credential_id)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="repo_credentials")
    name = models.CharField(max_length=128)
    host = models.CharField(max_length=255)
    kind = models.CharField(max_length=8, choices=Kind)
    username = models.CharField(max_length=128, blank=True)
    host_key = models.TextField(blank=True)
    sealed_secrets = models.TextField()

    class Meta:
        verbose_name = "repo credential"

    def __str__(self) -> str:
        return self.name

    def secrets(self) -> dict[str, str]:
        """`token` or `ssh_key`. Raises UnreadableSecrets."""
        return decrypt(self.sealed_secrets)


class Repo(RevisionedModel):
    id = models.CharField(primary_key=True, max_length=37, default=new_repo_id)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="repos")
    slug = models.CharField(max_length=64)
    source = models.TextField()
    ref = models.CharField(max_length=255, blank=True)  # empty for the source's HEAD
    credential = models.ForeignKey(
        Credential, models.PROTECT, related_name="repos", null=True, blank=True
    )
    interval_seconds = models.PositiveIntegerField(default=DAY_SECONDS)  # 0 for no schedule
    exclude = models.JSONField(default=list, blank=True)
    builds = models.JSONField(default=dict, blank=True)  # {Dockerfile: {target, build_args}}
    sealed_secrets = models.TextField()
    # The command line named this source, so it may lie outside REPO_ROOTS.
    any_folder = models.BooleanField(default=False)

    current = models.ForeignKey("Gather", models.SET_NULL, related_name="+", null=True, blank=True)
    resolved_ref = models.TextField(blank=True)
    library_digest = models.CharField(max_length=64, blank=True)  # as the latest gather saw it
    next_gather_at = models.DateTimeField(null=True, blank=True, db_index=True)
    claim = models.CharField(max_length=32, blank=True)
    heartbeat_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "slug"], name="repo_slug")]

    def __str__(self) -> str:
        return self.slug

    @property
    def webhook_url(self) -> str:
        return f"{settings.PUBLIC_URL}{CONTROL_PLANE}/repos/{self.id}/webhook"

    def webhook_secret(self) -> str:
        """Raises UnreadableSecrets."""
        return decrypt(self.sealed_secrets)["webhook"]


class Gather(models.Model):
    class Status(models.TextChoices):
        QUEUED = "QUEUED"
        RUNNING = "RUNNING"
        PUBLISHED = "PUBLISHED"
        FAILED = "FAILED"
        SUPERSEDED = "SUPERSEDED"

    class Trigger(models.TextChoices):
        MANUAL = "MANUAL"
        SCHEDULE = "SCHEDULE"
        WEBHOOK = "WEBHOOK"
        CHANGE = "CHANGE"  # of the repo's settings, its traces or the skill library
        REPAIR = "REPAIR"  # its artifact could not be read

    class Mode(models.TextChoices):
        """From the least thorough to the most."""

        CACHED_ONLY = "cached_only"
        INCREMENTAL = "incremental"
        FORCE = "force"

    UNFINISHED = (Status.QUEUED, Status.RUNNING)

    repo = models.ForeignKey(Repo, models.CASCADE, related_name="gathers")
    number = models.PositiveIntegerField()
    trigger = models.CharField(max_length=16, choices=Trigger)
    mode = models.CharField(max_length=16, choices=Mode)
    status = models.CharField(max_length=16, choices=Status, default="QUEUED", db_index=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    commit = models.CharField(max_length=64, blank=True)
    error = models.TextField(blank=True)
    queued_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    # The status that it will have after the lease. Written together with all the fields below.
    outcome = models.CharField(max_length=16, choices=Status, blank=True)
    stamp = models.CharField(max_length=32, blank=True)
    seen_commit = models.CharField(max_length=64, blank=True)
    # A failed gather carries these over from the last good one.
    manifest = models.JSONField(null=True, blank=True)
    gathered_at = models.DateTimeField(null=True, blank=True)
    labels = models.TextField(blank=True)  # each between spaces, to be searched in any database

    class Meta:
        constraints = [models.UniqueConstraint(fields=["repo", "number"], name="gather_number")]

    def __str__(self) -> str:
        return f"Gather {self.number} of {self.repo}"

    @property
    def is_stale(self) -> bool:
        return " stale " in self.labels

    def labelled(self, kind: str) -> list[str]:
        """The names in its labels of one kind: `language` or `risk_flag`."""
        labels = (label.partition(":") for label in self.labels.split())
        return [name for of_kind, _, name in labels if of_kind == kind]


class CachedOutput(models.Model):
    """The probe cache's index."""

    repo = models.ForeignKey(Repo, models.CASCADE, related_name="cached_outputs")
    key = models.CharField(max_length=64)
    record = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["repo", "key"], name="cached_output_key")]

    def __str__(self) -> str:
        return self.key


class Trace(models.Model):
    repo = models.ForeignKey(Repo, models.CASCADE, related_name="traces")
    commit = models.CharField(max_length=64)
    scenario = models.TextField()
    blob = models.CharField(max_length=64)
    uploaded_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.scenario


class Delivery(models.Model):
    """A webhook delivery that has been acted on."""

    repo = models.ForeignKey(Repo, models.CASCADE, related_name="deliveries")
    name = models.CharField(max_length=128)
    received_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["repo", "name"], name="delivery_name")]

    def __str__(self) -> str:
        return self.name
