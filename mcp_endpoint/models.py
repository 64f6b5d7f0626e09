from django.db import models

from gateways.models import Gateway

CALLS_PER_BLOCK = 16_384
# Leads the index by Gateway, so that a batch of calls is written to a few pages at its end and
# not to a page for each Gateway. A query uses that index only if it names the blocks.
BLOCK = models.Func("id", template=f"(%(expressions)s / {CALLS_PER_BLOCK})")


class LoggedCall(models.Model):
    """One tool call, without its arguments or result. It outlives what it names."""

    at = models.DateTimeField()
    trace_id = models.CharField(max_length=32)
    gateway_id = models.CharField(max_length=35)
    key_id = models.CharField(max_length=32)
    upstream_id = models.CharField(max_length=35)
    tool = models.TextField()
    outcome = models.CharField(max_length=64)
    error = models.TextField()
    cache = models.CharField(max_length=8)
    duration_us = models.BigIntegerField()
    upstream_us = models.BigIntegerField(null=True)
    request_bytes = models.IntegerField()
    response_bytes = models.IntegerField()
    saved_bytes = models.IntegerField()

    class Meta:
        indexes = [
            models.Index(BLOCK, "gateway_id", "id", name="call_by_gateway"),
            models.Index(fields=["trace_id"], name="call_by_trace"),
        ]

    def __str__(self) -> str:
        return f"{self.tool}: {self.outcome}"


class CallLogWriter(models.Model):
    """The last batch of calls that a worker committed, so that none is written a second time."""

    id = models.CharField(primary_key=True, max_length=32)
    batch = models.BigIntegerField()
    written_at = models.FloatField()  # Unix time

    def __str__(self) -> str:
        return f"Batch {self.batch} of {self.id}"


class Preferences(models.Model):
    """What a legacy client has set in its session. Most sessions have no row."""

    session = models.CharField(primary_key=True, max_length=16)
    gateway = models.ForeignKey(Gateway, models.CASCADE, related_name="+")
    caller_id = models.CharField(max_length=64, db_index=True)
    log_level = models.CharField(max_length=16, blank=True)
    uris = models.JSONField(default=list)  # of the resources it has subscribed to
    roots_revision = models.PositiveIntegerField(default=0)
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self) -> str:
        return f"Preferences of session {self.session}"


class CallTotal(models.Model):
    """The sums of a Gateway's calls in one minute, hour or day that took about equally long."""

    gateway_id = models.CharField(max_length=35)
    span = models.IntegerField()  # seconds
    start = models.BigIntegerField()  # Unix time
    band = models.SmallIntegerField()
    calls = models.BigIntegerField()
    duration_us = models.BigIntegerField()
    errors = models.BigIntegerField()
    hits = models.BigIntegerField()
    lookups = models.BigIntegerField()
    saved_by_search = models.BigIntegerField()
    saved_by_handles = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["gateway_id", "span", "start", "band"], name="one_total"
            )
        ]

    def __str__(self) -> str:
        return f"{self.calls} calls"


class UpstreamActivity(models.Model):
    """When an Upstream last answered a call and last failed one, in Unix time; 0 is never."""

    upstream_id = models.CharField(primary_key=True, max_length=35)
    answered_at = models.FloatField(default=0)
    failed_at = models.FloatField(default=0)
    error = models.TextField()

    def __str__(self) -> str:
        return self.upstream_id
