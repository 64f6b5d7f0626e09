"""Blanks the values that a tool's `redact` paths select, in every copy that a result holds.

It imports no Django, because large results are redacted in a worker process.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw

from upstreams.redaction.paths import Paths, State, compile_paths
from upstreams.redaction.values import (
    DOCUMENT,
    REDACTED,
    JsonText,
    Redactor,
    RepeatRedactor,
    as_lines,
    is_wrapper,
)

# Where a prompt, a resource or a question has its content. The rest is the protocol's structure.
CONTENT_MEMBERS = frozenset(
    [
        "text",
        "blob",
        "message",
        "description",
        "systemPrompt",
        "input",
        "structuredContent",
        "metadata",
        "_meta",
    ]
)
SCHEMA_MEMBERS = frozenset(["requestedSchema", "tools"])
REDACTED_BLOB = base64.b64encode(REDACTED.encode()).decode()

# Fractions stay as they were written.
_decode = msgspec.json.Decoder(float_hook=Raw).decode
_encode = msgspec.json.encode


class NotRedactable(Exception):
    """The result holds something that paths cannot look into."""


class Annotations(msgspec.Struct, omit_defaults=True, rename="camel"):
    audience: list[Literal["user", "assistant"]] | None = None
    priority: float | None = None
    last_modified: datetime | None = None


@dataclass
class JsonCopy:
    """One copy of a result's data. `holder[name]` is its JSON text, or its one document."""

    holder: dict[str, Any]
    name: str
    documents: list[Any]
    is_text: bool
    is_part: bool = False  # of the result's `content`

    @classmethod
    def of_text(cls, holder: Any, name: str, *, is_part: bool) -> "JsonCopy":
        text = holder.get(name) if isinstance(holder, dict) else None
        if not isinstance(text, str):
            raise NotRedactable
        try:
            documents = [_decode(text)]
        except msgspec.DecodeError:
            documents = JsonText().documents(text)
        if not (documents and isinstance(documents[0], dict | list | None)):
            raise NotRedactable
        return cls(holder, name, documents, is_text=True, is_part=is_part)

    def replace_with(self, documents: list[Any]) -> None:
        self.holder[self.name] = as_lines(documents) if self.is_text else documents[0]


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


@contextmanager
def unreadable_is_not_redactable() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise NotRedactable from None


@unreadable_is_not_redactable()
def redact(
    paths: Sequence[str], content: bytes, structured: bytes, matched: set[str] | None = None
) -> tuple[bytes, bytes]:
    """A result's `content` and `structuredContent` (which may be empty), redacted.

    The paths that selected something are added to `matched`.
    """
    compiled = compile_paths(tuple(paths))
    result = {"content": _decode(content or b"[]"), "structured": _decode(structured or b"null")}
    equal_copies = defaultdict(list)
    for copy in copies_in(result, compiled):
        equal_copies[_encode(copy.documents, order="sorted")].append(copy)
    groups = list(equal_copies.values())
    documents = [document for first, *_ in groups for document in first.documents]
    is_wrapped = is_wrapper(result["structured"])
    states = [
        initial_state(first, document, compiled, is_wrapped=is_wrapped)
        for first, *_ in groups
        for document in first.documents
    ]

    redactor = Redactor(compiled, finds_tables=may_hold_tables(b"".join(equal_copies), compiled))
    redactor.selections = {} if len(groups) > 1 else None
    redactor.documents(documents, states)
    if redactor.selections:
        repeats = RepeatRedactor(redactor.selections)
        repeats.documents(documents, [repeats.paths.root] * len(documents))

    remaining = iter(documents)
    for group in groups:
        own = [next(remaining) for _ in group[0].documents]
        for copy in group:
            copy.replace_with(own)
    if matched is not None:
        matched.update(compiled.texts_of(redactor.matched))
    return _encode(result["content"]), structured and _encode(result["structured"])


def initial_state(copy: JsonCopy, document: Any, paths: Paths, *, is_wrapped: bool) -> State:
    """Where the paths start in this document.

    Text may be the value that the structured copy wraps, or one item of a list that an SDK split.
    """
    state = paths.root
    if is_wrapped and copy.is_text:
        state |= paths.member(state, "result")
    if len(copy.documents) > 1 or (copy.is_part and isinstance(document, dict)):
        state |= paths.item(state)
    return state


def may_hold_tables(encoded: bytes, paths: Paths) -> bool:
    """False if the paths' names occur only as member names, so table detection can be skipped."""
    text = encoded.decode().lower()
    names = (_encode(name.lower()).decode()[1:-1] for name in paths.names)
    return ":[[" in text or any(text.count(name) > text.count(f'"{name}":') for name in names)


def copies_in(result: dict[str, Any], paths: Paths) -> Iterator[JsonCopy]:
    """Yield the copies, and strip each part of what paths do not look into, such as `_meta`."""
    structured, parts = result["structured"], result["content"]
    if is_wrapper(structured) and isinstance(structured["result"], str):
        yield JsonCopy.of_text(structured, "result", is_part=False)
    elif isinstance(structured, dict | list):
        yield JsonCopy(result, "structured", [structured], is_text=False)
    elif structured is not None:
        raise NotRedactable
    if not isinstance(parts, list):
        raise NotRedactable
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in ("text", "resource"):
            raise NotRedactable
        copy = JsonCopy.of_text(
            part if kind == "text" else part.get("resource"), "text", is_part=True
        )
        keep_only(part, ["type", kind, "annotations"])
        if annotations := part.pop("annotations", None):
            with suppress(msgspec.ValidationError):
                part["annotations"] = msgspec.json.decode(_encode(annotations), type=Annotations)
        if kind == "resource":
            keep_only(copy.holder, ["uri", "mimeType", "text"])
            for name in ("uri", "mimeType"):
                require_nothing_to_redact(copy.holder.get(name, ""), paths)
        yield copy


def keep_only(members: dict[str, Any], names: Sequence[str]) -> None:
    for name in members.keys() - names:
        del members[name]


def require_nothing_to_redact(text: Any, paths: Paths) -> None:
    """Check a member that cannot be blanked, since clients would then reject the result."""
    if not isinstance(text, str) or Redactor(paths).value(text, paths.root, DOCUMENT, None) != text:
        raise NotRedactable


@unreadable_is_not_redactable()
def redact_content(paths: Sequence[str], message: bytes) -> bytes:
    """Redact the texts in a prompt, a resource or a question. Prose is expected here, and kept."""
    compiled = compile_paths(tuple(paths))
    redactor, pending = Redactor(compiled), [root := _decode(message)]
    while pending:
        container = pending.pop()
        if isinstance(container, list):
            pending += container
        for name, value in container.items() if isinstance(container, dict) else ():
            if name in CONTENT_MEMBERS:
                redacted = redactor.value(value, compiled.root, DOCUMENT, None)
                is_withheld_blob = name == "blob" and redacted != value
                container[name] = REDACTED_BLOB if is_withheld_blob else redacted
            elif name not in SCHEMA_MEMBERS:
                pending.append(value)
    return _encode(root)


def redact_bodies(kind: str, paths: Sequence[str], *bodies: bytes) -> list[bytes]:
    """The worker process's entry point. For a result, the matched paths are returned last."""
    if kind == "content":
        return [redact_content(paths, *bodies)]
    matched: set[str] = set()
    content, structured = bodies
    return [*redact(paths, content, structured, matched), _encode(matched)]
