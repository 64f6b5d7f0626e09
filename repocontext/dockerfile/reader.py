"""Parse a Dockerfile's text into instructions."""

import json
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from repocontext.dockerfile.words import split_words
from repocontext.errors import UnreadableFile

_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*?)\s*", re.IGNORECASE)
_FLAG = re.compile(r"""(--(?:"[^"]*"|'[^']*'|\S)*+)\s*""")
_HEREDOC = re.compile(r"\d*<<(-?)([^<]*)")
_TAKE_JSON = {"RUN", "CMD", "ENTRYPOINT", "SHELL", "COPY", "ADD", "VOLUME"}
_TAKE_COMMANDS = {"RUN", "CMD", "ENTRYPOINT"}
_TAKE_HEREDOCS = {"RUN", "COPY", "ADD"}

Lines = Iterator[tuple[int, str]]


class Heredoc(msgspec.Struct):
    name: str
    content: str


class Instruction(msgspec.Struct):
    """`arguments` are as written: a shell-form command is one, and ENV has a `NAME=value` each."""

    keyword: str
    flags: list[str]
    form: Literal["exec", "shell"] | None
    arguments: list[str]
    heredocs: list[Heredoc]
    start_line: int
    end_line: int

    def flag(self, name: str) -> str | None:
        prefix = f"--{name}="
        return next((f.removeprefix(prefix) for f in self.flags if f.startswith(prefix)), None)


class Dockerfile(msgspec.Struct):
    escape: str
    instructions: list[Instruction]


def read_dockerfile(text: str) -> Dockerfile:
    """Raises UnreadableFile, naming the line, where BuildKit's parser would refuse the file."""
    physical = [line.rstrip("\r") for line in text.removeprefix("\ufeff").split("\n")]
    escape = _escape(physical)
    lines = enumerate(physical, start=1)
    instructions = []
    for start, line in lines:
        if _is_blank_or_comment(line):
            continue
        joined, end = _join(line.lstrip(), start, lines, escape)
        if joined.strip():
            instructions.append(_instruction(joined.strip(), start, end, lines, escape))
    if not instructions:
        raise UnreadableFile("has no instructions")
    return Dockerfile(escape, instructions)


def _escape(lines: list[str]) -> str:
    escape = "\\"
    for number, line in enumerate(lines, start=1):
        if not (directive := _DIRECTIVE.fullmatch(line)):
            break
        if directive[1].lower() == "escape":
            escape = directive[2]
            if escape not in ("\\", "`"):
                raise UnreadableFile(f"sets an escape other than \\ or ` on line {number}")
    return escape


def _is_blank_or_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _join(line: str, number: int, lines: Lines, escape: str) -> tuple[str, int]:
    parts = []
    while (trimmed := line.rstrip(" \t")).endswith(escape) and not trimmed.endswith(escape * 2):
        parts.append(trimmed[:-1])
        following = (pair for pair in lines if not _is_blank_or_comment(pair[1]))
        number, line = next(following, (number, ""))
    return "".join([*parts, line]), number


def _instruction(text: str, start: int, end: int, lines: Lines, escape: str) -> Instruction:
    keyword, flags, rest = _head(text)
    instruction = Instruction(keyword, flags, None, [], [], start, end)
    if keyword == "HEALTHCHECK" and rest:
        kind, *command = rest.split(None, 1)
        _read_arguments(instruction, "CMD", "".join(command), escape)
        instruction.arguments.insert(0, kind.upper())
        return instruction
    if keyword == "ONBUILD" and rest:
        keyword, flags, inner = _head(rest)
        _read_arguments(instruction, keyword, inner, escape)
        instruction.arguments[:0] = [keyword, *flags]
    else:
        _read_arguments(instruction, keyword, rest, escape)
    if keyword in _TAKE_HEREDOCS and instruction.form != "exec":
        _read_heredocs(instruction, rest, lines)
    return instruction


def _head(text: str) -> tuple[str, list[str], str]:
    keyword, *others = text.split(None, 1)
    rest, flags, position = "".join(others), [], 0
    while flag := _FLAG.match(rest, position):
        position = flag.end()
        if flag[1] == "--":
            break
        flags.append(re.sub(r"""["']""", "", flag[1]))
    return keyword.upper(), flags, rest[position:]


def _read_arguments(instruction: Instruction, keyword: str, rest: str, escape: str) -> None:
    line = instruction.start_line
    if keyword in _TAKE_JSON and (items := _json_array(rest, line)) is not None:
        instruction.form, instruction.arguments = "exec", items
    elif keyword in _TAKE_COMMANDS:
        instruction.form, instruction.arguments = ("shell", [rest]) if rest else (None, [])
    elif keyword in ("ENV", "LABEL"):
        instruction.arguments = _pairs(keyword, rest, line, escape)
    elif keyword == "ARG":
        instruction.arguments = split_words(rest, escape)
    elif keyword in ("USER", "WORKDIR", "MAINTAINER", "STOPSIGNAL"):
        instruction.arguments = [rest] if rest else []
    else:
        instruction.arguments = rest.split()


def _json_array(text: str, line: int) -> list[str] | None:
    if not text.startswith("["):
        return None
    try:
        items: list[str] = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(item, str) for item in items):
        raise UnreadableFile(f"has an array with something other than strings on line {line}")
    return items


def _pairs(keyword: str, rest: str, line: int, escape: str) -> list[str]:
    words = split_words(rest, escape)
    if len(words) > 1 and "=" not in words[0]:  # the older `ENV NAME the value`
        return ["=".join(rest.split(None, 1))]
    if not words or not all("=" in word for word in words):
        raise UnreadableFile(f"has {keyword} without a value on line {line}")
    return words


def _read_heredocs(instruction: Instruction, rest: str, lines: Lines) -> None:
    words = iter(split_words(rest, "\\") if "<<" in rest else [])
    for word in words:
        if not (opening := _HEREDOC.fullmatch(word)):
            continue
        name = re.sub(r"""["'\\]""", "", opening[2] or next(words, ""))
        if not name:
            continue
        content = []
        for instruction.end_line, raw in lines:
            line = raw.lstrip("\t") if opening[1] else raw
            if line == name:
                break
            content.append(f"{line}\n")
        else:
            raise UnreadableFile(
                f"never closes the heredoc opened on line {instruction.start_line}"
            )
        instruction.heredocs.append(Heredoc(name, "".join(content)))
