"""Guess which fields of sampled records hold secrets. The user can overrule a wrong guess."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from gateways.core.secret_names import (
    KNOWN_TOKEN,
    PRIVATE_KEY_START,
    NameStrength,
    is_plain,
    mentions_secret,
    name_strength,
    words_of,
)

# What records hold and settings do not: the secrets of users.
USER_SECRET_NAME = re.compile(
    r"\b(pw|cred|pin|hash|hashed|digest|crypt|encrypted|[th]?otp|mfa|cvv|cvc|ssn|[cx]srf|dsn|hmac"
    r"|mnemonic|nonce|pem|session|sid)(e?s)?\b"
    r"|passw|pwd|p(w|ass)(hash|salt|key)|sessionid|connection ?string|seed ?phrase"
    r"|(credit|debit) ?card|card ?(num|no$)|social ?security|security ?answer"
    r"|(priv|sign|enc|client|stream) ?key"
    r"|(recovery|backup|reset|verif(y|ication)|confirmation|security|access|auth|\bfa) ?(code|key)"
)
# A number whose name ends so is only about a secret, as `token_count` is.
ABOUT_A_SECRET = re.compile(r"count|time|expires|expiry|ttl|length|tokens|sessions|used")
SECRET_VALUE = re.compile(
    r"^\$(2[abxy]?|argon2\w*|scrypt|pbkdf2[\w-]*|[156y])\$|^(pbkdf2|argon2|bcrypt|scrypt)\w*[$:]"
    r"|^\{(S?SHA\d*|CRYPT|bcrypt)\}|\beyJ[\w-]{8,}\.[\w-]{8,}\."
    r"|://[^\s/:@]*:[^\s/@]+@|^(Bearer|Basic) [\w.~+/=-]{16,}$"
    r"|\b(sk|rk|whsec)[_-](?=[\w-]*[\dA-Z])[\w-]{16,}"
    r"|(?i:\b(password|pwd|secret|\w*token|api_?key)=[^\s&;]{6,})"
    rf"|{PRIVATE_KEY_START}|\b(?:{KNOWN_TOKEN})"
)
RANDOM_TEXT = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[\w+/-]{32,}={0,2}", re.ASCII)
MAX_SEARCHED_CHARACTERS = 4096


def looks_secret(name: str, values: list[Any]) -> bool:
    """Whether any value, or anything nested in one, is a secret by its name or by its form."""
    return any(is_secret(*member) for value in values for member in members_in(name, value))


def members_in(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The value and all within it, each under its nearest name. JSON in a string counts too."""
    pending = [(name, value)]
    while pending:
        name, value = member = pending.pop()
        yield member
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += [(name, item) for item in value if not isinstance(item, float)]
        elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                pending.append((name, msgspec.json.decode(value)))


def is_secret(name: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, str) and has_secret_form(value[:MAX_SEARCHED_CHARACTERS]):
        return True
    words = words_of(name)
    last = words.rpartition(" ")[2]
    is_number = isinstance(value, int | float)
    if last in ("at", "date") or (is_number and ABOUT_A_SECRET.fullmatch(last)):
        return False
    if mentions_secret(name) or USER_SECRET_NAME.search(words):
        return True
    return (
        name_strength(name) is NameStrength.WEAK and isinstance(value, str) and not is_plain(value)
    )


def has_secret_form(text: str) -> bool:
    is_random = RANDOM_TEXT.fullmatch(text) and sum(map(text.count, "/-_")) < len(text) / 10
    return bool(is_random or SECRET_VALUE.search(text))
