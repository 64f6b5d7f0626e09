"""Secrets at rest, under keys derived from `SECRET_KEY` and its fallbacks."""

import base64
import json
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

# Put before a secret whose key was declared lost. It still opens if that key turns up.
KEY_LOST = "lost:"
_FERNET_PREFIX = "gAAAA"


class UnreadableSecrets(Exception):
    """They were encrypted under a secret key that is no longer configured."""


@cache
def _cipher(*secret_keys: str) -> MultiFernet:
    derived = (
        HKDF(SHA256(), 32, salt=None, info=b"contextgw secrets").derive(key.encode())
        for key in secret_keys
    )
    return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in derived])


def configured_keys(*, fallbacks: bool = True) -> list[str]:
    try:
        current = [settings.SECRET_KEY]
    except ImproperlyConfigured:  # its file is lost
        current = []
    return [*current, *settings.SECRET_KEY_FALLBACKS] if fallbacks else current


def encrypt(secrets: dict[str, str]) -> str:
    if not secrets:
        return ""
    return _cipher(settings.SECRET_KEY).encrypt(json.dumps(secrets).encode()).decode()


def decrypt(sealed: str) -> dict[str, str]:
    if not sealed:
        return {}
    try:
        text = _cipher(*configured_keys()).decrypt(sealed.removeprefix(KEY_LOST))
    except InvalidToken:
        raise UnreadableSecrets from None
    secrets: dict[str, str] = json.loads(text)
    return secrets


def decrypts_to(sealed: str, secrets: dict[str, str]) -> bool:
    """Whether sealing these secrets anew would change nothing."""
    try:
        return decrypt(sealed) == secrets
    except UnreadableSecrets:
        return False


def can_decrypt(sealed: str, keys: list[str]) -> bool:
    try:
        return bool(keys and _cipher(*keys).decrypt(sealed.removeprefix(KEY_LOST)))
    except (InvalidToken, ValueError):
        return False


def should_be_decryptable(sealed: str) -> bool:
    """False for one whose key was declared lost, and for text that no key could have made."""
    return sealed.startswith(_FERNET_PREFIX)


def is_under_current_key(sealed: str) -> bool:
    return should_be_decryptable(sealed) and can_decrypt(sealed, [settings.SECRET_KEY])
