"""Encoding, checking, decoding and comparing JSON text."""

import json
import re
from array import array
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

NULL = Raw(b"null")
MAX_NESTING = 128
MAX_CANONICAL_NESTING = 64
MAX_CANONICAL_BYTES = 64 * 1024  # `canonical` would block the event loop on more

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ESCAPES = re.compile(
    rb"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<lone>\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)


class BadJson(ValueError):
    """The message names the fault and does not repeat the text."""


def raw(value: Any) -> Raw:
    return Raw(msgspec.json.encode(value))


def member(members: dict[str, Raw] | None, name: str, kind: Any, default: Any = None) -> Any:
    """One member's value, or the default if it is absent or not of this type."""
    if members is None or name not in members:
        return default
    try:
        return msgspec.json.decode(members[name], type=kind)
    except (msgspec.ValidationError, RecursionError):
        return default


def nests_deeper_than(text: bytes, limit: int) -> bool:
    if len(text) <= limit or text.count(b"[") + text.count(b"{") <= limit:
        return False
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", brackets.translate(_DEPTH_STEPS))), default=0) > limit


def decode(decoder: msgspec.json.Decoder[T], text: bytes) -> T:
    """Decode, raising BadJson for bad text and msgspec.ValidationError for a wrong shape."""
    try:
        if not text.isascii():
            text.decode()  # msgspec does not check the parts that it leaves raw
        return decoder.decode(text)
    except msgspec.ValidationError:
        raise
    except UnicodeDecodeError:
        raise BadJson("The JSON is not valid UTF-8.") from None
    except RecursionError:
        raise BadJson("The JSON is nested too deeply.") from None
    except msgspec.DecodeError as error:
        if (mended := mend_surrogates(text)) != text:
            return decode(decoder, mended)
        raise BadJson(f"{error}.") from None


def mend_surrogates(text: bytes) -> bytes:
    """JavaScript writes half a surrogate pair when it cuts a string inside an emoji."""
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found["lone"] else found[0], text)


def decode_request(decoder: msgspec.json.Decoder[T], text: bytes) -> T:
    if nests_deeper_than(text, MAX_NESTING):
        raise BadJson(f"The JSON is nested more than {MAX_NESTING} levels deep.")
    return decode(decoder, text.removeprefix(b"\xef\xbb\xbf"))


def canonical(text: bytes) -> bytes:
    """A canonical encoding, or empty if the text is ambiguous or nested too deeply."""
    if nests_deeper_than(text, MAX_CANONICAL_NESTING):
        return b""
    try:
        return msgspec.json.encode(_parse_exactly(text.decode()), order="sorted")
    except ValueError:
        return b""


def _unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated member")
    return members


# Numbers stay as written: two that round to one double may differ to another reader.
_parse_exactly = json.JSONDecoder(
    object_pairs_hook=_unique_members, parse_float=Raw, parse_int=Raw
).decode
