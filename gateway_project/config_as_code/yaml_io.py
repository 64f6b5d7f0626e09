"""Reads YAML into nodes that know their lines, and writes it so that it reads back the same."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from gateways.core import jsonc
from gateways.core.errors import Problem
from gateways.core.json_text import BadJson
from upstreams.catalog.diff import escape_invisible

MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000  # with aliases expanded, and 100 characters counting as one more
MAX_DEPTH = 64
MAX_KEY_LENGTH = 1024
NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE](?:-[0-9]{1,3}|\+?[12]?[0-9]{1,2}))?\Z")
WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
STRING_TAG = "tag:yaml.org,2002:str"


@dataclass(frozen=True, slots=True, order=True)
class Fault:
    line: int  # 0 for the file as a whole
    pointer: str
    detail: str

    def __str__(self) -> str:
        parts = [self.line and f"line {self.line}", self.pointer[1:], self.detail]
        return escape_invisible(": ".join(part for part in parts if part))


class BadFile(Problem):
    def __init__(self, *faults: Fault) -> None:
        self.faults = sorted(set(faults))
        errors = [
            {"pointer": fault.pointer, "detail": fault.detail}
            | ({"line": fault.line} if fault.line else {})
            for fault in self.faults
        ]
        super().__init__(400, "invalid-data", " ".join(map(str, self.faults[:3])), errors=errors)


def bad_line(line: int, detail: str) -> BadFile:
    return BadFile(Fault(line, "", detail))


@dataclass(frozen=True, slots=True)
class Node:
    line: int  # for a member of a mapping, that of its key
    value: "str | list[Node] | dict[str, Node]"
    is_bare: bool = False  # a scalar without quotes, whose type depends on where it stands
    size: int = 1
    height: int = 0

    @property
    def is_null(self) -> bool:
        return self.is_bare and self.scalar() is None

    def scalar(self) -> Any:
        """With JSON's types, so that `no` and `2027-01-02` stay text."""
        text = str(self.value)
        if self.is_bare and (number := NUMBER.match(text)):
            return float(text) if number[2] or number[3] else int(text)
        return WORDS.get(text.lower(), text) if self.is_bare else text


def read(content: bytes) -> Node:
    """Raises BadFile, which quotes none of the file's values."""
    if len(content) > MAX_BYTES:
        raise bad_line(0, f"The file is over {MAX_BYTES >> 20} MiB.")
    try:
        text = jsonc.to_text(content)
        documents = NodeBuilder(yaml.parse(text, yaml.CSafeLoader)).documents()
        found = [document for document in documents if not document.is_null]
    except BadJson as error:
        raise bad_line(0, str(error)) from None
    except UnicodeEncodeError:
        raise bad_line(0, "The file holds half of a surrogate pair.") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise bad_line(line, "It holds a control character.") from None
    except yaml.MarkedYAMLError as error:
        raise syntax_fault(error, text) from None
    if len(found) > 1:
        raise bad_line(found[1].line, "A second YAML document starts here. Join the two.")
    if not found:
        raise bad_line(0, "The file is empty.")
    return found[0]


def syntax_fault(error: yaml.MarkedYAMLError, text: str) -> BadFile:
    at = error.problem_mark.line if error.problem_mark else 0
    lines = text.splitlines()
    written = "".join(lines[at : at + 1])
    detail = f"Not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != at:
        detail += f", {error.context} from line {error.context_mark.line + 1}"
    if re.match(" *\t", written):
        detail += ". Indent with spaces, not tabs"
    elif text.lstrip().startswith("```"):
        detail += ". Remove the ``` lines around it"
    elif "\xa0" in "".join(lines[max(at - 1, 0) : at + 1]):
        detail += ". This line or the one before has a no-break space"
    elif re.search(r"[{\[].*\$\{", written):
        detail += ". Within braces or brackets, put quotes around ${NAME}"
    return bad_line(at + 1, f"{detail}.")


class NodeBuilder:
    """Works on events, since the library's own composer recurses without a limit."""

    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, Node] = {}
        self.size = 0

    def documents(self) -> Iterator[Node]:
        return (self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent))

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if (node := self.anchors.get(event.anchor or "")) is None:
                raise bad_line(line, "No anchor is defined for this alias. Quote a leading *.")
            self.count(line, node.size, depth + node.height)
            return replace(node, line=line)
        if event.tag not in (None, STRING_TAG):
            raise bad_line(line, "YAML tags are not supported. Quote a leading !.")
        before = self.size
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:
                raise bad_line(line, "A value must not hold a NUL character.")
            self.count(line, 1 + len(event.value) // 100, depth)
            node = Node(line, event.value, not (event.style or event.tag), self.size - before)
        else:
            self.count(line, 1, depth)
            parts = list(self.parts(depth + 1))
            height = 1 + max((part.height for part in parts), default=0)
            value = parts if isinstance(event, yaml.SequenceStartEvent) else members(parts)
            node = Node(line, value, size=self.size - before, height=height)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def parts(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth)

    def count(self, line: int, size: int, depth: int) -> None:
        self.size += size
        if self.size > MAX_VALUES:
            raise bad_line(line, f"With its aliases, the file has over {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise bad_line(line, f"It is nested more than {MAX_DEPTH} levels deep.")


def members(parts: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if not isinstance(key.value, str) or len(key.value) > MAX_KEY_LENGTH:
            raise bad_line(key.line, f"A key must be text of up to {MAX_KEY_LENGTH:,} characters.")
        if earlier := own.get(key.value):
            raise bad_line(key.line, f"The key {key.value} is already on line {earlier.line}.")
        own[key.value] = value if value.line == key.line else replace(value, line=key.line)
    if merged := own.pop("<<", None):
        for source in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(source.value, dict):
                raise bad_line(merged.line, "Only a mapping can be merged with <<.")
            for name, value in source.value.items():
                own.setdefault(name, value)
    return own


class Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if type(data) is not str:
            return super().represent_data(data)
        is_other_type = NUMBER.match(data) or data.lower() in WORDS
        style = "|" if "\n" in data else "'" if is_other_type else None
        return self.represent_scalar(STRING_TAG, data, style)


def write(document: Any) -> str:
    return str(yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100))
