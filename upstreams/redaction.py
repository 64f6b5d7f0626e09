"""Blanks the values that a tool's `redact` paths select, in every copy that a result holds.

It imports no Django, because large results are redacted in a worker process.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from jsonpath_ng import jsonpath
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.parser import parse
from msgspec import Raw

from upstreams.redaction_paths import compile_paths

REDACTED = "[redacted]"
# What is left of a part and of its resource. Paths do not look into the rest, such as `_meta`.
TEXT_MEMBERS = ("type", "text", "annotations")
EMBEDDING_MEMBERS = ("type", "resource", "annotations")
RESOURCE_MEMBERS = ("uri", "mimeType", "text")
OPENS_AS_JSON = re.compile(r"\s*[\[{]")

# Fractions stay as they were written.
_decode = msgspec.json.Decoder(float_hook=Raw).decode
_encode = msgspec.json.encode

Place = tuple[Any, str | int]  # a container, and a name or an index in it


class NotRedactable(Exception):
    """The result holds something that paths cannot look into."""


@lru_cache(maxsize=1024)
def parse_path(text: str) -> Any:
    """Raises ValueError for anything but `$` followed by names, wildcards and `..`."""
    try:
        path = parse(text)
    except JSONPathError:
        raise ValueError("Not a JSONPath. Quote unusual names, as in $['a name'].") from None
    step = path
    while isinstance(step, jsonpath.Child | jsonpath.Descendants) and isinstance(
        step.right, jsonpath.Fields | jsonpath.Wildcard
    ):
        step = step.left
    if step is path or not isinstance(step, jsonpath.Root):
        raise ValueError("Use $ followed by names, [*] and .., as in $.users[*].email.")
    return path


def selects(paths: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the paths blank the value at this chain of member names, or one that holds it.

    Any link may be a list: `$.results[*].brand` selects `["results", "brand"]`.
    """
    compiled = compile_paths(tuple(paths))
    state = compiled.root
    for name in names:
        state |= compiled.item(state)
        state = compiled.member(state, name) | state & compiled.final
    return bool(state & compiled.final)


@dataclass
class Copy:
    """One JSON document in a result. `holder[name]` is its text, or its value."""

    holder: dict[str, Any]
    name: str
    value: Any
    is_text: bool

    @classmethod
    def of_text(cls, holder: Any, name: str = "text") -> "Copy":
        if not isinstance(holder, dict) or (value := document_in(holder.get(name))) is None:
            raise NotRedactable
        return cls(holder, name, value, is_text=True)

    def replace_with(self, value: Any) -> None:
        self.holder[self.name] = _encode(value).decode() if self.is_text else value


def document_in(text: Any) -> Any:
    """The JSON object or array that a string spells, if it does."""
    try:
        return _decode(text) if isinstance(text, str) and OPENS_AS_JSON.match(text) else None
    except msgspec.DecodeError:
        return None


def redact(paths: Sequence[str], content: bytes, structured: bytes) -> tuple[bytes, bytes]:
    """A result's `content` and `structuredContent` (which may be empty), redacted."""
    try:
        result = {"content": _decode(content), "structured": structured and _decode(structured)}
        copies = list(copies_in(result))
    except (msgspec.DecodeError, RecursionError):
        raise NotRedactable from None
    equal_copies = defaultdict(list)
    for copy in copies:
        equal_copies[_encode(copy.value, order="sorted")].append(copy)
    # Each in a list of its own, so that a document can be blanked whole like any other value.
    boxes = [[group[0].value] for group in equal_copies.values()]
    with strings_opened(boxes):
        blank(boxes, paths)
    for (value,), group in zip(boxes, equal_copies.values(), strict=True):
        for copy in group:
            copy.replace_with(value)
    return _encode(result["content"]), structured and _encode(result["structured"])


def copies_in(result: dict[str, Any]) -> Iterator[Copy]:
    structured = result["structured"]
    if isinstance(wrapped_in(structured), str):
        yield Copy.of_text(structured, "result")
    elif isinstance(structured, dict | list):
        yield Copy(result, "structured", structured, is_text=False)
    elif structured:
        raise NotRedactable
    for part in result["content"]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "resource"):
            raise NotRedactable
        copy = Copy.of_text(part if kind == "text" else part.get("resource"))
        if kind == "text":
            keep_only(part, TEXT_MEMBERS)
        else:
            keep_only(part, EMBEDDING_MEMBERS)
            keep_only(copy.holder, RESOURCE_MEMBERS)
        yield copy


def keep_only(members: dict[str, Any], names: Sequence[str]) -> None:
    for name in members.keys() - names:
        del members[name]


@contextmanager
def strings_opened(documents: list[Any]) -> Iterator[None]:
    """Meanwhile, a string that holds JSON is that value. It keeps its spelling unless changed."""
    opened = []
    for container, step in places_in(documents):
        if value := document_in(text := container[step]):
            container[step] = value
            opened.append((container, step, text, _encode(value)))
    yield
    for container, step, text, before in reversed(opened):
        if container[step] != REDACTED:
            after = _encode(container[step])
            container[step] = text if after == before else after.decode()


def wrapped_in(value: Any) -> Any:
    """SDKs send a value that is no object as {"result": value}."""
    return value["result"] if isinstance(value, dict) and value.keys() == {"result"} else None


def blank(boxes: list[list[Any]], paths: Sequence[str]) -> None:
    selected = [list(selected_in(document, paths)) for (document,) in boxes]
    places = [place for found in selected for place in found]
    if places and len(boxes) > 1:
        places += repeats(boxes, selected)
    for container, step in places:
        container[step] = REDACTED


def selected_in(document: Any, paths: Sequence[str]) -> Iterator[Place]:
    for root in (document, wrapped_in(document)):
        for match in (match for text in paths for match in parse_path(text).find(root)):
            step = match.path
            is_index = isinstance(step, jsonpath.Index)
            yield match.context.value, step.indices[0] if is_index else step.fields[0]


def repeats(documents: list[Any], selected: list[list[Place]]) -> Iterator[Place]:
    """Where one document holds a value selected in another, under the same name.

    Text may carry the structured data in another shape, such as a part for each item, and a
    path that fits one shape misses the other.
    """
    origins: dict[str | None, dict[bytes, set[int]]] = defaultdict(lambda: defaultdict(set))
    for number, places in enumerate(selected):
        for container, step in places:
            value = _encode(container[step], order="sorted")
            origins[name_of(step)][value].add(number)
            if isinstance(container[step], dict | list):
                origins[None][value].add(number)
    for number, document in enumerate(documents):
        for container, step in places_in(document):
            if values := origins.get(name_of(step)):
                found_in = values.get(_encode(container[step], order="sorted"), ())
                if any(origin != number for origin in found_in):
                    yield container, step


def name_of(step: str | int) -> str | None:
    return step if isinstance(step, str) else None


def places_in(document: Any) -> Iterator[Place]:
    pending = [document]
    while pending:
        container = pending.pop()
        for step in container if isinstance(container, dict) else range(len(container)):
            yield container, step
            if isinstance(container[step], dict | list):
                pending.append(container[step])
