"""Whether a payload is all that its source has, judged by what the payload and the call say.

Names are compared in lower case and without punctuation, so `has_more` is `hasMore`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw

from handles.payload import Payload, starts_with

MAX_DEPTH = 8
MAX_OBJECTS = 200
MAX_SMALL_BYTES = 8192

_CURSOR = "(cursor|token|marker|key|link|url|uri|href|offset|id|number)"
# True means that there is more, and false that this is the last page.
HAS_MORE = re.compile(
    r"has(more|next)(page|pages|items|results|rows|records|data)?"
    r"|more(items|results|rows|records|data|pages)?(available|remaining|incollection)?"
)
# The opposite. `last` and `done` also have other meanings, so alone they prove no end.
IS_LAST = re.compile(r"is(last|complete)(page)?|lastpage|last|done|complete")
IS_CUT = re.compile(
    r"\w*truncated|(is)?(partial|incomplete|capped|sampled)(results?|data|search)?|timedout"
    r"|terminatedearly|limit(reached|exceeded)|exceeded\w*limit|has(previous|prev|before)(page)?"
)
OTHER_PAGE = re.compile(
    rf"(odata)?(next|previous|prev)(page|records|results)?{_CURSOR}?"
    rf"|(next)?continuation{_CURSOR}?|lastevaluatedkey"
)
OFFSET = re.compile(r"offset|skip|startat|startrow")
PAGE_NUMBER = re.compile(r"(current)?page(number|num|no)?|startindex|startposition")
PAGE_COUNT = re.compile(r"(total|num|nb|numberof)?pages|pagecount|lastpage")
TOTAL = re.compile(
    r"total(count|items|results|rows|records|hits|elements|entries|matches|rowcount)?"
    r"|odatacount|nbhits|numfound"
)
OTHER_COUNT = re.compile(r"count|matched|totalsize|resultsizeestimate")
GIVEN_CURSOR = re.compile(
    r"(start|page|next|after|before)?cursor|(next)?(page|continuation|next|pagination|skip)token"
    r"|startingafter|startafter|endingbefore|exclusivestartkey|marker"
)
# These may be a position in the list, or a filter such as a date.
MAYBE_POSITION = re.compile(r"after|before|start|from|pageindex")
# Objects that describe the list beside them.
PAGING = re.compile(
    r"(response|result|search)?(meta|metadata|info|information)|pag(e|er|ing|ination|eable)(info)?"
    r"|links|cursors?"
)
MONEY = {"currency", "subtotal", "tax"}
NOT_IN_NAME = re.compile(r"[^a-z0-9]")

Facts = dict[str, Any]  # an object's small members, by normalised name


@dataclass
class Evidence:
    """Each gap is a sentence for the warning."""

    gaps: list[str] = field(default_factory=list)
    reaches_end: bool = False
    is_doubtful: bool = False
    total: int | None = None

    @property
    def completeness(self) -> str:
        if self.gaps:
            return "partial"
        return "complete" if self.reaches_end and not self.is_doubtful else "unknown"


MORE = "It says that there is another page."
CUT = "It says that some of it is left out."
LATER_PAGE = "It does not begin with the first item."
FEWER = "It gives a larger total."


def assess(payload: Payload, arguments: bytes) -> Evidence:
    evidence = Evidence()
    envelopes, length = _main_list(payload)
    for members in islice(_objects(payload.members, MAX_DEPTH), MAX_OBJECTS):
        _read_flags(evidence, _facts(members))
    for envelope in envelopes:
        for facts in _paging_facts(envelope, MAX_DEPTH):
            _read_flags(evidence, facts)
            _read_position(evidence, facts)
            _read_extent(evidence, facts, length)
    for members in islice(_objects(_members(Raw(arguments)), 2), MAX_OBJECTS):
        facts = _facts(members)
        _read_position(evidence, facts)
        if any(_values(facts, GIVEN_CURSOR)):
            evidence.gaps.append(LATER_PAGE)
    return evidence


def _read_flags(evidence: Evidence, facts: Facts) -> None:
    """What shows a gap wherever it stands."""
    for pattern, gap in ((HAS_MORE, MORE), (IS_CUT, CUT)):
        for value in _values(facts, pattern):
            if value == 1:
                evidence.gaps.append(gap)
            elif value:
                evidence.is_doubtful = True


def _read_position(evidence: Evidence, facts: Facts) -> None:
    is_later = any(offset > 0 for offset in _numbers(facts, OFFSET))
    if is_later or any(page > 1 for page in _numbers(facts, PAGE_NUMBER)):
        evidence.gaps.append(LATER_PAGE)
    positions = _values(facts, MAYBE_POSITION)
    evidence.is_doubtful |= any(value and value != "0" for value in positions)


def _read_extent(evidence: Evidence, facts: Facts, length: int | None) -> None:
    """What counts only if it is said of the main list."""
    evidence.reaches_end |= any(value is False for value in _values(facts, HAS_MORE))
    evidence.reaches_end |= facts.get("islast") is True or facts.get("islastpage") is True
    if (
        any(_values(facts, OTHER_PAGE))
        or any(count > 1 for count in _numbers(facts, PAGE_COUNT))
        or (length is not None and any(value is False for value in _values(facts, IS_LAST)))
    ):
        evidence.gaps.append(MORE)
    evidence.is_doubtful |= facts.get("first") is False
    if length is None:
        return
    if facts.keys() & MONEY:
        facts = facts | {"total": None}
    elif isinstance(total := facts.get("total"), dict):  # as in Elasticsearch
        facts = facts | {"total": total.get("value")}
    totals = list(_numbers(facts, TOTAL))
    if totals:
        evidence.total = max(totals)
    if any(count > length for count in [*totals, *_numbers(facts, OTHER_COUNT)]):
        evidence.gaps.append(FEWER)


def _main_list(payload: Payload) -> tuple[list[dict[str, Raw]], int | None]:
    """The objects on the way to the bulk of the payload, and its length if it is a list."""
    envelopes: list[dict[str, Raw]] = []
    value, length = Raw(payload.data if payload.is_json else b""), None
    for _ in range(MAX_DEPTH):
        if starts_with(value, b"["):
            is_known = payload.array is not None and len(value) == len(payload.array)
            items = payload.items if is_known else msgspec.json.decode(value, type=list[Raw])
            length = len(items)
            # A list of one may only wrap the real one, but a small record is no wrapper.
            if length != 1 or len(value) <= MAX_SMALL_BYTES:
                break
            value = items[0]
        elif members := _members(value) if envelopes or length else payload.members:
            envelopes.append(members)
            inner = [one for name, one in members.items() if _may_hold_items(name, one)]
            value = max(inner, key=len, default=Raw())
        else:
            break
    if length is None and payload.array is not None:
        length = len(payload.items)
    return envelopes, length


def _may_hold_items(name: str, value: Raw) -> bool:
    name = _normalised(name)
    is_container = starts_with(value, b"[") or starts_with(value, b"{")
    return is_container and not (PAGING.fullmatch(name) or TOTAL.fullmatch(name))


def _objects(members: dict[str, Raw], depth: int) -> Iterator[dict[str, Raw]]:
    """An object and those within it, but none that is an item of a list."""
    yield members
    for value in members.values() if depth else ():
        if inner := _members(value):
            yield from _objects(inner, depth - 1)


def _paging_facts(members: dict[str, Raw], depth: int) -> Iterator[Facts]:
    yield _facts(members)
    paging = (value for name, value in members.items() if PAGING.fullmatch(_normalised(name)))
    for value in islice(paging, MAX_DEPTH if depth else 0):
        if inner := _members(value):
            yield from _paging_facts(inner, depth - 1)
        elif isinstance(links := _small(value), list):  # [{"rel": "next", "href": …}]
            yield {str(link.get("rel")): True for link in links if isinstance(link, dict)}


def _facts(members: dict[str, Raw]) -> Facts:
    return {_normalised(name): _small(value) for name, value in members.items()}


def _small(value: Raw) -> Any:
    """A long string, which may be a cursor, stands as one that is not empty."""
    if len(value) > MAX_SMALL_BYTES:
        return "…" if starts_with(value, b'"') else None
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None


def _values(facts: Facts, pattern: re.Pattern[str]) -> list[Any]:
    return [value for name, value in facts.items() if pattern.fullmatch(name)]


def _numbers(facts: Facts, pattern: re.Pattern[str]) -> Iterator[int]:
    """Whole numbers, which some APIs send as strings."""
    for value in _values(facts, pattern):
        if whole := re.fullmatch(r"([0-9]{1,18})(\.0)?", str(value)):
            yield int(whole[1])


def _members(value: Raw) -> dict[str, Raw]:
    return msgspec.json.decode(value, type=dict[str, Raw]) if starts_with(value, b"{") else {}


def _normalised(name: str) -> str:
    return NOT_IN_NAME.sub("", name.lower())
