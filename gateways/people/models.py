from datetime import timedelta

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gateways.models import Gateway, Person, Tenant, random_hex

# How long an Authorization lasts while its code, or later its refresh token, goes unused.
CODE_LIFETIME = timedelta(minutes=5)
IDLE_LIFETIME = timedelta(days=30)


class Affiliation(models.Model):
    """A group that the identity provider last said a person is in."""

    person = models.ForeignKey(Person, models.CASCADE, related_name="affiliations")
    group = models.CharField(max_length=255, db_index=True)

    class Meta:
        ordering = ["group"]
        constraints = [models.UniqueConstraint(fields=["person", "group"], name="one_affiliation")]

    def __str__(self) -> str:
        return self.group


class TokenGroup(models.Model):
    """A group named in a person's access token. For listing only; it grants nothing."""

    person = models.ForeignKey(Person, models.CASCADE, related_name="token_groups")
    group = models.CharField(max_length=255, db_index=True)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["person", "group"], name="one_token_group")]

    def __str__(self) -> str:
        return self.group


class Confirmation(models.Model):
    """When the identity provider last confirmed a person, and the refresh token to ask again."""

    person = models.OneToOneField(Person, models.CASCADE, primary_key=True)
    at = models.DateTimeField()
    asked_at = models.DateTimeField()
    outage = models.BooleanField(default=False)  # whether it was down when last asked
    # Until then, one worker alone may spend the refresh token.
    claimed_until = models.DateTimeField(null=True)
    sealed_secrets = models.TextField(blank=True)  # its refresh token, encrypted

    def __str__(self) -> str:
        return f"{self.person} at {self.at}"


class SubjectGrant(models.Model):
    """A grant of one person, or of everyone in one of the issuer's groups."""

    gateway = models.ForeignKey(Gateway, models.CASCADE, related_name="subject_grants")
    issuer = models.CharField(max_length=512)
    person = models.ForeignKey(Person, models.CASCADE, null=True, related_name="grants")
    group = models.CharField(max_length=255, blank=True, db_index=True)
    actions = models.JSONField(default=list)
    tools = models.JSONField(null=True, blank=True)

    class Meta:
        verbose_name = "grant"
        constraints = [
            models.UniqueConstraint(fields=["gateway", "person"], name="one_grant_a_person"),
            models.UniqueConstraint(
                fields=["gateway", "issuer", "group"],
                condition=Q(person=None),
                name="one_grant_a_group",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.person or f'group {self.group}'} on {self.gateway}"


class Block(models.Model):
    """Denies a person access to one tenant, whatever their grants and roles."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="blocks")
    person = models.ForeignKey(Person, models.CASCADE, related_name="blocks")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "person"], name="one_block")]

    def __str__(self) -> str:
        return f"{self.person} in {self.tenant}"


class Authorization(models.Model):
    """A person's consent that one MCP client uses one Gateway. Its tokens end with it."""

    id = models.CharField(primary_key=True, max_length=32, default=random_hex)
    person = models.ForeignKey(Person, models.CASCADE, related_name="authorizations")
    gateway = models.ForeignKey(Gateway, models.CASCADE, related_name="authorizations")
    client_id = models.TextField()
    client_name = models.TextField()
    redirect_uri = models.TextField(blank=True)
    code_digest = models.CharField(max_length=64, unique=True)
    code_challenge = models.CharField(max_length=128)
    # How often tokens were issued: 0 until the code is used. A refresh token names its turn.
    turn = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    renewed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "client sign-in"

    def __str__(self) -> str:
        return f"{self.client_name} for {self.person}"
