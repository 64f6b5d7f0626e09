"""Refuses to work under a secret key that is not that of the stored secrets."""

import logging

from django.conf import settings
from django.core.management import CommandError

from gateways.core.encryption import can_decrypt, configured_keys, should_be_decryptable
from gateways.core.key_file import create_key
from gateways.reencryption import stored_secrets

logger = logging.getLogger(__name__)

KEY_LOST_ADVICE = (
    "If it is gone for good, run `contextgw reencrypt --key-is-lost` "
    "and enter each stored credential again."
)


def require_secret_key() -> None:
    """Call before migrating, which may encrypt. One secret that opens proves the key."""
    keys = configured_keys()
    texts = [sealed.text for sealed in stored_secrets() if should_be_decryptable(sealed.text)]
    if texts and not any(can_decrypt(text, keys) for text in texts):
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
    keys = configured_keys()
    if count := sum(not can_decrypt(sealed.text, keys) for sealed in stored_secrets()):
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
