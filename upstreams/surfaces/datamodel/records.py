"""Convert a Redis value to a record of the declared types."""

import json
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from gateways.core import json_text
from upstreams.surfaces.datamodel.entities import Field, IndexShape

MAX_KEY_BYTES = 1024
MAX_RECORD_BYTES = 8 << 20
INT64 = range(-(2**63), 2**63)
JSON_OBJECT = msgspec.json.Decoder(dict[str, Any])
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}

# A JSON document, a hash, or the name of a Redis type that cannot be a record.
RedisValue = bytes | dict[bytes, bytes] | str
TOO_LARGE = "value that is too large"  # in place of a type, for a key that was left unread


class Record(dict[str, Any]):
    """The modelled fields that have their declared type. `mistyped` has the others, as stored."""

    def __init__(self) -> None:
        self.mistyped: dict[str, Any] = {}

    @property
    def id(self) -> str | None:
        return id_text(self.mistyped.get("id", self.get("id")))


class InvalidRecord(Exception):
    """A key's value cannot be read as a record. The message quotes none of it."""


class NotARecord(InvalidRecord):
    """The key holds something else, such as a counter or a set, so no record is lost with it."""


def id_text(value: Any) -> str | None:
    """A value as it would be written in a key. To JSON, 7.0 and 7 are the same."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (str, int, float) else None


def type_fault(field: Field) -> str:
    wanted = f"{field.vector_dim} numbers" if field.vector_dim else f"of type {field.type}"
    return f"The field {field.name} is not {wanted}."


def key_text(key: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if len(key) <= MAX_KEY_BYTES and b"\0" not in key:
            return key.decode()
    raise InvalidRecord(f"The key is not text of at most {MAX_KEY_BYTES} bytes.")


def is_number(value: Any) -> bool:
    return value in INT64 if type(value) is int else type(value) is float and math.isfinite(value)


def is_position(value: Any) -> bool:
    longitude, latitude = map(float, value.split(",") if isinstance(value, str) else value)
    return abs(longitude) <= 180 and abs(latitude) <= 90


def list_of(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(check, value))


TYPE_CHECKS: dict[str, Callable[[Any], bool]] = {
    "str": lambda value: isinstance(value, str),
    "int": lambda value: is_number(value) and value == int(value) and int(value) in INT64,
    "float": is_number,
    "timestamp": is_number,
    "bool": lambda value: isinstance(value, bool),
    "list[str]": list_of(lambda item: isinstance(item, str)),
    "list[float]": list_of(is_number),
    "geo": is_position,
}


def number_from(text: str) -> int | float:
    return int(text) if text.strip().lstrip("+-").isdecimal() else float(text)


FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "int": number_from,
    "float": float,
    "timestamp": number_from,
    "bool": lambda text: BOOLEANS.get(text.lower(), text),
    "list[str]": lambda text: msgspec.json.decode(text) if text.startswith("[") else [text],
    "list[float]": msgspec.json.decode,
}


def size_of(stored: RedisValue | None) -> int:
    return sum(map(len, stored.values())) if isinstance(stored, dict) else len(stored or "")


def members_of(stored: RedisValue) -> dict[str, Any]:
    """Decode a hash or a JSON object. A hash's values stay bytes."""
    if isinstance(stored, str) and stored != TOO_LARGE:
        raise NotARecord(f"The key holds a {stored}, not a hash or JSON.")
    if isinstance(stored, str) or size_of(stored) > MAX_RECORD_BYTES:
        raise InvalidRecord("The record is over 8 MiB.")
    if isinstance(stored, dict):
        return {name.decode(errors="replace"): raw for name, raw in stored.items()}
    with suppress(ValueError):
        return json_text.decode_request(JSON_OBJECT, stored)
    return members_of_lenient_json(stored)


def members_of_lenient_json(stored: bytes) -> dict[str, Any]:
    """Python writes NaN and Infinity into JSON, which should spoil no more than their field."""
    if json_text.nests_deeper_than(stored, json_text.MAX_NESTING):
        raise InvalidRecord(f"The record is over {json_text.MAX_NESTING} levels deep.")
    message = "The value is not a JSON object."
    try:
        text = json_text.mend_surrogates(stored).decode("utf-8-sig")
        if not text.lstrip().startswith("{"):
            raise NotARecord(message)
        return dict(json.loads(text))
    except ValueError:
        raise InvalidRecord(message) from None


def to_record(shape: IndexShape, stored: RedisValue) -> Record:
    """The modelled fields. A vector becomes its little-endian float32 bytes."""
    members = members_of(stored)
    is_hash = isinstance(stored, dict)
    record = Record()
    for field in shape.fields:
        if field.name not in members:
            continue
        value = members[field.name]
        try:
            value = from_hash(field, value) if is_hash else value
            record[field.name] = None if value is None else typed_value(field, value)
        except (ValueError, TypeError, OverflowError, RecursionError, struct.error):
            is_raw = isinstance(value, bytes)
            record.mistyped[field.name] = value.decode(errors="replace") if is_raw else value
    return record


def from_hash(field: Field, raw: bytes) -> Any:
    if field.index == "vector" and len(raw) == 4 * field.vector_dim:
        with suppress(ValueError):  # JSON that happens to be as long as the packed form
            return msgspec.json.decode(raw, type=list[float])
        return struct.unpack(f"<{field.vector_dim}f", raw)
    if not raw and field.type in TYPE_CHECKS and field.type != "str":
        return None  # a hash has no other way to say so
    return FROM_TEXT.get(field.type, str)(raw.decode())


def typed_value(field: Field, value: Any) -> Any:
    if field.index == "vector":
        packed = struct.pack(f"<{field.vector_dim}f", *value)
        if math.isfinite(sum(value)):
            return packed
    elif field.type not in TYPE_CHECKS or TYPE_CHECKS[field.type](value):
        return int(value) if field.type == "int" else value
    raise ValueError
