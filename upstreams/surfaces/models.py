import secrets
from functools import lru_cache

import msgspec
from django.db import models
from django.db.models.functions import Now

from upstreams.surfaces.datamodel.entities import IndexShape


class Follower(models.Model):
    """The claim on the job that keeps one Surface's indexes current."""

    upstream = models.OneToOneField(
        "upstreams.Upstream", models.CASCADE, primary_key=True, related_name="follower"
    )
    token = models.CharField(max_length=32, default="")
    heartbeat_at = models.DateTimeField(db_default=Now())
    error = models.TextField(default="")

    def __str__(self) -> str:
        return f"Follower of {self.pk}"


def new_table_name() -> str:
    return f"surface_{secrets.token_hex(10)}"


class EntityIndex(models.Model):
    # Outlives its Surface until the job worker drops the tables, so a delete never waits for that.
    follower = models.ForeignKey(Follower, models.DO_NOTHING, db_constraint=False)
    entity = models.CharField(max_length=100)
    shape_json = models.TextField()
    table = models.CharField(max_length=32, unique=True, default=new_table_name)
    records = models.BigIntegerField(default=0)
    skipped = models.BigIntegerField(default=0)
    unreadable = models.BigIntegerField(db_default=0, default=0)  # of the skipped
    sub_keys = models.BigIntegerField(db_default=0, default=0)
    orphans = models.BigIntegerField(db_default=0, default=0)  # of the sub-keys
    mistyped = models.BigIntegerField(db_default=0, default=0)  # of the records
    mistyped_by_field = models.JSONField(db_default={}, default=dict)
    # It held every change made before this moment. Null until first built.
    synced_at = models.DateTimeField(null=True)
    catching_up = models.BooleanField(default=True)

    def __str__(self) -> str:
        return f"Index of {self.entity}"

    @property
    def shape(self) -> IndexShape:
        return _decode_shape(self.shape_json)


@lru_cache(maxsize=1024)
def _decode_shape(text: str) -> IndexShape:
    return msgspec.json.decode(text, type=IndexShape)


class SkippedRecord(models.Model):
    """A key that matches an entity's template and is not among its records."""

    class Kind(models.TextChoices):
        OTHER_DATA = "OTHER_DATA"
        UNREADABLE = "UNREADABLE"
        SUB_KEY = "SUB_KEY"
        ORPHAN = "ORPHAN"  # a sub-key that may be a record

    index = models.ForeignKey(EntityIndex, models.CASCADE, related_name="misfits")
    key = models.BinaryField()
    reason = models.TextField()
    kind = models.CharField(max_length=16, choices=Kind, db_default=Kind.OTHER_DATA.value)
    parent = models.BinaryField(null=True)  # of a sub-key that is an orphan without it

    class Meta:
        constraints = [models.UniqueConstraint("index", "key", name="one_skip_per_key")]
        indexes = [
            models.Index(fields=["index", "kind", "parent"], name="skips_by_parent"),
        ]

    def __str__(self) -> str:
        return bytes(self.key).decode(errors="backslashreplace")
