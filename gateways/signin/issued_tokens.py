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
    if not token.startswith(prefix):
        return None
    try:
        return list(signing.Signer(salt=prefix, sep="~").unsign_object(token[len(prefix) :]))
    except signing.BadSignature:
        return None


def access_token(authorization: Authorization, seconds: int) -> str:
    expires = int(time.time()) + seconds
    nonce = secrets.token_hex(4)
    return sign_token(ACCESS_PREFIX, authorization.pk, authorization.gateway_id, expires, nonce)


def refresh_token(authorization: Authorization) -> str:
    return sign_token(REFRESH_PREFIX, authorization.pk, authorization.turn)
