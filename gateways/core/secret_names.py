"""Whether a value is a secret, judged by the name that it is given to and by its own shape.

Repos store what these rules let through: raise `manifest.REDACTION_VERSION` with any change.
"""

import re
from enum import Enum, auto
from functools import lru_cache

_KEY_KINDS = (
    "api|private|secret|access|master|encryption|signing|licen[cs]e|app|auth|deploy|ssh"
    "|account|admin|shared|hmac|jwt|subscription"
)
_PASSWORD_OWNERS = "store|key|require|ssh|db|pg|admin|root|user|mysql|sql|redis|smtp|mail|ftp|vnc"
# Every secret name matches NAME_HINT. Both hints suit RE2 and `re` alike.
STRONG_NAME_HINT = rf"(?i:pass|pwd|secret|token|cred|authorization|(?:{_KEY_KINDS})[_.-]?key)"
NAME_HINT = (
    rf"(?:{STRONG_NAME_HINT}|(?i:key|auth|salt|pepper|jwt|sig|cookie|bearer|pw|ps[wk]|[_.-]pat))"
)

KNOWN_TOKEN = "|".join(
    [
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{22,}",
        r"gl(?:pat|dt|rt|ptt)-[\w-]{20,}",
        r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",
        r"xox[abeprs]-\d[A-Za-z0-9-]{9,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
        r"sk-(?:ant|proj|svcacct)-[\w-]{20,}",
        r"sk-[A-Za-z0-9]{40,}",
        r"AIza[\w-]{35}",
        r"(?:npm|hf)_[A-Za-z0-9]{34,}",
        r"pypi-AgE[\w-]{30,}",
        r"dckr_pat_[\w-]{20,}",
        r"SG\.[\w-]{20,}\.[\w-]{20,}",
        r"hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
        r"discord(?:app)?\.com/api/webhooks/\d+/[\w-]{30,}",
        r"(?:bot)?\d{8,10}:AA[\w-]{30,}",
        r"hv[sb]\.[\w-]{24,}",
        r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
        r"iris_[0-9a-f]{32}\.[\w-]{16,}",
    ]
)
PRIVATE_KEY_START = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Both are searched in a name's words, in lower case and with a space between them.
_STRONG = re.compile(
    r"pass ?(?:words?|wr?d|phrase|code)|secret(?!ar|ion|lint)s?|token(?!i[sz])s?|credentials?"
    rf"|(?:{_KEY_KINDS}) ?keys?\b|\bpass\b|\b(?:{_PASSWORD_OWNERS})(?:pass|pwd?)\b"
    r"|(?<=\w )(?:pwd?|ps[wk]|pat)\b|\b(?:creds|authorization|bearer)\b"
)
_WEAK = re.compile(r"\b(?:keys?|o?auth|salt|pepper|jwt|sig|signature|cookie|pwd)\b")
_PUBLIC = re.compile(
    r"\b(?:(?:public|pub|publishable|gpg|pgp|recv|list|lsign|apt|repo|host|cache|sort|primary|foreign"
    r"|partition|routing|project|idempotency) keys?|(?:proxy|fastcgi|uwsgi|grpc|scgi) pass)\b"
)
# After a secret word, these make the name that of a setting about the secret.
_DESCRIPTOR = re.compile(
    r"\b(?:file|filename|path|dir|directory|folder|location|url|uri|endpoint|host|server|port"
    r"|domain|name|id|arn|ref|user|username|email|type|kind|mode|method|format|encoding|header"
    r"|field|label|prefix|param|env|var|provider|backend|store|storage|source|manager|helper"
    r"|engine|driver|command|cmd|algorithm|alg|encryption|scheme|policy|issuer|audience|scope"
    r"|charset|spec|region|namespace|version|ttl"
    r"|timeout|lifetime|expiry|expire|expires in|expiration|age"
    r"|interval|length|size|count|limit|budget|rounds|bits|bytes|seconds|minutes|hours|days|ms)s?$"
)
# In PASSWORD_USER the last word says whose password it is.
_WHOSE_PASSWORD = re.compile(r"pass\w* (?:user|server|host|email|manager|store|backend)$")
_CHECKSUM = re.compile(r"\b(?:sha|sha sum|checksum|fingerprint)$")
_HEX = re.compile(r"[\da-fA-F]{32,128}")
_PGP_FINGERPRINT = re.compile(r"[\dA-F]{40}")
_PACKAGE_VERSION = re.compile(r"(?:\d:)?\d+\.\d[\d.]*-r?\d[\w.+~]*")
_QUANTITY = re.compile(r"\b(?:max|min|num|total|per|tokens)\b")
_SWITCH = re.compile(r"(?i:true|false|yes|no|on|off|none|null)")
_MODE = re.compile(
    r"(?i:\d{1,4}|auto|default|(?:en|dis)abled?|required|optional|anonymous|basic|digest|bearer"
    r"|token|password|trust|peer|md5|scram[\w-]*|plain|ldap|saml|oidc|oauth2?|jwt|iam|tls|local)"
)
_NUMBER = re.compile(r"[~^v]?\d{1,10}(?:\.[\dx]{1,5}){0,3}")
_PLAIN_PIECE = re.compile(
    r"[A-Z]{1,20}|[a-z]{0,20}+(?:[A-Z][a-z]{2,20}+)*+|\d{1,10}[a-zA-Z]{0,2}"
    r"|(?i:v|s|ec|[hrep]s|sha|md|oauth|auth|utf|base|argon|pbkdf|aes|pkcs|x)\d{1,3}[a-z]{0,2}"
)
_PATH = re.compile(
    r"(?:~|\.{1,2}|\$\w+|\$\{\w+\}|[A-Z]:)?[/\\][\w./\\${}-]*"
    r"|[\w./-]+\.(?:pem|key|crt|pub|gpg|asc|jks|p12|json|ya?ml|toml|txt|env|conf)"
)
_RANDOM_RUN = re.compile(
    r"(?=[a-z0-9]{0,15}[A-Z])(?=[A-Z0-9]{0,15}[a-z])[A-Za-z0-9]{16}"
    r"|^(?=.*[a-z][A-Z])(?=.*\d)[A-Za-z0-9/]{40}$"  # an AWS secret key may start with a slash
)
_LONGEST_HARMLESS = 300

