"""Reads a person's identity from a response of the identity provider's token endpoint."""

import hmac
import logging
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings

from gateways.core.errors import RecordsUnavailable
from gateways.core.outbound.fetch import FetchFailed, HostUnavailable
from gateways.models import Person
from gateways.signin.idp.claims import (
    BadToken,
    Identity,
    groups_from_claims,
    has_verified_email,
    identity_from_claims,
)
from gateways.signin.idp.provider import provider

logger = logging.getLogger(__name__)

EMAIL_CLAIMS = ("email", "email_verified")


def identity_from_tokens(
    tokens: dict[str, Any], nonce: str | None = None, *, expect_groups: bool = False
) -> Identity:
    """Read the ID token, and ask userinfo for the claims that it lacks.

    With `expect_groups`, failing to read the groups is an error and not a lack of groups.
    """
    claims = id_token_claims(tokens, nonce)
    has_groups = bool(groups_from_claims(claims))
    if has_groups and ("email_verified" in claims or has_verified_email(claims)):
        return identity_from_claims(claims)
    extra = user_info(tokens, required=expect_groups and not has_groups)
    if extra.get("sub") != claims.get("sub"):
        extra = {}
    if has_groups:
        extra = {name: extra[name] for name in EMAIL_CLAIMS if name in extra}
    if claims.get("email", extra.get("email")) != extra.get("email"):
        extra.pop("email_verified", None)  # it is about another address
    return identity_from_claims(
        extra | {name: value for name, value in claims.items() if value != []}
    )


def id_token_claims(tokens: dict[str, Any], nonce: str | None) -> dict[str, Any]:
    token = str(tokens.get("id_token"))
    try:
        claims = async_to_sync(provider.verified_claims)(token, [settings.OIDC_CLIENT_ID])
    except RecordsUnavailable:
        raise HostUnavailable("the identity provider's signing keys cannot be read") from None
    if nonce and not hmac.compare_digest(str(claims.get("nonce")).encode(), nonce.encode()):
        raise BadToken("The ID token belongs to another sign-in.")
    if claims.get("azp", settings.OIDC_CLIENT_ID) != settings.OIDC_CLIENT_ID:
        raise BadToken("The ID token was issued to another application.")
    return claims


def user_info(tokens: dict[str, Any], *, required: bool) -> dict[str, Any]:
    """Okta, for one, leaves claims out of an ID token that comes with an access token."""
    try:
        return async_to_sync(provider.user_info)(str(tokens.get("access_token")))
    except FetchFailed as error:
        if required:  # never as an outage, which would extend groups that may have ended
            raise FetchFailed(f"their groups cannot be read: {error}") from None
        logger.warning("Going by the ID token alone: %s", error)
        return {}


def refreshed_identity(person: Person, tokens: dict[str, Any]) -> Identity:
    had_groups = person.affiliations.exists()
    if tokens.get("id_token"):
        identity = identity_from_tokens(tokens, expect_groups=had_groups)
        if identity.subject != person.subject:
            raise BadToken("The new ID token names someone else.")
        return identity
    groups = groups_from_claims(user_info(tokens, required=had_groups))
    if had_groups and not groups:  # only ID tokens may carry them, so they are unknown
        raise BadToken("The refresh gave no ID token, and userinfo names no groups.")
    return Identity(person.subject, person.name, person.email, person.email_verified, groups)
