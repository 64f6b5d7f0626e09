"""Finding the value that makes a payload large, so that an agent does not ask for it whole."""

import re
from collections.abc import Sequence

import msgspec
from msgspec import Raw

from handles.limits import PAGE_BYTES
from handles.payload import Payload, members_of, short_names

MAX_STEPS = 8
MAX_NAMED_FIELDS = 20

PathAndValue = tuple[str, Payload]  # a JSONPath, and the value there


def path_segment(key: str | int) -> str:
    """A JSONPath segment."""
    if isinstance(key, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
        return f".{key}"
    return f"[{msgspec.json.encode(key).decode()}]"


def large_value_advice(payload: Payload, items_path: str) -> str:
    """Advise how to read a value that is larger than a page. Empty if there is none."""
    found = _oversized_member("$", payload, skip=payload.items_member)
    found = found or _oversized_element(items_path, payload)
    if found is None:
        return ""
    for _ in range(MAX_STEPS):
        path, value = found
        is_list = value.data[:1] == b"["
        inner = _oversized_element(*found) if is_list else _oversized_member(*found)
        if inner is None:
            break
        found = inner
    advice = f"Do not fetch {path}, or what holds it, whole: it has {len(value.data):,} bytes."
    if not is_list:
        return f'{advice} Read it in parts with page_results {{handle, jsonpath: "{path}"}}.'
    names = short_names(members_of(value.items[0]))[:MAX_NAMED_FIELDS]
    advice += f" Count, sum or query its {len(value.items):,} elements as {path}[*]"
    return f"{advice}, which have: {', '.join(names)}." if names else advice


def _oversized_member(path: str, value: Payload, skip: str | None = None) -> PathAndValue | None:
    names = [name for name in short_names(value.members) if name != skip]
    return _oversized(path, names, [value.members[name] for name in names])


def _oversized_element(path: str, value: Payload) -> PathAndValue | None:
    return _oversized(path, range(len(value.items)), value.items)


def _oversized(path: str, keys: Sequence[str | int], values: list[Raw]) -> PathAndValue | None:
    """The largest of the values, if it is larger than a page."""
    sizes = list(map(len, values))
    if (largest := max(sizes, default=0)) <= PAGE_BYTES:
        return None
    position = sizes.index(largest)
    return path + path_segment(keys[position]), Payload(bytes(values[position]), is_json=True)
