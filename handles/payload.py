"""Choosing what a handle holds of a tool result, and what must stay inline beside it."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec import Raw

from gateways.core.json_text import mend_surrogates
from handles.errors import HandleError
from handles.limits import MAX_FIELD_NAME

_decode_parts = msgspec.json.Decoder(list[Raw]).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
# Floats stay as written, so that re-encoding never rounds one.
_decode_exactly = msgspec.json.Decoder(float_hook=Raw).decode
_decode_loosely = msgspec.json.Decoder(
    float_hook=lambda text: int(number) if (number := float(text)).is_integer() else number
).decode


class _Resource(msgspec.Struct):
    uri: str = ""
    text: str | None = None


class _Part(msgspec.Struct):
    type: str
    text: str = ""
    resource: _Resource | None = None


@dataclass
class Payload:
    """The data that a handle holds, and the content parts that stay inline."""

    data: bytes
    is_json: bool
    inline: list[Raw] = field(default_factory=list)
    resource_uris: list[str] = field(default_factory=list)

    @cached_property
    def members(self) -> dict[str, Raw]:
        return members_of(self.data) if self.is_json else {}

    @cached_property
    def items_member(self) -> str | None:
        """The name of an object's largest array."""
        arrays = [
            name for name in short_names(self.members) if starts_with(self.members[name], b"[")
        ]
        return max(arrays, key=lambda name: len(self.members[name]), default=None)

    @cached_property
    def array(self) -> bytes | None:
        if self.items_member is not None:
            return bytes(self.members[self.items_member])
        return self.data if self.is_json and self.data[:1] == b"[" else None

    @cached_property
    def items(self) -> list[Raw]:
        return _decode_parts(self.array or b"[]")

    def is_duplicated_by(self, text: str) -> bool:
        """Whether a text part only repeats this JSON, or one of its members."""
        json = _as_json_container(text)
        if json is None:
            return text.encode() == self.data or text in self._strings
        if json in (self.data, self.array) or text in self._strings:
            return True
        return _canonical(json) in self._canonical_forms

    @cached_property
    def _strings(self) -> set[str]:
        values = self.members.values() or [Raw(self.data)]
        return {msgspec.json.decode(value) for value in values if starts_with(value, b'"')}

    @cached_property
    def _canonical_forms(self) -> set[bytes]:
        nested = filter(None, map(_as_json_container, self._strings))
        return set(map(_canonical, [self.data, *self.members.values(), *nested]))


def choose_payload(content: bytes, structured: bytes, inline_limit: int) -> Payload:
    """`content` and `structured` are the result's members as JSON, empty where absent."""
    try:
        raws = _decode_parts(content or b"[]")
        parts = [(raw, msgspec.json.decode(raw, type=_Part)) for raw in raws]
        for _, part in parts:
            if part.type not in ("text", "resource_link") and _resource_text(part) is None:
                raise _unsupported("it has image, audio or binary content")
        if structured in (b"", b"null"):
            payload = _from_text(parts, inline_limit)
        else:
            payload = _from_structured(compact(structured), parts)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _unsupported("it is malformed or nested too deeply") from error
    if _size(payload.inline) + sum(map(len, payload.resource_uris)) > inline_limit:
        raise _unsupported("it has too much content besides its main data")
    return payload


def short_names(members: dict[str, Raw]) -> list[str]:
    """The member names that are short enough to list in a stub."""
    return [name for name in members if len(name) <= MAX_FIELD_NAME]


def compact(json: bytes) -> bytes:
    """Without whitespace, and with characters in place of needless escapes."""
    json.decode()  # msgspec does not check the UTF-8 of what it only copies.
    if b"\\u" in json:
        return msgspec.json.encode(_decode_exactly(json))
    return msgspec.json.format(json, indent=-1)


def _from_text(parts: list[tuple[Raw, _Part]], inline_limit: int) -> Payload:
    texts = [part.text for _, part in parts if part.type == "text"]
    others = [raw for raw, part in parts if part.type != "text"]
    if len(texts) == 1 and _size(others) <= inline_limit and (json := _as_json_container(texts[0])):
        return Payload(json, is_json=True, inline=others)
    held = [part for _, part in parts if part.type != "resource_link"]
    return Payload(
        "\n".join(_resource_text(part) or part.text for part in held).encode(),
        is_json=False,
        inline=[raw for raw, part in parts if part.type == "resource_link"],
        resource_uris=[part.resource.uri for part in held if part.resource],
    )


def _from_structured(json: bytes, parts: list[tuple[Raw, _Part]]) -> Payload:
    whole = payload = Payload(json, is_json=True)
    texts = [part.text for _, part in parts if part.type == "text"]

    # SDKs wrap a tool's string, often JSON itself, as {"result": "..."}.
    only = next(iter(whole.members.values())) if len(whole.members) == 1 else Raw(json)
    if starts_with(only, b'"'):
        string = msgspec.json.decode(only, type=str)
        if inner := _as_json_container(string):
            payload = Payload(inner, is_json=True)
        elif string in texts:
            payload = Payload(string.encode(), is_json=False)

    # They also send a list as one text part per item.
    listed = len(texts) == len(whole.items) and all(map(_is_same_value, texts, whole.items))
    payload.inline = [
        raw
        for raw, part in parts
        if part.type != "text" or not (listed or whole.is_duplicated_by(part.text))
    ]
    return payload


def _is_same_value(text: str, value: Raw) -> bool:
    """Whether `text` is the string `value`, or `value` written as JSON."""
    if starts_with(value, b'"'):
        return text == msgspec.json.decode(value, type=str)
    try:
        json = compact(text.encode())
        return Raw(json) == value or _canonical(json) == _canonical(value)
    except (msgspec.DecodeError, RecursionError):
        return False


def _canonical(json: bytes | Raw) -> bytes:
    """The same for equal values, whatever their members' order or their numbers' spelling."""
    return msgspec.json.encode(_decode_loosely(json), order="sorted")


def _as_json_container(text: str) -> bytes | None:
    """The text as compact JSON, if it is an array or an object."""
    text = text.removeprefix("\ufeff")  # as in a file that was saved on Windows
    if not text.lstrip().startswith(("[", "{")):
        return None
    json = text.encode()
    try:
        try:
            return compact(json)
        except msgspec.DecodeError:
            return compact(mend_surrogates(json))
    except (msgspec.DecodeError, RecursionError):
        return None


def _resource_text(part: _Part) -> str | None:
    return part.resource.text if part.type == "resource" and part.resource else None


def members_of(value: bytes | Raw) -> dict[str, Raw]:
    """Empty unless the JSON is an object."""
    return _decode_members(value) if starts_with(value, b"{") else {}


def starts_with(value: bytes | Raw, character: bytes) -> bool:
    return memoryview(value)[:1] == character


def _size(parts: list[Raw]) -> int:
    return sum(map(len, parts))


def _unsupported(why: str) -> HandleError:
    return HandleError("unsupported_content", why)
