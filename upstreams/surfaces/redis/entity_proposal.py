"""A first draft of an entity, from a sample of the keys under a prefix."""

import re
import struct
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from upstreams.surfaces.datamodel.entities import KeyTemplate
from upstreams.surfaces.datamodel.records import (
    TYPE_CHECKS,
    InvalidRecord,
    key_text,
    members_of,
    size_of,
)
from upstreams.surfaces.datamodel.secret_fields import looks_secret
from upstreams.surfaces.datamodel.validation import MAX_INDEXED_FIELDS, NAME
from upstreams.surfaces.redis.client import RedisSource

SAMPLE_SIZE = 200
MAX_SUB_KEYS_PASSED = 100 * SAMPLE_SIZE
SAMPLE_SECONDS = 5
SAMPLE_BYTES = 16 << 20
SHORTEST_VECTOR = 16
TYPES = ("bool", "int", "float", "str", "list[str]", "list[float]")
PLAUSIBLE_TIMESTAMPS = range(10**9, 2**32)
TIME = re.compile(r"(_at|At|time|date)$")
IDENTIFIER = re.compile(r"(?i:id|.*_id|.*zip.*|.*phone.*)|.*[a-z]Id")
PROSE = re.compile(r"(?i)(.*_)?(name|title|subject|description|summary|body|text|notes?|comment)")


def sample_keys(source: RedisSource, prefix: str) -> list[bytes]:
    """Keys one level below the prefix, or deeper ones if there are no others."""
    template = KeyTemplate(f"{prefix}{{id}}")
    keys: list[bytes] = []
    deeper: list[bytes] = []
    deadline = time.monotonic() + SAMPLE_SECONDS
    for batch in source.scan(prefix):
        for key in batch:
            (deeper if template.parent_of(key, template.level_separators) else keys).append(key)
        has_enough = len(keys) >= SAMPLE_SIZE or len(deeper) >= MAX_SUB_KEYS_PASSED
        if has_enough or time.monotonic() > deadline:
            break
    return (keys or deeper)[:SAMPLE_SIZE]


def sample(source: RedisSource, keys: list[bytes]) -> tuple[dict[str, dict[str, Any]], bool]:
    """Records by key, and whether most are hashes."""
    batches = source.read(keys, expect_hash=False)
    records, hashes, size = {}, 0, 0
    for key, stored in (one for batch in batches for one in batch.items()):
        if size > SAMPLE_BYTES:
            break
        size += size_of(stored)
        with suppress(InvalidRecord):
            records[key_text(key)] = members_of(stored or "none")
            hashes += isinstance(stored, dict)
    return records, 2 * hashes > len(records)


def decoded(stored: Any) -> Any:
    """Guess what a hash's bytes hold: JSON, text or packed floats. Other values are kept."""
    if not isinstance(stored, bytes):
        return stored
    with suppress(ValueError, RecursionError):
        if not isinstance(value := msgspec.json.decode(stored), str | dict | None):
            return value
    with suppress(UnicodeDecodeError):
        if b"\0" not in stored:
            return stored.decode()
    return list(struct.unpack(f"<{len(stored) // 4}f", stored)) if len(stored) % 4 == 0 else stored


def common_type(values: list[Any]) -> str | None:
    """A type that fits nearly all values: a few odd records should not decide it."""
    fitting = {name: sum(map(TYPE_CHECKS[name], values)) for name in TYPES}
    if any(isinstance(value, float) for value in values):
        del fitting["int"]
    best = max(fitting, key=fitting.__getitem__)
    return best if values and fitting[best] >= 0.9 * len(values) else None


def propose_field(name: str, stored: list[Any]) -> dict[str, Any] | None:
    """None for binary data, which no record can carry."""
    values = list(map(decoded, stored))
    kind = common_type(values)
    is_text = all(isinstance(each, bytes) for each in stored)
    if is_text and (kind is None or IDENTIFIER.fullmatch(name)):
        try:
            kind, values = "str", [each.decode() for each in stored]
        except UnicodeDecodeError:
            return None
    if kind is None:
        return {"name": name, "type": "any"}
    values = list(filter(TYPE_CHECKS[kind], values))
    if kind == "int" and TIME.search(name) and all(v in PLAUSIBLE_TIMESTAMPS for v in values):
        kind = "timestamp"
    index = propose_index(name, kind, values)
    return {"name": name, "type": kind} | ({"redis_indices": [index]} if index else {})


def propose_index(name: str, kind: str, values: list[Any]) -> dict[str, Any] | None:
    if kind == "list[float]":
        size, *others = set(map(len, values))
        is_vector = size >= SHORTEST_VECTOR and not others
        return {"type": "vector", "vector_dim": size} if is_vector else None
    if kind in ("int", "float", "timestamp"):
        return {"type": "numeric"}
    if kind != "str":
        return {"type": "tag"}
    words = sum(len(value.split()) for value in values) / len(values)
    is_varied = len(set(values)) > len(values) / 2
    return {"type": "text" if words > 3 or (is_varied and PROSE.fullmatch(name)) else "tag"}


def propose_entity(source: RedisSource, prefix: str) -> dict[str, Any] | None:
    """None if no record lies under the prefix. `order`, `order:` and `order:*` mean the same.

    Fields that look secret are not among `fields`. They are in `secret_fields`, unindexed.
    """
    prefix = prefix.removesuffix("*")
    if not prefix.endswith(":") and (below := propose_entity(source, f"{prefix}:")):
        return below
    records, is_hash = sample(source, sample_keys(source, prefix)) if prefix else ({}, False)
    if not records:
        return None
    values = defaultdict(list)
    holds_id: Counter[str] = Counter()
    for key, members in records.items():
        for name, value in members.items():
            if NAME.fullmatch(name) and value not in (None, b""):
                values[name].append(value)
                text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
                holds_id[name] += text == key.removeprefix(prefix)
    proposed = (propose_field(name, stored) for name, stored in values.items())
    fields = {field["name"]: field for field in proposed if field}
    for field in list(fields.values())[MAX_INDEXED_FIELDS:]:
        field.pop("redis_indices", None)
    key_name = max(["id", *fields], key=lambda name: 2 * holds_id[name] > len(records))
    key_field = fields.pop(key_name, {"name": "id", "type": "str"}) | {"is_key_component": True}
    fields = {key_name: key_field} | fields
    secret = [name for name in fields if looks_secret(name, list(map(decoded, values[name])))]
    for name in secret:
        fields[name].pop("redis_indices", None)
    words = re.findall(r"[A-Za-z][A-Za-z0-9]*", prefix) or ["record"]
    return {
        "name": "".join(word.capitalize() for word in words)[:100],
        "description": "",
        "redis_key_template": f"{prefix}{{{key_name}}}",
        "document_type": "hash" if is_hash else "json",
        "fields": [field for name, field in fields.items() if name not in secret],
        "secret_fields": [fields[name] for name in secret],
    }
