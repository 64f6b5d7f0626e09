from django.conf import settings
from django.db import migrations
from django.db.migrations.state import StateApps
from django.db.models import Q
from django.utils import timezone


def assign_token_owners(apps: StateApps, schema_editor: object) -> None:
    """The audit trail says who made each admin token."""
    people = apps.get_model("gateways", "Person").objects.filter(issuer=settings.OIDC_ISSUER)
    creations = apps.get_model("gateways", "AuditEntry").objects.filter(
        action="created", target_type="admin token", actor__startswith="user "
    )
    tokens = apps.get_model("gateways", "AdminToken").objects
    for entry in creations:
        # A user who joined later has only the name of the one who made the token.
        owner = people.filter(
            user__username=entry.actor.removeprefix("user "), user__date_joined__lte=entry.at
        ).first()
        tokens.filter(tenant=entry.tenant_id, pk=entry.target_id).update(owner=owner)


def extend_blocks_by_email(apps: StateApps, schema_editor: object) -> None:
    """A block on an email address did not reach the people who sign in with it."""
    blocks, now = apps.get_model("signin", "Block").objects, timezone.now()
    people = apps.get_model("gateways", "Person").objects.exclude(seen_at=None)
    for block in blocks.filter(person__seen_at=None, person__subject__contains="@"):
        for person in people.filter(issuer=block.person.issuer, email__iexact=block.person.subject):
            blocks.get_or_create(tenant=block.tenant, person=person)
            person.authorizations.filter(gateway__tenant=block.tenant).delete()
            live = Q(expires_at=None) | Q(expires_at__gt=now)
            person.keys.filter(live, tenant=block.tenant).update(expires_at=now)


class Migration(migrations.Migration):
    dependencies = [("signin", "0002_token_groups_and_outages")]

    operations = [
        migrations.RunPython(step, migrations.RunPython.noop)
        for step in (assign_token_owners, extend_blocks_by_email)
    ]
