"""Verifies access tokens, the identity provider's and our own, and caches the results."""

import time
from collections import OrderedDict
from typing import NamedTuple

from django.conf import settings

from gateways.core.paths import mcp_path
from gateways.signin.idp.claims import BadToken, Identity, identity_from_claims
from gateways.signin.issued_tokens import ACCESS_PREFIX, read_token

MAX_CACHED_TOKENS = 4096
MAX_TOKEN_LENGTH = 32_768
# So that a token stops working soon after the identity provider withdraws its signing key.
RECHECK_SECONDS = 300


class VerifiedToken(NamedTuple):
    holder: Identity | str  # what the identity provider says, or an Authorization's id
    valid_until: float


_verified: OrderedDict[tuple[str, str], VerifiedToken] = OrderedDict()


async def token_holder(token: str, gateway_id: str) -> Identity | str:
    """Raises BadToken, or RecordsUnavailable while the signing keys cannot be fetched."""
    key = token, gateway_id[:64]  # real ids are shorter; this bounds the cache's memory
    verified = _verified.get(key)
    if verified is None or verified.valid_until <= time.time():
        verified = await verify(token, gateway_id)
        if verified.valid_until <= time.time():
            raise BadToken("The token has expired.")
        _verified[key] = verified
        if len(_verified) > MAX_CACHED_TOKENS:
            _verified.popitem(last=False)
    return verified.holder


async def verify(token: str, gateway_id: str) -> VerifiedToken:
    if len(token) > MAX_TOKEN_LENGTH:
        raise BadToken(f"The token is over {MAX_TOKEN_LENGTH:,} characters long.")
    if settings.OIDC_CLIENT_ID and (ours := read_token(ACCESS_PREFIX, token)):
        authorization_id, issued_for, expires, _ = ours
        if issued_for != gateway_id:
            raise BadToken("The token was issued for another Gateway.")
        return VerifiedToken(authorization_id, expires)

    # Only here, so that a deployment without sign-in does not load its libraries.
    from gateways.signin.idp.provider import provider

    audiences = [settings.PUBLIC_URL + mcp_path(gateway_id), *settings.OIDC_AUDIENCE]
    claims = await provider.verified_claims(token, audiences)
    return VerifiedToken(
        identity_from_claims(claims), min(float(claims["exp"]), time.time() + RECHECK_SECONDS)
    )
