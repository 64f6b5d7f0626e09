"""JSON, TOML, YAML and XML from a repository: parsed safely, with line numbers for evidence."""

import json
import re
import tomllib
from bisect import bisect_left, bisect_right
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import yaml
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from repocontext.errors import UnreadableFile

Top = TypeVar("Top")

_MAX_DEPTH = 100
_MAX_ALIASED = 100_000  # values that aliases may add to one YAML document
_JSON_KEY = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?')
_WORD = re.compile(r"#.*|([\w@/+-]+)()")


class Document:
    """A file's text, with parsers and a look-up of line numbers."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.text = text

    def at(self, offset: int) -> str:
        return f"{self.path}:{self.line_at(offset)}"

    def line_at(self, offset: int) -> int:
        return bisect_left(self._line_ends, offset) + 1

    def find(self, *words: str) -> str:
        """Evidence for the last of `words` that is found, each being sought after the one before.

        Words are keys in JSON, and anything outside comments elsewhere.
        """
        offset = -1
        for word in words:
            offsets = self._offsets.get(word) or self._offsets.get(word.partition(".")[0], [])
            if offsets:
                offset = offsets[bisect_right(offsets, offset) % len(offsets)]
        return self.at(max(offset, 0))

    def json(self) -> dict[str, Any]:
        try:
            content: dict[str, Any] = json.loads(self.text)
        except json.JSONDecodeError as error:
            raise UnreadableFile(f"is not valid JSON (line {error.lineno})") from None
        except (ValueError, RecursionError):
            raise UnreadableFile(
                "is JSON that is nested too deeply or has too long a number"
            ) from None
        return _top_level(content)

    def toml(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            line = re.search(r"line \d+", str(error))
            raise UnreadableFile(f"is not valid TOML{f' ({line[0]})' if line else ''}") from None

    def yaml(self) -> "YamlMapping":
        """The file's last document. Every scalar is a string, and no tag is acted on."""
        try:
            events = yaml.parse(self.text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            documents = [one for one in _YamlReader(events).documents() if one != ""]
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = f" (line {mark.line + 1})" if mark else ""
            raise UnreadableFile(f"is not valid YAML{line}") from None
        return _top_level(documents[-1] if documents else YamlMapping())

    def xml(self) -> Element:
        """The root, without namespaces. Each element has its line as the attribute `line`."""

        def element(tag: str, attributes: dict[str, str]) -> Element:
            return Element(tag.rpartition("}")[2], line=str(parser.parser.CurrentLineNumber))

        parser = DefusedXMLParser(target=TreeBuilder(element_factory=element))
        try:
            parser.feed(self.text)
            root: Element = parser.close()
        except DefusedXmlException:
            raise UnreadableFile("declares XML entities, which are not read") from None
        except ParseError as error:
            raise UnreadableFile(f"is not valid XML (line {error.position[0]})") from None
        return root

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    @cached_property
    def _offsets(self) -> dict[str, list[int]]:
        offsets = defaultdict(list)
        is_json = self.text.lstrip().startswith("{")
        for match in (_JSON_KEY if is_json else _WORD).finditer(self.text):
            if match[2] is not None:
                offsets[match[1]].append(match.start())
        return offsets


class YamlMapping(dict[str, Any]):
    """A YAML mapping that knows the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}


class _YamlReader:
    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0
        self.aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "")
        if depth > _MAX_DEPTH:
            raise UnreadableFile(f"is nested more than {_MAX_DEPTH} levels deep")
        before, self.size = self.size, self.size + 1
        if isinstance(event, yaml.ScalarEvent):
            value: Any = event.value
            self.size += len(value) // 100
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, depth + 1) for item in self._children()]
            value = [] if event.tag else value  # such as GitLab's !reference, which holds a path
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (value, self.size - before)
        return value

    def _alias(self, anchor: str) -> Any:
        if anchor not in self.anchors:
            raise UnreadableFile("has a YAML alias without an anchor")
        value, size = self.anchors[anchor]
        self.size, self.aliased = self.size + size, self.aliased + size
        if self.aliased > _MAX_ALIASED:
            raise UnreadableFile(f"has YAML aliases that expand past {_MAX_ALIASED:,} values")
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> YamlMapping:
        mapping = YamlMapping()
        for event in self._children():
            key, value = string(self._node(event, depth)), self._node(next(self.events), depth)
            added = {key: value}
            if key == "<<":
                merged = ChainMap(*map(table, items(value) or [value]))
                added = {name: item for name, item in merged.items() if name not in mapping}
            mapping.update(added)
            mapping.lines.update(dict.fromkeys(added, event.start_mark.line + 1))
        return mapping


def _top_level(value: Top) -> Top:
    if not isinstance(value, dict):
        raise UnreadableFile("does not hold an object at its top level")
    return value


def table(value: object, *keys: str) -> dict[str, Any]:
    """The mapping found by following `keys`, or an empty one. Any other type counts as empty."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    """The strings in a list. A lone string counts as a list of one."""
    return [item for item in ([value] if isinstance(value, str) else items(value)) if string(item)]


def string(value: object) -> str:
    return value if isinstance(value, str) else ""
