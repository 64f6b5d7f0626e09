"""Records a sign-in, and later uses its refresh token to confirm that the account still exists."""

import logging
import time
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta

from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from gateways.actions.people import end_authorization
from gateways.core.claims import Claim, ClaimLost
from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt
from gateways.core.outbound.fetch import FetchFailed, HostUnavailable
from gateways.freshness import invalidating_transaction
from gateways.models import Person
from gateways.people.models import Confirmation
from gateways.people.permissions import groups_of
from gateways.signin.idp.claims import BadToken, Identity
from gateways.signin.idp.id_tokens import refreshed_identity
from gateways.signin.idp.person_sync import (
    PROVIDER_ACTOR,
    get_or_create_person,
    replace_groups,
    sync_profile,
)
from gateways.signin.idp.provider import provider
from gateways.signin.idp.refresh_errors import RefreshRefused

logger = logging.getLogger(__name__)

REFRESH_AFTER = timedelta(minutes=30)
RETRY_AFTER = timedelta(seconds=30)
CLAIM_LIFETIME = timedelta(minutes=1)  # longer than the requests of one refresh
POLL_SECONDS = 0.1
CONFIRMATION_LIFETIME = timedelta(minutes=90)
OUTAGE_LIFETIME = timedelta(hours=24)


def record_sign_in(identity: Identity, refresh_token: str | None = None) -> Person:
    person = get_or_create_person(identity)
    if identity.groups != groups_of(person):
        # Workers drop their records only if a token of this person depends on the old groups.
        with invalidating_transaction() if person.authorizations.exists() else nullcontext():
            replace_groups(person, identity.groups)
    sync_profile(person, identity)
    now = timezone.now()
    values = {"at": now, "asked_at": now, "outage": False, **refresh_token_column(refresh_token)}
    Confirmation.objects.update_or_create(values, person=person)
    if person.refused:
        with invalidating_transaction():
            Person.objects.filter(pk=person.pk).update(refused=False)
    return person


def refresh_token_column(refresh_token: str | None) -> dict[str, str]:
    """The update that stores a new refresh token. Without one, the stored token is kept."""
    if not refresh_token:
        return {}
    return {"sealed_secrets": encrypt({"refresh_token": str(refresh_token)})}


def confirmed_until(person: Person) -> datetime | None:
    """When the person's confirmation expires, or None if it has.

    Reconfirms first if that is due, which also updates their groups.
    """
    reconfirm(person)
    confirmation = confirmations().filter(person=person).first()
    if confirmation is None:
        return None
    deadline = confirmation.at + (OUTAGE_LIFETIME if confirmation.outage else CONFIRMATION_LIFETIME)
    return deadline if deadline > timezone.now() else None


def has_refresh_token(person: Person) -> bool:
    """Whether a later refresh may still confirm the person."""
    return confirmations().filter(person=person).exclude(sealed_secrets="").exists()


def confirmations() -> QuerySet[Confirmation]:
    return Confirmation.objects.filter(person__issuer=settings.OIDC_ISSUER)


def due_confirmations() -> QuerySet[Confirmation]:
    now = timezone.now()
    due = confirmations().filter(at__lt=now - REFRESH_AFTER, asked_at__lt=now - RETRY_AFTER)
    return due.exclude(sealed_secrets="") if settings.OIDC_CLIENT_ID else due.none()


def reconfirm(person: Person) -> None:
    """Refresh if it is due. A refresh token may work only once, so other workers wait."""
    row = Confirmation.objects.filter(person=person)
    while due_confirmations().filter(person=person).exists():
        now = timezone.now()
        free = row.filter(asked_at__lt=now - RETRY_AFTER).exclude(claimed_until__gt=now)
        until = now + CLAIM_LIFETIME
        if not free.update(claimed_until=until):
            time.sleep(POLL_SECONDS)
            continue
        claim = Claim(row.filter(claimed_until=until), claimed_until=until)
        try:
            with suppress(ClaimLost):
                refresh_person(person, row.get(), claim)
        finally:
            claim.row.update(claimed_until=None, asked_at=timezone.now())


def refresh_person(person: Person, confirmation: Confirmation, claim: Claim) -> None:
    """Raises ClaimLost for a failure that may only mean another worker spent the token."""
    # A sign-in in the meantime is newer than whatever becomes of this refresh token.
    unchanged = Confirmation.objects.filter(person=person, at__lt=timezone.now() - REFRESH_AFTER)
    try:
        try:
            refresh_token = decrypt(confirmation.sealed_secrets)["refresh_token"]
            tokens = async_to_sync(provider.refresh)(refresh_token)
        except (FetchFailed, RefreshRefused):
            claim.renew()
            raise
        unchanged.update(outage=False, **refresh_token_column(tokens.get("refresh_token")))
        record_sign_in(refreshed_identity(person, tokens))
    except FetchFailed as error:
        logger.warning("Cannot ask the identity provider about %s: %s", person.subject, error)
        unchanged.update(outage=isinstance(error, HostUnavailable))
    except (BadToken, UnreadableSecrets) as error:
        logger.warning("%s will have to sign in again: %r", person.subject, error)
        unchanged.update(outage=False, sealed_secrets="")
    except RefreshRefused as error:
        logger.warning("The identity provider refused %s: %s", person.subject, error)
        expired_at = timezone.now() - CONFIRMATION_LIFETIME
        with invalidating_transaction():
            if unchanged.update(at=expired_at, outage=False, sealed_secrets=""):
                sign_out_everywhere(person)
                if not error.is_expiry(unused_for=timezone.now() - confirmation.at):
                    suspend(person)


def suspend(person: Person) -> None:
    """Stop their keys, admin tokens and Upstream connections until they next sign in."""
    Confirmation.objects.filter(person=person).delete()
    Person.objects.filter(pk=person.pk).update(refused=True, email_verified=False)
    replace_groups(person, frozenset())


def sign_out_everywhere(person: Person) -> None:
    # Django ends every session of a user whose password changes, even to another unusable one.
    User.objects.filter(person=person).update(password=make_password(None))
    for authorization in person.authorizations.all():
        end_authorization(authorization, actor=PROVIDER_ACTOR)
