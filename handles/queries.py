"""Querying, counting and aggregating a parsed payload. Runs in a worker process."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from gateways.core.json_pointer import pointer_steps
from handles import jsonpath
from handles.errors import invalid
from handles.jsonpath import NOTHING
from handles.limits import MAX_GROUPS, PAGE_BYTES
from handles.storage_format import oversize_hint, page_counters, text_page

Answer = dict[str, Any]


def query(root: Any, items_path: str | None, *, path: str, offset: int, limit: int) -> Answer:
    matches = jsonpath.select(path, root)
    page = _within_a_page(matches[offset : offset + limit])
    answer = {"matches": page, **page_counters(offset, len(page), len(matches))}
    if not matches:
        return answer | _no_match_hint(path, items_path)
    return oversize_hint(sum(map(len, page))) | answer


def read(root: Any, items_path: str | None, *, path: str, offset: int, limit: int) -> Answer:
    """One value in pages of bytes: a string as its text, anything else as JSON."""
    matches = jsonpath.select(path, root)
    if len(matches) != 1:
        raise invalid(
            f"jsonpath must select one value to read as text, and it selects {len(matches)}. "
            "Use query_results for a list of matches."
        )
    text = matches[0].encode() if type(matches[0]) is str else msgspec.json.encode(matches[0])
    return text_page(text, 0, offset, limit, len(text))


def count(root: Any, items_path: str | None, *, path: str | None, group_by: str | None) -> Answer:
    selected = jsonpath.select(path or f"{items_path}[*]", root)
    answer: Answer = {"count": len(selected)}
    if group_by is not None:
        answer |= _groups(selected, group_by)
        if selected and not answer["groups"]:
            answer["hint"] = (
                f"Nothing counted has the field {group_by!r}. groupBy is relative to each "
                "counted item, so jsonpath must select whole items."
            )
    return answer | _selection_hint(path, selected, items_path) if path else answer


def aggregate(root: Any, items_path: str | None, *, path: str) -> Answer:
    selected = jsonpath.select(path, root)
    numbers = [value for value in selected if type(value) in (int, float)]
    try:
        total = sum(numbers)
        average = total / len(numbers) if numbers else None
    except OverflowError:
        average = math.inf
    if average is not None and not math.isfinite(average):
        raise invalid("The selected numbers are too large to add up.")
    answer = {
        "count": len(numbers),
        "sum": total,
        "min": min(numbers, default=None),
        "max": max(numbers, default=None),
        "avg": average,
        "ignored": len(selected) - len(numbers),
    }
    if selected and not numbers:
        answer["hint"] = "No selected value is a number. End jsonpath at a numeric field."
    return answer | _selection_hint(path, selected, items_path)


def _within_a_page(values: Iterable[Any]) -> list[msgspec.Raw]:
    """As many leading values as fit a page, and at least one."""
    page: list[msgspec.Raw] = []
    size = 1
    for value in values:
        encoded = msgspec.json.encode(value)
        size += len(encoded) + 1
        if page and size > PAGE_BYTES:
            break
        page.append(msgspec.Raw(encoded))
    return page


def _selection_hint(path: str, selected: list[Any], items_path: str | None) -> Answer:
    if not selected:
        return _no_match_hint(path, items_path)
    if len(selected) == 1 and type(selected[0]) is list:
        return {
            "hint": f"jsonpath selected one array of {len(selected[0])} elements. "
            f"To work on the elements, use {path}[*]"
        }
    return {}


def _no_match_hint(path: str, items_path: str | None) -> Answer:
    if items_path is None or path.startswith(f"{items_path}["):
        return {}
    return {"hint": f"Nothing matched. $ is the whole result; the items are {items_path}[*]"}


def _groups(items: list[Any], group_by: str) -> Answer:
    values = list(map(_field_getter(group_by), items))
    counts = Counter(value if type(value) is str else _group_key(value) for value in values)
    missing = counts.pop(NOTHING, 0)
    ranked = _largest_groups(counts)
    groups = _within_a_page({"value": _group_value(key), "count": counts[key]} for key in ranked)
    answer: Answer = {"groups": groups, "distinct": len(counts), "missing": missing}
    if omitted := len(counts) - len(groups):
        answer["groupsOmitted"] = omitted
        answer["groupsWarning"] = (
            f"Only the {len(groups)} largest of {len(counts)} groups are listed. "
            "Narrow the count with jsonpath to see others."
        )
    return answer


def _largest_groups(counts: Counter[Any]) -> list[Any]:
    """By falling count, then by value: null, booleans, numbers, strings, arrays and objects."""
    keys = [
        *(key for key in (None, (False,), (True,)) if key in counts),
        *sorted(key for key in counts if type(key) in (int, float)),
        *sorted(key for key in counts if type(key) is str),
        *sorted(key for key in counts if type(key) is bytes),
    ]
    return sorted(keys, key=counts.__getitem__, reverse=True)[:MAX_GROUPS]


def _group_key(value: Any) -> Any:
    """A hashable stand-in that keeps true apart from 1, and ignores the order of members."""
    if type(value) is bool:
        return (value,)
    return msgspec.json.encode(value, order="sorted") if type(value) in (list, dict) else value


def _group_value(key: Any) -> Any:
    if type(key) is tuple:
        return key[0]
    return msgspec.Raw(key) if type(key) is bytes else key


def _field_getter(field: str) -> jsonpath.Getter:
    """Reads a field named as a JSONPath, a JSON Pointer or with dots."""
    if field == "$" or field.startswith(("$.", "$[", "@.")):
        path = jsonpath.parse("$" + field[1:])
        if not path.singular_query():
            raise invalid("groupBy must name one field of each item, such as user.login")
        return jsonpath.getter(jsonpath.path_keys(path))
    if field.startswith("/"):
        names = pointer_steps(field)
    else:
        names = field.split(".")
        if "" in names or "[" in field:
            raise invalid("groupBy must name one field, as state, user.login or $.labels[0].name")
    if not any(_is_index(name) for name in names):
        return jsonpath.getter(names)

    def follow(value: Any) -> Any:
        for name in names:
            key = int(name) if type(value) is list and _is_index(name) else name
            value = jsonpath.getter([key])(value)
        return value

    return follow


_is_index = re.compile(r"0|[1-9][0-9]*").fullmatch
