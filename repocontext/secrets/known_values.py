"""Secrets whose values are known, to be redacted wherever another text repeats them."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, unquote

import re2

REDACTED = "[redacted]"

# As passwords these are defaults, and they name images, users and folders far more often.
_COMMON_WORDS = re.compile(
    "postgres|postgresql|mariadb|mongodb|rabbitmq|elastic|keycloak|grafana|airflow|wordpress"
    "|jenkins|docker|ubuntu|vagrant|python|django|oracle|development|production|testing|default"
    "|password|secret|example|placeholder|required|install|localhost"
)
_BEFORE_WORD = re.compile(rb"""(?:\A|[\s"'`=:]|-p)\Z""")
_AFTER_WORD = re.compile(rb"""[\s"'`@;&|,)\\]|\.?\Z|\.\s""")
# These keep a pattern of literals within RE2's memory. A longer value is hidden piece by piece.
_FORMS_IN_A_PATTERN = 2000
_MAX_FORM_LENGTH = 256


def compile_re2(pattern: str) -> Any:
    """An RE2 pattern for bytes."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # any bytes, valid UTF-8 or not
    options.max_mem = 64 * 2**20
    return re2.compile(pattern.encode(), options)


class KnownSecrets:
    """Values to hide wherever they turn up: as they are, or escaped for a URL or for JSON.

    One that could be a word is hidden only where it stands as a word of its own.
    """

    def __init__(self, values: Iterable[str] = (), *others: "KnownSecrets") -> None:
        forms = {piece for value in values for piece in _forms(value) if is_distinctive(piece)}
        literals = [re.escape(form) for form in sorted(forms, key=lambda form: (-len(form), form))]
        self._patterns: list[Any] = [pattern for other in others for pattern in other._patterns]
        for start in range(0, len(literals), _FORMS_IN_A_PATTERN):
            self._patterns.append(
                compile_re2("|".join(literals[start : start + _FORMS_IN_A_PATTERN]))
            )

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def found_in(self, content: bytes) -> set[str]:
        """The values that occur in `content`, even as part of a word."""
        return {content[start:end].decode() for start, end in self._matches(content)}

    def spans(self, content: bytes) -> list[tuple[int, int]]:
        return [
            (start, end)
            for start, end in self._matches(content)
            if not _could_be_word(content[start:end].decode())
            or (
                _BEFORE_WORD.search(content[max(0, start - 2) : start])
                and _AFTER_WORD.match(content, end)
            )
        ]

    def _matches(self, content: bytes) -> Iterator[tuple[int, int]]:
        return (match.span() for pattern in self._patterns for match in pattern.finditer(content))


NONE_KNOWN = KnownSecrets()


def _forms(value: str) -> Iterator[str]:
    for form in {value, unquote(value), quote(value, safe="", errors="replace")}:
        # Twice, since stored JSON is searched as it is, and may quote a JSON file.
        for written in {form, _escaped(form), _escaped(_escaped(form))}:
            for start in range(0, len(written), _MAX_FORM_LENGTH):
                yield written[start : start + _MAX_FORM_LENGTH]


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def is_distinctive(secret: str) -> bool:
    """Whether a value can be hidden elsewhere without blanking a path or a common word."""
    if re.fullmatch(r"\.?/.*", secret) or _COMMON_WORDS.fullmatch(secret) or REDACTED in secret:
        return False
    return len(secret) >= 6


def _could_be_word(secret: str) -> bool:
    return bool(re.fullmatch(r"[a-z_-]{,15}|.{,6}", secret))
