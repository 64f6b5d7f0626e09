from django.conf import settings
from django.db import models
from django.utils import timezone

from gateways.models import Person, random_hex
from upstreams.models import Upstream


class Connection(models.Model):
    """One caller's account at an Upstream. Connecting again makes a new one."""

    id = models.CharField(primary_key=True, max_length=32, default=random_hex)
    upstream = models.ForeignKey(Upstream, models.CASCADE, related_name="connections")
    terms = models.CharField(max_length=64)  # see `consent_digest_of`
    # A person's id, a key's `caller_id`, or a stand-in for a console user who is no person.
    caller_id = models.CharField(max_length=32, db_index=True)
    discovers = models.BooleanField(default=False)
    # Who signed in at the Upstream, and so whose account it is.
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    person = models.ForeignKey(Person, models.CASCADE, null=True, related_name="connections")
    sealed_client = models.TextField()
    sealed_tokens = models.TextField()
    # Until then, one worker alone may spend the refresh token.
    claimed_until = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    renewed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "Upstream connection"
        constraints = [
            models.UniqueConstraint(fields=["upstream", "caller_id"], name="one_connection")
        ]

    def __str__(self) -> str:
        return f"{self.account_holder} at {self.upstream}"

    @property
    def account_holder(self) -> str:
        return str(self.person or self.user)


class Registration(models.Model):
    """The client that the gateway last registered with an Upstream's authorization server."""

    upstream = models.OneToOneField(Upstream, models.CASCADE, primary_key=True)
    purpose = models.CharField(max_length=64)  # a digest of all that it was registered for
    sealed_client = models.TextField()
    expires_at = models.FloatField(null=True)

    def __str__(self) -> str:
        return f"client of {self.upstream}"


class Attempt(models.Model):
    """An authorization request whose user has not returned to the callback yet."""

    state_digest = models.CharField(primary_key=True, max_length=64)
    upstream = models.ForeignKey(Upstream, models.CASCADE, related_name="+")
    terms = models.CharField(max_length=64)
    caller_id = models.CharField(max_length=32, blank=True)  # as in the connect link
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    issuer = models.TextField()
    names_issuer = models.BooleanField()  # whether the answer must carry `iss`
    sealed_client = models.TextField()
    sealed_verifier = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.user} connecting to {self.upstream}"
