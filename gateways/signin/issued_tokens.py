"""The tokens that the gateway issues to MCP clients. Each is signed and names its Authorization."""

import secrets
import time
from datetime import timedelta
from typing import Any

from django.core import signing

from gateways.people.models import Authorization

ACCESS_PREFIX = "cgwaccess_"
REFRESH_PREFIX = "cgwrefresh_"
ACCESS_LIFETIME = timedelta(hours=1)


def sign_token(prefix: str, *values: Any) -> str:
    signer = signing.Signer(salt=prefix, sep="~")  # a bearer token may not hold a colon
    return prefix + signer.sign_object(values)


def read_token(prefix: str, token: str) -> list[Any] | None:
    """The values that `sign_token` was given, or None if the prefix or signature is wrong."""
    if not token.startswith(prefix):
        return None
    try:
        return list(signing.Signer(salt=prefix, sep="~").unsign_object(token[len(prefix) :]))
    except signing.BadSignature:
        return None


def token_response(authorization: Authorization, lifetime: timedelta) -> dict[str, Any]:
    """A new access token and refresh token, as the token endpoint returns them."""
    seconds = max(int(lifetime.total_seconds()), 1)
    expires, nonce = int(time.time()) + seconds, secrets.token_hex(4)
    access_claims = authorization.pk, authorization.gateway_id, expires, nonce
    return {
        "token_type": "Bearer",
        "access_token": sign_token(ACCESS_PREFIX, *access_claims),
        "expires_in": seconds,
        "refresh_token": sign_token(REFRESH_PREFIX, authorization.pk, authorization.turn),
    }
