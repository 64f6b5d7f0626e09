"""Guessing which fields of sampled records hold secrets. A wrong guess costs its owner one tick."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Each is a whole word of a name, or its plural.
SECRET_WORDS = re.compile(
    r"(pass|pw|pwd|pin|salt|hash|hashed|digest|crypt|encrypted|[th]?otp|mfa|cvv|cvc|ssn|jwt|auth"
    r"|bearer|cookie|cred|csrf|xsrf|dsn|hmac|mnemonic|nonce|pem|session|sid|signature)(e?s)?"
)
# Each may be anywhere in a name, once its case and punctuation are gone.
SECRET_STEMS = re.compile(
    r"passw|passphrase|passcode|passkey|pwd|pw(hash|salt)|passhash|secret(?!ar)|token|credential"
    r"|authori[sz]ation|sessionid|connectionstring|seedphrase|(credit|debit)card|card(number|num|no$)"
    r"|socialsecurity|securityanswer"
    r"|(api|access|priv(ate)?|sign(ing)?|encryption|enc|master|license|ssh|auth|app|client|stream)key"
    r"|(recovery|backup|reset|verification|verify|confirmation|security|access|auth|2fa)(code|key)"
)
# These say something about a secret, such as `password_changed_at` and `token_count`.
ABOUT_A_SECRET = re.compile(r"at|count|date|time|expires|expiry|ttl|length|tokens|sessions|used")
SECRET_VALUE = re.compile(
    r"^\$(2[abxy]?|argon2\w*|scrypt|pbkdf2[\w-]*|[156y])\$|^(pbkdf2|argon2|bcrypt|scrypt)\w*[$:]"
    r"|^\{(S?SHA\d*|CRYPT|bcrypt)\}|-----BEGIN [A-Z0-9 ]*PRIVATE KEY|\beyJ[\w-]{8,}\.[\w-]{8,}\."
    r"|://[^\s/:@]*:[^\s/@]+@|^(Bearer|Basic) [\w.~+/=-]{16,}$|\b(AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|\b(sk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|whsec|hf|npm)[_-](?=[\w-]*[\dA-Z])[\w-]{16,}"
    r"|(?i:\b(password|pwd|secret|\w*token|api_?key)=[^\s&;]{6,})"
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
    words = [word.lower() for word in WORD.findall(name)]
    is_about = words and ABOUT_A_SECRET.fullmatch(words[-1])
    if is_about and (isinstance(value, int | float) or words[-1] in ("at", "date")):
        return False
    squeezed = re.sub(r"[\W_]", "", name).lower()
    return bool(SECRET_STEMS.search(squeezed)) or any(map(SECRET_WORDS.fullmatch, words))


def has_secret_form(text: str) -> bool:
    is_random = RANDOM_TEXT.fullmatch(text) and sum(map(text.count, "/-_")) < len(text) / 10
    return bool(is_random or SECRET_VALUE.search(text))
