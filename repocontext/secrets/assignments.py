"""Find values assigned to secret names: in variables, settings, headers and URL parameters."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gateways.core.secret_names import (
    SUBSTITUTION,
    NameStrength,
    is_reference,
    is_secret,
    name_strength,
)

Form = Literal["quoted", "joined", "header", "line", "spaced"]

# What follows a name that may be given a value. It suits RE2.
AFTER_NAME = r"""\\*["']?\]?[ \t]*[:=>]"""

_NAME = re.compile(r"[\w.-]*", re.ASCII)
_SCHEME = r"(?:(?i:bearer|basic|token|apikey|api-key|bot|ssws) +)?+"
_QUOTED = (
    rf"""(?:"{_SCHEME}((?:[^"\\\s]|\\.)(?:[^"\\\n]|\\.)*+)"|'{_SCHEME}([^'\s][^'\n]*+)'"""
    rf"""|\\+"{_SCHEME}([^"\\\s][^"\\\n]*+)\\+"|\\'([^'\\\n]++)\\')"""
)
_BARE = (
    rf"""(\$\(|(?![=>])(?:{SUBSTITUTION}|\\[^"'\\nr\n]|[^\s"'`;&|<>\\]"""
    r"""|(?<![=:])(?:'\w[^\s']*+'|"\w[^\s"]*+"))++)"""
)
_WHOLE_LINE = r"""([^\s"'`]++)[ \t]*+(?:(?<=[ \t])#.*)?\r?$"""
_FORMS: dict[Form, re.Pattern[str]] = {
    "quoted": re.compile(
        rf"""\\*+["']?\]?(?: *+: *+&?\w++)?[ \t]*+(?::=|=>|=|:)[ \t]*+[bru]?{_QUOTED}""", re.ASCII
    ),
    "joined": re.compile(rf"={_BARE}", re.ASCII),
    "line": re.compile(rf"[ \t]*+[:=][ \t]++{_SCHEME}{_WHOLE_LINE}", re.ASCII | re.MULTILINE),
}
_DEFAULT = re.compile(r""":?[-=]["']?((?:[^{}"'\n]|\{\w*+\})++)["']?\}""")
_ELEMENT = re.compile(r">([^<>\n]++)</")
_HEADER = re.compile(rf""": *+{_SCHEME}{_BARE}(?=\\*["']|\\n|$)""", re.ASCII | re.MULTILINE)
_SPACED_HEADER = re.compile(rf"(?=: ){_HEADER.pattern}", _HEADER.flags)
_ECHOED_SETTING = re.compile(rf""" ++= *+{_BARE}(?=\\*["']|\\n)""", re.ASCII)
_JOINED_HEADER = re.compile(rf":{_BARE}", re.ASCII)
_AUTHORIZATION = re.compile(rf": *+(?i:bearer|basic|token) ++{_BARE}", re.ASCII)
_REST_OF_QUOTE = re.compile(rf""": *+{_SCHEME}((?:{SUBSTITUTION}|[^"'\\\n])++)""", re.ASCII)
_DOLLAR_WORD = re.compile(r"\$[A-Z\d]*+[a-z][A-Za-z\d]*+")
_BEFORE_HEADER = re.compile(r"(?:-H|--header)[ =]?$")
_BEFORE_LINE = re.compile(r"(?:\A|\n)[ \t-]*\Z")
_LOOK_BEHIND = 40


class Assignment(NamedTuple):
    name: str
    start: int
    end: int
    form: Form


def assignments(text: str, names_at: Iterable[int]) -> Iterator[Assignment]:
    """Yield the assignments of a secret among the names that start at these ascending offsets."""
    hidden_until = 0
    for at in names_at:
        at += text.startswith("\\n", at - 1)  # the n of an escaped line end is no part of the name
        # A harmless value is still searched, since a URL or a list of options may hold a secret.
        if at >= hidden_until and (found := _assignment(text, at)):
            value = text[found.start : found.end]
            # Single quotes keep a shell from expanding it, unless they are inside double ones.
            is_literal = text[found.start - 1] == "'" and _DOLLAR_WORD.fullmatch(value)
            if (is_literal or not is_reference(value)) and is_secret(found.name, value):
                hidden_until = found.end
                yield found


def _assignment(text: str, at: int) -> Assignment | None:
    name = match[0] if (match := _NAME.match(text, at)) else ""
    if name_strength(name) is NameStrength.NONE:
        return None
    before = text[max(0, at - _LOOK_BEHIND) : at]
    for form, pattern in _forms_after(before, name):
        if value := pattern.match(text, at + len(name)):
            if form == "line" and not _BEFORE_LINE.search(before):
                form = "spaced"
            return Assignment(name, *value.span(value.lastindex or 0), form)
    return None


def _forms_after(before: str, name: str) -> Iterator[tuple[Form, re.Pattern[str]]]:
    if before.endswith("${"):
        yield "joined", _DEFAULT
        return
    if before.endswith("<"):
        yield "quoted", _ELEMENT
    yield from _FORMS.items()
    is_quoted = before.endswith(('"', "'", "\\n")) or not before
    if name.lower().endswith(("authorization", "cookie")):
        yield "header", _AUTHORIZATION
        if is_quoted:
            yield "header", _REST_OF_QUOTE
    if before.endswith(" /"):  # an option on Windows
        yield "joined", _JOINED_HEADER
    if _BEFORE_HEADER.search(before.rstrip("\\\"'")):
        yield "header", _HEADER
        yield "header", _JOINED_HEADER
    elif is_quoted and before:
        yield "header", _SPACED_HEADER
        yield "header", _ECHOED_SETTING
