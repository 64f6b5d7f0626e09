"""Updates people's records from the identity provider's claims."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gateways.actions.people import block_person, get_or_create_account
from gateways.audit import record_change
from gateways.freshness import invalidating_transaction
from gateways.models import ConsoleUser, Person, Tenant
from gateways.people.emails import placeholders_for
from gateways.people.models import Affiliation, Confirmation, TokenGroup
from gateways.people.permissions import groups_of, people_of
from gateways.signin.idp.claims import Identity

PROVIDER_ACTOR = "the identity provider"  # as an actor in the audit trail
SEEN_PRECISION = timedelta(minutes=10)


def get_or_create_person(identity: Identity) -> Person:
    """A new person takes over the placeholder for their verified email address, with its id."""
    issuer = settings.OIDC_ISSUER
    known = Person.objects.filter(issuer=issuer, subject=identity.subject)
    if person := known.first():
        return person
    if identity.email_verified and placeholders_for(issuer, identity.email):
        with invalidating_transaction():
            if not known.exists() and (placeholders := placeholders_for(issuer, identity.email)):
                audit_placeholder_match(placeholders[0])
                mark_seen(placeholders[0], subject=identity.subject)
    return Person.objects.get_or_create(issuer=issuer, subject=identity.subject)[0]


def sync_token_holder(identity: Identity) -> Person:
    """Update the person for the People page. Their permissions come from the token itself."""
    person = get_or_create_person(identity)
    # The claims of a browser sign-in take precedence: access tokens often carry fewer claims.
    if Confirmation.objects.filter(person=person).exists():
        mark_seen(person)
        if identity.email_verified and identity.email == person.email:
            sync_profile(person, identity._replace(name=person.name))
    else:
        if identity.groups != groups_of(person):
            replace_groups(person, identity.groups)
        sync_profile(person, identity)
    record_token_groups(person, identity.groups)
    return person


def sync_profile(person: Person, identity: Identity) -> None:
    """Update the name and email, and apply the grants and blocks of that address's placeholder."""
    is_new_address, verified = identity.email != person.email, identity.email_verified
    mark_seen(person, name=identity.name, email=identity.email, email_verified=verified)
    if not (verified or is_new_address):
        return
    for placeholder in placeholders_for(person.issuer, identity.email):
        if verified:
            merge_placeholder(placeholder, person)
        else:
            for block in placeholder.blocks.all():
                block_person(block.tenant, person, actor=PROVIDER_ACTOR)


def mark_seen(person: Person, **values: Any) -> None:
    values = {name: value for name, value in values.items() if value != getattr(person, name)}
    now = timezone.now()
    if values or person.seen_at is None or now - person.seen_at > SEEN_PRECISION:
        Person.objects.filter(pk=person.pk).update(seen_at=now, **values)
        person.refresh_from_db()


def record_token_groups(person: Person, groups: frozenset[str]) -> None:
    recent = person.token_groups.filter(seen_at__gt=timezone.now() - timedelta(days=1))
    stale = groups.difference(recent.values_list("group", flat=True))
    TokenGroup.objects.bulk_create(
        [TokenGroup(person=person, group=group) for group in sorted(stale)],
        update_conflicts=True,
        unique_fields=["person", "group"],
        update_fields=["seen_at"],
    )


@transaction.atomic
def replace_groups(person: Person, groups: frozenset[str]) -> None:
    person.affiliations.exclude(group__in=groups).delete()
    rows = [Affiliation(person=person, group=group) for group in sorted(groups)]
    Affiliation.objects.bulk_create(rows, ignore_conflicts=True)


@invalidating_transaction()
def merge_placeholder(placeholder: Person, person: Person) -> None:
    """Where both have a grant on a Gateway, or a console role, the person's own stays."""
    if not Person.objects.filter(pk=placeholder.pk, seen_at=None).exists():
        return  # another worker was first
    audit_placeholder_match(placeholder)
    placeholder.grants.exclude(gateway__in=person.grants.values("gateway")).update(person=person)
    placeholder.keys.update(owner=person)
    member = ConsoleUser.objects.filter(user__person=placeholder).first()
    User.objects.filter(person=placeholder).delete()
    if member:
        role = {"tenant": member.tenant, "role": member.role}
        ConsoleUser.objects.get_or_create(role, user=get_or_create_account(person))
    blocked = Q(blocks__person=placeholder) | Q(blocks__person=person)
    for tenant in Tenant.objects.filter(blocked).distinct():
        block_person(tenant, person, actor=PROVIDER_ACTOR)
    placeholder.delete()


def audit_placeholder_match(placeholder: Person) -> None:
    for tenant in Tenant.objects.all():
        if people_of(tenant).filter(pk=placeholder.pk).exists():
            record_change(tenant, PROVIDER_ACTOR, "changed", placeholder, ["subject"])
