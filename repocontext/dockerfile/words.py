"""Quotes, escapes and variables in a Dockerfile's words."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from repocontext.errors import UnreadableFile

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(\}|:?[-+?])?)", re.ASCII)
_MAX_VALUE_LENGTH = 64 * 1024  # `ENV A=$A$A` doubles a value with each line
_MAX_DEPTH = 32


class Value(NamedTuple):
    text: str
    resolved: bool = True  # False when a variable in it was left as written
    literal: bool = True  # False when it named any variable


def split_words(text: str, escape: str) -> list[str]:
    """Split at blanks outside quotes. Quotes and escapes stay in the words."""
    e = re.escape(escape)
    return re.findall(rf"""(?:"(?:{e}.|[^"])*+"?|'[^']*+'?|{e}.|\S)++""", text)


def expand(word: str, variables: Mapping[str, Value], escape: str) -> Value:
    return _Expansion(word, variables, escape).until("", 0)


class _Expansion:
    def __init__(self, word: str, variables: Mapping[str, Value], escape: str) -> None:
        self.word = word
        self.variables = variables
        self.escape = escape
        self.at = 0

    def until(self, closer: str, depth: int) -> Value:
        if depth > _MAX_DEPTH:
            raise UnreadableFile("nests variables too deeply")
        parts: list[Value] = []
        while self.at < len(self.word) and self.word[self.at] != closer:
            parts.append(self._next(closer == '"', depth))
        self.at += 1
        if sum(len(part.text) for part in parts) > max(_MAX_VALUE_LENGTH, len(self.word)):
            raise UnreadableFile(f"has a value that expands past {_MAX_VALUE_LENGTH:,} characters")
        return Value(
            "".join(part.text for part in parts),
            all(part.resolved for part in parts),
            all(part.literal for part in parts),
        )

    def _next(self, quoted: bool, depth: int) -> Value:
        if variable := _VARIABLE.match(self.word, self.at):
            return self._variable(variable, depth)
        character, following = self.word[self.at], self.word[self.at + 1 : self.at + 2]
        self.at += 1
        if character == self.escape and (not quoted or following in ('"', "$", self.escape)):
            self.at += 1
            return Value(following)
        if character == '"':
            return self.until('"', depth + 1)
        if character == "'" and not quoted:
            text = self.word[self.at :].partition("'")[0]
            self.at += len(text) + 1
            return Value(text)
        return Value(character)

    def _variable(self, variable: re.Match[str], depth: int) -> Value:
        self.at = variable.end()
        value = self.variables.get(variable[1] or variable[2])
        operator = "}" if variable[1] else variable[3] or "unsupported"
        if operator != "}":
            operand = self.until("}", depth + 1)
            is_set = value is not None and (bool(value.text) or not operator.startswith(":"))
            if operator.endswith("-"):
                value = value if is_set else operand
            elif operator.endswith("+"):
                value = operand if is_set else Value("")
            elif not (operator.endswith("?") and is_set):
                value = None
        if value is None:
            return Value(self.word[variable.start() : self.at], resolved=False, literal=False)
        return value._replace(literal=False)
