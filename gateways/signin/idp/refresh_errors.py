"""Distinguishes an expired refresh token from an account that the identity provider has closed.

OAuth has one error, `invalid_grant`, for both. What cannot be told apart counts as closed.
"""

import re
from datetime import timedelta

from gateways.core.outbound.fetch import FetchFailed, HostUnavailable

# These are about the gateway's own credentials, not about the person.
CLIENT_ERRORS = ("invalid_client", "unauthorized_client")
SIGN_IN_ERRORS = ("interaction_required", "login_required", "consent_required", "invalid_scope")
# The refresh tokens of people who own keys or admin tokens are used far more often than this.
IDLE_EXPIRY = timedelta(days=1)

ENTRA_EXPIRED = re.compile(r"AADSTS(70043|700082)\b")  # sign-in frequency, and inactivity
EXPIRED = re.compile(r"\bexpired\b|token is not active", re.IGNORECASE)  # the second is Keycloak's
OTHER_CAUSE = re.compile(r"\b(or|revoked)\b", re.IGNORECASE)
ACCOUNT = re.compile(r"\b(account|user|disabled|deleted|locked|blocked)\b", re.IGNORECASE)


class RefreshRefused(Exception):
    """The identity provider no longer honours a person's refresh token."""

    def __init__(self, failure: FetchFailed) -> None:
        super().__init__(str(failure))
        self.error, self.description = failure.error, failure.description

    def is_expiry(self, unused_for: timedelta) -> bool:
        """Whether the provider's error means only that the sign-in expired."""
        description = self.description
        if self.error in SIGN_IN_ERRORS or ENTRA_EXPIRED.search(description):
            return True
        if self.error != "invalid_grant" or ACCOUNT.search(description):
            return False
        says_expired = EXPIRED.search(description) and not OTHER_CAUSE.search(description)
        return bool(says_expired) or unused_for > IDLE_EXPIRY


def is_refusal(failure: FetchFailed) -> bool:
    if isinstance(failure, HostUnavailable) or failure.error in ("", *CLIENT_ERRORS):
        return False
    return failure.status in (200, 400, 401, 403)
