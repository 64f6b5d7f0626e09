"""What differs between two catalogs, or any two JSON documents, in a form that people can read."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from gateways.core.json_pointer import pointer
from upstreams.models import BaseCatalog, PendingCatalog
from upstreams.protocol.prompts_and_resources import LISTINGS

TOOLS = "tools"
# Each list of a catalog, and the member that names its items.
NAME_MEMBERS = {TOOLS: "name"} | {listing.name: listing.key for listing in LISTINGS}
CHANGE_TYPES = ("added", "removed", "changed")
NOUNS = {
    TOOLS: "tool",
    "prompts": "prompt",
    "resources": "resource",
    "resourceTemplates": "resource template",
}
MAX_DESCRIBED_CHANGES = 1000
ABSENT: Any = object()
# Below a longer pointer a value is shown whole, or every difference would repeat it.
MAX_POINTER_LENGTH = 200
_encode_sorted = json.JSONEncoder(sort_keys=True).encode
_encode = json.JSONEncoder(ensure_ascii=False).encode
_NOT_PLAIN = re.compile("[^ -~\n]")
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


@dataclass(frozen=True)
class Difference:
    """The values are JSON text, and None where the member is absent."""

    pointer: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Change:
    """One tool, prompt, resource or template that was added, removed or changed."""

    listing: str
    name: str
    before: dict[str, Any]
    after: dict[str, Any]

    @property
    def change(self) -> str:
        return "added" if not self.before else "changed" if self.after else "removed"

    @property
    def differences(self) -> list[Difference]:
        return list(differences(self.before, self.after))


def catalog_changes(old: BaseCatalog, new: BaseCatalog) -> list[Change]:
    before, after = items_by_name(old), items_by_name(new)
    pairs = (
        (listing, name, before[listing].get(name, {}), after[listing].get(name, {}))
        for listing in NAME_MEMBERS
        for name in sorted(before[listing].keys() | after[listing].keys())
    )
    return [
        Change(listing, escape_invisible(name), was, now)
        for listing, name, was, now in pairs
        if not is_same(was, now)
    ]


def pending_changes(pending: PendingCatalog) -> list[Change]:
    return catalog_changes(pending.upstream.catalog, pending)


def summarize_changes(changes: list[Change]) -> dict[str, Any]:
    """The names of the tools by what happened to them, and likewise for each other list."""
    lists: dict[str, Any] = {}
    for each in changes:
        names = lists.setdefault(each.listing, {change: [] for change in CHANGE_TYPES})
        names[each.change].append(each.name)
    return dict(lists.pop(TOOLS, {change: [] for change in CHANGE_TYPES}), **lists)


def describe_changes(changes: list[Change]) -> list[str]:
    """A phrase for each, such as `added tool export_all`."""
    phrases = [
        f"{one.change} {NOUNS[one.listing]} {one.name}" for one in changes[:MAX_DESCRIBED_CHANGES]
    ]
    more = len(changes) - MAX_DESCRIBED_CHANGES
    return [*phrases, f"and {more:,} more"] if more > 0 else phrases


def items_by_name(catalog: BaseCatalog) -> dict[str, dict[str, Any]]:
    lists = {TOOLS: parse_json(catalog.tools), **parse_json(catalog.offerings)}
    return {
        name: {item[key]: item for item in lists.get(name, [])}
        for name, key in NAME_MEMBERS.items()
    }


def parse_json(text: str) -> Any:
    # Python refuses an integer of thousands of digits.
    return json.loads(text, parse_int=lambda digits: (int if len(digits) < 300 else str)(digits))


def is_same(before: Any, after: Any) -> bool:
    """Compare as JSON: the order of members does not matter, and true is not 1."""
    return bool(before == after) and (
        isinstance(before, str) or _encode_sorted(before) == _encode_sorted(after)
    )


def differences(before: Any, after: Any, place: str = "") -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict) and len(place) < MAX_POINTER_LENGTH:
        for name in before | after:
            was, now = before.get(name, ABSENT), after.get(name, ABSENT)
            yield from differences(was, now, place + pointer(name))
    elif is_object_list(before) and is_object_list(after) and len(place) < MAX_POINTER_LENGTH:
        for index, (was, now) in enumerate(zip_longest(before, after, fillvalue=ABSENT)):
            yield from differences(was, now, f"{place}/{index}")
    elif not is_same(before, after):
        yield Difference(escape_invisible(place), as_visible_json(before), as_visible_json(after))


def is_object_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def as_visible_json(value: Any) -> str | None:
    return None if value is ABSENT else escape_invisible(_encode(value))


def escape_invisible(text: str) -> str:
    """Escapes the characters that a model would read and a person would not see."""

    def escaped(found: re.Match[str]) -> str:
        is_visible = found[0].isprintable() and not _VARIATION_SELECTOR.match(found[0])
        return found[0] if is_visible else json.dumps(found[0])[1:-1]

    return _NOT_PLAIN.sub(escaped, text)