# What a shell, a CI system or a template puts a value in place of.
SUBSTITUTION = (
    r"\$?\{\{[^{}\n]*+\}\}|\$\((?:[^()\n]|\([^()\n]*+\))*+\)|`[^`\n]*+`"
    r"|\$\{\w++(?::?[-=]|:?[-=]\$\w++|:?[-=]\$\{\w++\}|:?\?[^{}\n]*+)?\}"
)
_REFERENCE = re.compile(
    rf"""(?:(?i:bearer|basic|token) )?(?:{SUBSTITUTION}|\$\(.*"""
    r"|\$\$?(?:env:)?(?:[A-Za-z_]\w*+|[\d@*])"
    r"""|%\w++%|\[redacted\]|''|\\n|[\s":,\\/-])*+"""
)


class NameStrength(Enum):
    """How strongly a name says that its value is a secret."""

    NONE = auto()
    HINT = auto()  # JWT_PROD, key
    WEAK = auto()  # STRIPE_KEY, NEO4J_AUTH
    SETTING = auto()  # PASSWORD_FILE, TOKEN_TTL
    CONTAINS = auto()  # SECRET_KEY_BASE
    ENDS = auto()  # DB_PASSWORD


def words_of(name: str) -> str:
    return " ".join(_WORD.findall(name[-200:])).lower()


@lru_cache(maxsize=4096)
def name_strength(name: str) -> NameStrength:
    words = _PUBLIC.sub("", words_of(name))
    if strong := list(_STRONG.finditer(words)):
        rest = words[strong[-1].end() :]
        if _DESCRIPTOR.search(rest) and not _WHOSE_PASSWORD.search(words):
            return NameStrength.SETTING
        return NameStrength.CONTAINS if rest else NameStrength.ENDS
    if not (weak := list(_WEAK.finditer(words))) or _DESCRIPTOR.search(words):
        return NameStrength.NONE
    return (
        NameStrength.WEAK if weak[-1].end() == len(words) and words != "key" else NameStrength.HINT
    )


def mentions_secret(name: str) -> bool:
    """Whether it has a word for a secret anywhere. A bare "key" is too common to count."""
    words = _PUBLIC.sub("", words_of(name))
    return bool(_STRONG.search(words) or set(_WEAK.findall(words)) - {"key", "keys"})


def is_secret(name: str, value: str) -> bool:
    """Whether a literal value must be hidden. In doubt it must."""
    naming = name_strength(name)
    if naming is NameStrength.NONE or not value.strip() or _SWITCH.fullmatch(value):
        return False
    if len(value) > _LONGEST_HARMLESS:
        return True
    if _is_public_value(words_of(name), value):
        return False
    match naming:
        case NameStrength.ENDS:
            return not (
                words_of(name).endswith(("credentials", "secrets", "key")) and is_path(value)
            )
        case NameStrength.CONTAINS:
            return not (
                value in ("0", "1") or is_path(value) or re.match(r"[~^]?\d+\.\d+\.", value)
            )
        case NameStrength.WEAK:
            return not (is_path(value) or _MODE.fullmatch(value))
        case _:
            # A URL's parameters have names of their own.
            return not is_plain(value.partition("?")[0] if "://" in value else value)


def _is_public_value(words: str, value: str) -> bool:
    """A quantity, a package's version, or what a download is verified with."""
    return bool(
        (_NUMBER.fullmatch(value) and _QUANTITY.search(words))
        or _PACKAGE_VERSION.fullmatch(value)
        or (_PGP_FINGERPRINT.fullmatch(value) and words in ("key", "keys"))
        or (_HEX.fullmatch(value) and _CHECKSUM.search(words) and "pass" not in words)
    )


def is_reference(value: str) -> bool:
    """Whether a value is empty or only says where the real one is, like `$TOKEN`."""
    return bool(_REFERENCE.fullmatch(value))


def is_path(value: str) -> bool:
    return (
        len(value) <= _LONGEST_HARMLESS
        and bool(_PATH.fullmatch(value))
        and not _RANDOM_RUN.search(value)
    )


def is_plain(value: str) -> bool:
    """Whether a value is a path, or words and numbers, as no generated secret is."""
    return is_path(value) or all(map(_PLAIN_PIECE.fullmatch, re.split(r"[\s_.,:/@${}-]", value)))
