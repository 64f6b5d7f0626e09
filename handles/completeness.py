"""Judge whether a payload is complete, from its paging members and the call's arguments.

Names are compared in lower case and without punctuation, so `has_more` is `hasMore`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from msgspec import Raw

from handles import paging_names as names
from handles.payload import Payload, members_of, starts_with

MAX_DEPTH = 8
MAX_OBJECTS = 200
MAX_MEMBERS = 500  # from each end of an object
MAX_SMALL_BYTES = 8192
# What sources send for "no such page", and what callers send for the first.
NO_CURSOR = (0, -1, "0", "-1", "*")
NOT_IN_NAME = re.compile(r"[^a-z0-9]")

Members = dict[str, Any]  # an object's small members, decoded, by normalised name


@dataclass
class Evidence:
    """What the paging members show. Each of `gaps` is a sentence for the warning."""

    gaps: list[str] = field(default_factory=list)
    reaches_end: bool = False
    is_doubtful: bool = False
    total: int | None = None

    @property
    def completeness(self) -> str:
        if self.gaps:
            return "partial"
        return "complete" if self.reaches_end and not self.is_doubtful else "unknown"


HAS_NEXT_PAGE = "It says that there is another page."
IS_TRUNCATED = "It says that some of it is left out."
NOT_FIRST_PAGE = "It does not begin with the first item."
LARGER_TOTAL = "It gives a larger total."


def assess(payload: Payload, arguments: bytes) -> Evidence:
    evidence = _assess_json(Raw(payload.data if payload.is_json else b""), MAX_DEPTH)
    for fields in _argument_members(arguments):
        _read_position(evidence, fields)
        if any(map(_is_cursor, _values(fields, names.CURSOR_ARGUMENT))):
            evidence.gaps.append(NOT_FIRST_PAGE)
    return evidence


def _assess_json(value: Raw, depth: int) -> Evidence:
    evidence = Evidence()
    envelopes, items = _main_list(value)
    for members in islice(_objects(envelopes[0], MAX_DEPTH), MAX_OBJECTS) if envelopes else ():
        _read_flags(evidence, _decoded_members(members))
    for envelope in envelopes:
        for fields in _paging_members(envelope, MAX_DEPTH):
            _drop_ambiguous(evidence, fields)
            _read_flags(evidence, fields)
            _read_position(evidence, fields)
            _read_end(evidence, fields)
            if items is not None:
                _read_totals(evidence, fields, len(items), envelope)
    # A list of one may only wrap the real one, whose end says nothing of the outer list's.
    if depth and items and len(items) == 1 and len(items[0]) > MAX_SMALL_BYTES:
        evidence.gaps += _assess_json(items[0], depth - 1).gaps
    return evidence


def _drop_ambiguous(evidence: Evidence, fields: Members) -> None:
    if _values(fields, names.MONEY):
        fields.pop("total", None)
    if _values(fields, names.RECORD_MARKERS) and not _values(fields, names.PAGE_MARKERS):
        for name in list(filter(names.AMBIGUOUS.fullmatch, fields)):
            del fields[name]
            evidence.is_doubtful = True


def _read_flags(evidence: Evidence, fields: Members) -> None:
    """Read flags such as `hasMore` and `truncated`, which count at any depth."""
    for pattern, gap in ((names.HAS_MORE, HAS_NEXT_PAGE), (names.TRUNCATED, IS_TRUNCATED)):
        for value in _values(fields, pattern):
            if value == 1:
                evidence.gaps.append(gap)
            elif value:
                evidence.is_doubtful = True
    if any(_numbers(fields, names.OMITTED)):
        evidence.gaps.append(IS_TRUNCATED)


def _read_position(evidence: Evidence, fields: Members) -> None:
    pages = _numbers(fields, names.PAGE_NUMBER)
    if any(_numbers(fields, names.OFFSET)) or any(page > 1 for page in pages):
        evidence.gaps.append(NOT_FIRST_PAGE)
    evidence.is_doubtful |= any(map(_is_cursor, _values(fields, names.MAYBE_POSITION)))


def _read_end(evidence: Evidence, fields: Members) -> None:
    evidence.reaches_end |= any(value is False for value in _values(fields, names.HAS_MORE))
    evidence.reaches_end |= fields.get("islast") is True or fields.get("islastpage") is True
    evidence.is_doubtful |= fields.get("first") is False
    has_other_page = any(map(_is_cursor, _values(fields, names.OTHER_PAGE)))
    page_counts = [*_numbers(fields, names.PAGE_COUNT), *_numbers(fields, names.OTHER_PAGE_COUNT)]
    is_numbered = bool(list(_numbers(fields, names.PAGE_NUMBER)))
    if has_other_page or (is_numbered and any(count > 1 for count in page_counts)):
        evidence.gaps.append(HAS_NEXT_PAGE)
    evidence.is_doubtful |= any(count > 1 for count in page_counts)


def _read_totals(
    evidence: Evidence, fields: Members, length: int, envelope: dict[str, Raw]
) -> None:
    """Read totals and page counts, which count only beside a list."""
    pages_here = length if "pages" in fields else 1  # the items may be a document's pages
    is_not_last = any(value is False for value in _values(fields, names.IS_LAST))
    if is_not_last or any(count > pages_here for count in _numbers(fields, names.PAGE_COUNT)):
        evidence.gaps.append(HAS_NEXT_PAGE)
    if isinstance(total := fields.get("total"), dict):  # as in Elasticsearch
        fields["total"] = total.get("value")
    if "done" in fields:  # as in Salesforce. Elsewhere it tends to be bytes.
        fields.setdefault("total", fields.get("totalsize"))
    if totals := list(_numbers(fields, names.TOTAL)):
        evidence.total = max(totals)
        evidence.is_doubtful |= evidence.total != length
    if larger := {n for n in [*totals, *_numbers(fields, names.OTHER_COUNT)] if n > length}:
        evidence.is_doubtful = True
        if larger - _other_lengths(envelope):
            evidence.gaps.append(LARGER_TOTAL)


def _other_lengths(envelope: dict[str, Raw]) -> set[int]:
    """What else a total may count: all of the lists together, or records that are keyed by id."""
    values = [value for name, value in envelope.items() if _may_hold_items(name, value)]
    keyed = [members_of(value).values() for value in values]
    maps = [inner for inner in keyed if all(starts_with(one, b"{") for one in inner)]
    return {sum(len(_items(value) or ()) for value in values), *map(len, maps)}


def _is_cursor(value: Any) -> bool:
    if isinstance(value, dict):  # {"href": null}
        return any(value.values())
    return bool(value) and value not in NO_CURSOR


def _main_list(value: Raw) -> tuple[list[dict[str, Raw]], list[Raw] | None]:
    """The objects that enclose a value's largest part, and its items if that part is a list."""
    envelopes: list[dict[str, Raw]] = []
    while len(envelopes) < MAX_DEPTH and (members := _members(value)):
        envelopes.append(members)
        inner = [one for name, one in members.items() if _may_hold_items(name, one)]
        value = max(inner, key=len, default=Raw())
    items = _items(value)
    if items is None and envelopes:
        lists = [one for one in envelopes[0].values() if starts_with(one, b"[")]
        items = _items(max(lists, key=len, default=Raw()))
    return envelopes, items


