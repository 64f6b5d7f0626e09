"""Secrets at rest, under keys derived from `SECRET_KEY` and its fallbacks."""

import base64
import json
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings


class UnreadableSecrets(Exception):
    """They were encrypted under a secret key that is no longer configured."""


@cache
def _cipher(*secret_keys: str) -> MultiFernet:
    derived = (
        HKDF(SHA256(), 32, salt=None, info=b"contextgw secrets").derive(key.encode())
        for key in secret_keys
    )
    return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in derived])


def encrypt(secrets: dict[str, str]) -> str:
    if not secrets:
        return ""
    return _cipher(settings.SECRET_KEY).encrypt(json.dumps(secrets).encode()).decode()


def decrypt(sealed: str) -> dict[str, str]:
    if not sealed:
        return {}
    try:
        text = _cipher(settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS).decrypt(sealed)
    except InvalidToken:
        raise UnreadableSecrets from None
    secrets: dict[str, str] = json.loads(text)
    return secrets


def holds(sealed: str, secrets: dict[str, str]) -> bool:
    """Whether sealing these secrets anew would change nothing."""
    try:
        return decrypt(sealed) == secrets
    except UnreadableSecrets:
        return False


def is_under_current_key(sealed: str) -> bool:
    try:
        _cipher(settings.SECRET_KEY).decrypt(sealed)
    except InvalidToken:
        return False
    return True
