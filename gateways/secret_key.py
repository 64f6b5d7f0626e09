"""Refuses to start unless the secret key decrypts the stored secrets."""

import logging

from django.conf import settings
from django.core.management import CommandError

from gateways.core.encryption import configured_keys, should_be_decryptable
from gateways.core.key_file import create_key
from gateways.reencryption import stored_secrets

logger = logging.getLogger(__name__)

KEY_LOST_ADVICE = (
    "If it is gone for good, run `contextgw reencrypt --key-is-lost` "
    "and enter each stored credential again."
)


def require_secret_key() -> None:
    """Call before migrating, which may encrypt. One secret that decrypts proves the key."""
    secrets = [secret for secret in stored_secrets() if should_be_decryptable(secret.text)]
    if secrets and not any(secret.readable for secret in secrets):
        raise CommandError(f"{_describe_wrong_key()} {KEY_LOST_ADVICE}")
    replace_missing_key()


def replace_missing_key() -> None:
    if (file := settings.SECRET_KEY_FILE) and not configured_keys(fallbacks=False):
        try:
            settings.SECRET_KEY = create_key(file)
        except OSError as error:
            raise CommandError(f"cannot write {file}: {error.strerror}") from None
        logger.warning("%s was missing or empty, and now holds a new secret key", file)


def warn_of_unreadable_secrets() -> None:
    if count := sum(not secret.readable for secret in stored_secrets()):
        logger.warning(
            "No configured secret key opens %s of the stored secrets. Add their key to "
            "CONTEXTGW_SECRET_KEY_FALLBACKS, or enter them again; `contextgw doctor` names them.",
            count,
        )


def _describe_wrong_key() -> str:
    file = settings.SECRET_KEY_FILE
    if not configured_keys(fallbacks=False):
        return (
            f"{file} is missing or empty, but stored secrets are encrypted with the secret key. "
            "Put the file back, or set the key as CONTEXTGW_SECRET_KEY."
        )
    return (
        f"{file or 'CONTEXTGW_SECRET_KEY'} opens none of the stored secrets. Put back the secret "
        "key that they are encrypted with, or add it to CONTEXTGW_SECRET_KEY_FALLBACKS."
    )
