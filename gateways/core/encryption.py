"""Secrets at rest, under keys derived from `SECRET_KEY` and its fallbacks."""

import base64
import json
from functools import cache

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

# Put before a secret whose key was declared lost. It still decrypts if that key turns up.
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


def decrypt(ciphertext: str) -> dict[str, str]:
    if not ciphertext:
        return {}
    try:
        text = _cipher(*configured_keys()).decrypt(ciphertext.removeprefix(KEY_LOST))
    except InvalidToken:
        raise UnreadableSecrets from None
    secrets: dict[str, str] = json.loads(text)
    return secrets


def decrypts_to(ciphertext: str, secrets: dict[str, str]) -> bool:
    """Whether the ciphertext holds exactly these secrets."""
    try:
        return decrypt(ciphertext) == secrets
    except UnreadableSecrets:
        return False


def can_decrypt(ciphertext: str, keys: list[str]) -> bool:
    try:
        return bool(keys and _cipher(*keys).decrypt(ciphertext.removeprefix(KEY_LOST)))
    except (InvalidToken, ValueError):
        return False


def should_be_decryptable(ciphertext: str) -> bool:
    """False for one whose key was declared lost, and for text that no key could have made."""
    return ciphertext.startswith(_FERNET_PREFIX)


def is_under_current_key(ciphertext: str) -> bool:
    return should_be_decryptable(ciphertext) and can_decrypt(ciphertext, [settings.SECRET_KEY])
