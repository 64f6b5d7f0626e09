"""Reads a person's identity from the claims of a verified token."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django.conf import settings

logger = logging.getLogger(__name__)

MAX_TEXT = 255


class BadToken(Exception):
    """The message says why, and is safe to show to the token's holder."""


class Identity(NamedTuple):
    subject: str
    name: str
    email: str
    email_verified: bool
    groups: frozenset[str]


def identity_from_claims(claims: Mapping[str, Any]) -> Identity:
    id_claim = settings.OIDC_USER_ID_CLAIM
    subject = claim_value(claims, id_claim)
    if not subject:
        raise BadToken(f"The token has no `{id_claim}` claim to name its user.")
    if id_claim == "email" and claims.get("email_verified") in (False, "false"):
        raise BadToken("The identity provider has not verified this email address.")
    if "_claim_names" in claims:
        logger.warning("%s is in too many groups for the identity provider to list", subject)
    name, email = claim_value(claims, "name"), claim_value(claims, "email")
    email = email or claim_value(claims, "preferred_username")
    return Identity(subject, name, email, has_verified_email(claims), groups_from_claims(claims))


def groups_from_claims(claims: Mapping[str, Any]) -> frozenset[str]:
    return frozenset(
        group for name in settings.OIDC_GROUP_CLAIMS for group in claim_values(claims, name)
    )


def has_verified_email(claims: Mapping[str, Any]) -> bool:
    """Whether the provider has verified `email`, or the user name that is used in its place."""
    email = claim_value(claims, "email")
    verdict = claims.get("email_verified", claims.get("xms_edov"))  # the second is Entra ID's
    if email and verdict is not None:
        return verdict in (True, "true", "1")
    if settings.OIDC_USER_ID_CLAIM == "email":
        return True
    # Elsewhere users may choose their own name. At Entra ID it lies in a verified domain.
    sign_in_name = claim_value(claims, "preferred_username") if {"tid", "oid"} <= {*claims} else ""
    return "@" in sign_in_name and email.lower() in ("", sign_in_name.lower())


def claim_value(claims: Mapping[str, Any], name: str) -> str:
    return next(claim_values(claims, name), "")


def claim_values(claims: Mapping[str, Any], name: str) -> Iterator[str]:
    """A claim's values. A dotted name is a path, unless a claim has exactly that name."""
    value: Any = claims
    for step in [name] if name in claims else name.split("."):
        value = value.get(step) if isinstance(value, Mapping) else None
    for item in value if isinstance(value, list) else [value]:
        text = str(item) if type(item) in (str, int) else ""
        if 0 < len(text) <= MAX_TEXT and "\0" not in text:
            yield text