def _may_hold_items(name: str, value: Raw) -> bool:
    if not (starts_with(value, b"[") or starts_with(value, b"{")):
        return False
    name = _normalised(name)
    return not (names.PAGING.fullmatch(name) or names.TOTAL.fullmatch(name))


def _argument_members(arguments: bytes) -> Iterator[Members]:
    """The call's arguments, and the query parameters of any URL or path among them."""
    for members in islice(_objects(_members(Raw(arguments)), 2), MAX_OBJECTS):
        yield (fields := _decoded_members(members))
        for value in fields.values():
            if isinstance(value, str) and (url := re.match(r"\S*?\?([^\s#]+)", value)):
                yield {_normalised(name): given for name, given in parse_qsl(url[1])}


def _objects(members: dict[str, Raw], depth: int) -> Iterator[dict[str, Raw]]:
    """An object and those within it, but none that is an item of a list."""
    yield members
    for value in members.values() if depth else ():
        if inner := _members(value):
            yield from _objects(inner, depth - 1)


def _paging_members(members: dict[str, Raw], depth: int) -> Iterator[Members]:
    yield _decoded_members(members)
    paging = (value for name, value in members.items() if names.PAGING.fullmatch(_normalised(name)))
    for value in islice(paging, MAX_DEPTH if depth else 0):
        if inner := _members(value):
            yield from _paging_members(inner, depth - 1)
        elif isinstance(links := _decode_if_small(value), list):  # [{"rel": "next", "href": …}]
            yield {
                str(one.get("rel")): one.get("href", True) for one in links if isinstance(one, dict)
            }


def _decoded_members(members: dict[str, Raw]) -> Members:
    fields = {_normalised(name): _decode_if_small(value) for name, value in members.items()}
    if isinstance(page := fields.get("page"), dict):  # as in JSON:API
        fields.setdefault("pagenumber", page.get("number"))
    return fields


def _decode_if_small(value: Raw) -> Any:
    """Decode a small value. A long string, which may be a cursor, becomes a placeholder."""
    if len(value) > MAX_SMALL_BYTES:
        return "…" if starts_with(value, b'"') else None
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None


def _values(fields: Members, pattern: re.Pattern[str]) -> list[Any]:
    return [value for name, value in fields.items() if pattern.fullmatch(name)]


def _numbers(fields: Members, pattern: re.Pattern[str]) -> Iterator[int]:
    """Whole numbers, which some APIs send as strings."""
    for value in _values(fields, pattern):
        if whole := re.fullmatch(r"([0-9]{1,18})(\.0)?", str(value)):
            yield int(whole[1])


def _members(value: Raw) -> dict[str, Raw]:
    """An object's members. Of a huge one, which holds records by id, only the first and last."""
    members = list(members_of(value).items())
    return dict(members[:MAX_MEMBERS] + members[-MAX_MEMBERS:])


def _items(value: Raw) -> list[Raw] | None:
    return msgspec.json.decode(value, type=list[Raw]) if starts_with(value, b"[") else None


def _normalised(name: str) -> str:
    return NOT_IN_NAME.sub("", name.lower())
