"""Records a sign-in at the identity provider, and later asks whether it still stands."""

import hmac
import logging
import time
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.utils import timezone

from gateways.actions.people import end_authorization
from gateways.core.claims import Claim, ClaimLost
from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt
from gateways.core.errors import RecordsUnavailable
from gateways.freshness import invalidating_transaction
from gateways.models import Person
from gateways.people.models import Confirmation
from gateways.people.permissions import groups_of
from gateways.signin.idp.claims import (
    BadToken,
    Identity,
    groups_from_claims,
    has_verified_email,
    identity_from_claims,
)
from gateways.signin.idp.http import FetchFailed, HostUnavailable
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
CLAIM_LIFETIME = timedelta(minutes=1)  # outlasts the requests that asking takes
POLL_SECONDS = 0.1
CONFIRMATION_LIFETIME = timedelta(minutes=90)
OUTAGE_LIFETIME = timedelta(hours=24)
EMAIL_CLAIMS = ("email", "email_verified")


def identity_from_tokens(
    answer: dict[str, Any], nonce: str | None = None, *, expect_groups: bool = False
) -> Identity:
    """From the ID token in an answer of the token endpoint, and userinfo for what it lacks.

    With `expect_groups`, failing to read the groups is an error and not a lack of groups.
    """
    claims = id_token_claims(answer, nonce)
    has_groups = bool(groups_from_claims(claims))
    if has_groups and ("email_verified" in claims or has_verified_email(claims)):
        return identity_from_claims(claims)
    more = user_info(answer, required=expect_groups and not has_groups)
    if more.get("sub") != claims.get("sub"):
        more = {}
    if has_groups:
        more = {name: more[name] for name in EMAIL_CLAIMS if name in more}
    if claims.get("email", more.get("email")) != more.get("email"):
        more.pop("email_verified", None)  # it speaks of another address
    return identity_from_claims(
        more | {name: value for name, value in claims.items() if value != []}
    )


def id_token_claims(answer: dict[str, Any], nonce: str | None) -> dict[str, Any]:
    token = str(answer.get("id_token"))
    try:
        claims = async_to_sync(provider.verified_claims)(token, [settings.OIDC_CLIENT_ID])
    except RecordsUnavailable:
        raise HostUnavailable("the identity provider's signing keys cannot be read") from None
    if nonce and not hmac.compare_digest(str(claims.get("nonce")).encode(), nonce.encode()):
        raise BadToken("The ID token belongs to another sign-in.")
    if claims.get("azp", settings.OIDC_CLIENT_ID) != settings.OIDC_CLIENT_ID:
        raise BadToken("The ID token was issued to another application.")
    return claims


def user_info(answer: dict[str, Any], *, required: bool) -> dict[str, Any]:
    """Okta, for one, leaves claims out of an ID token that comes with an access token."""
    try:
        return async_to_sync(provider.user_info)(str(answer.get("access_token")))
    except FetchFailed as error:
        if required:  # never as an outage, which would extend groups that may have ended
            raise FetchFailed(f"their groups cannot be read: {error}") from None
        logger.warning("Going by the ID token alone: %s", error)
        return {}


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
    """The column that keeps a new refresh token. With none, the last one stays."""
    if not refresh_token:
        return {}
    return {"sealed_secrets": encrypt({"refresh_token": str(refresh_token)})}


def confirmed_until(person: Person) -> datetime | None:
    """When the identity provider's word that the person has their account runs out.

    None if it has. Asks again when that is due, which also brings their groups up to date.
    """
    reconfirm(person)
    known = confirmations().filter(person=person).first()
    if known is None:
        return None
    deadline = known.at + (OUTAGE_LIFETIME if known.outage else CONFIRMATION_LIFETIME)
    return deadline if deadline > timezone.now() else None


def has_refresh_token(person: Person) -> bool:
    """Whether the identity provider, which has not refused the person, may yet vouch for them."""
    return confirmations().filter(person=person).exclude(sealed_secrets="").exists()


def confirmations() -> QuerySet[Confirmation]:
    return Confirmation.objects.filter(person__issuer=settings.OIDC_ISSUER)


def due_confirmations() -> QuerySet[Confirmation]:
    now = timezone.now()
    due = confirmations().filter(at__lt=now - REFRESH_AFTER, asked_at__lt=now - RETRY_AFTER)
    return due.exclude(sealed_secrets="") if settings.OIDC_CLIENT_ID else due.none()


def reconfirm(person: Person) -> None:
    """If it is due, one worker asks, since a refresh token may work only once. Others wait."""
    row = Confirmation.objects.filter(person=person)
    while due_confirmations().filter(person=person).exists():
        now = timezone.now()
        free = row.filter(asked_at__lt=now - RETRY_AFTER).exclude(claimed_until__gt=now)
        if not free.update(claimed_until=now + CLAIM_LIFETIME):
            time.sleep(POLL_SECONDS)
            continue
        claim = Claim(
            row.filter(claimed_until=now + CLAIM_LIFETIME), claimed_until=now + CLAIM_LIFETIME
        )
        try:
            with suppress(ClaimLost):
                refresh_person(person, row.get(), claim)
        finally:
            claim.row.update(claimed_until=None, asked_at=timezone.now())


def refresh_person(person: Person, known: Confirmation, claim: Claim) -> None:
    """Raises ClaimLost for a failure that may only mean another worker spent the token."""
    # A sign-in in the meantime is newer than whatever becomes of this refresh token.
    unchanged = Confirmation.objects.filter(person=person, at__lt=timezone.now() - REFRESH_AFTER)
    try:
        try:
            answer = async_to_sync(provider.refresh)(decrypt(known.sealed_secrets)["refresh_token"])
        except (FetchFailed, RefreshRefused):
            claim.renew()
            raise
        unchanged.update(outage=False, **refresh_token_column(answer.get("refresh_token")))
        record_sign_in(refreshed_identity(person, answer))
    except FetchFailed as error:
        logger.warning("Cannot ask the identity provider about %s: %s", person.subject, error)
        unchanged.update(outage=isinstance(error, HostUnavailable))
    except (BadToken, UnreadableSecrets) as error:
        logger.warning("%s will have to sign in again: %r", person.subject, error)
        unchanged.update(outage=False, sealed_secrets="")
    except RefreshRefused as error:
        logger.warning("The identity provider refused %s: %s", person.subject, error)
        run_out = timezone.now() - CONFIRMATION_LIFETIME
        with invalidating_transaction():
            if unchanged.update(at=run_out, outage=False, sealed_secrets=""):
                sign_out_everywhere(person)
                if not error.is_expiry(unused_for=timezone.now() - known.at):
                    suspend(person)


def refreshed_identity(person: Person, answer: dict[str, Any]) -> Identity:
    had_groups = person.affiliations.exists()
    if answer.get("id_token"):
        identity = identity_from_tokens(answer, expect_groups=had_groups)
        if identity.subject != person.subject:
            raise BadToken("The new ID token names someone else.")
        return identity
    groups = groups_from_claims(user_info(answer, required=had_groups))
    if had_groups and not groups:  # only ID tokens may carry them, so this settles nothing
        raise BadToken("The refresh gave no ID token, and userinfo names no groups.")
    return Identity(person.subject, person.name, person.email, person.email_verified, groups)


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
