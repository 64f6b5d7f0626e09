"""Which records a call selects. The index finds them, and `accepts` rechecks the live record."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from upstreams.surfaces.datamodel.entities import Entity, Field, Link
from upstreams.surfaces.datamodel.records import Record
from upstreams.surfaces.index.words import Phrase, tokens, words_of


def tag_text(value: str | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else value


def fold(value: str | bool) -> str:
    return unicodedata.normalize("NFC", tag_text(value).casefold())


def values_of(record: Record, name: str) -> list[Any]:
    value = record.get(name)
    return value if isinstance(value, list) else [] if value is None else [value]


@dataclass(frozen=True)
class TagCondition:
    field: Field
    folded: str
    exclude: bool

    def accepts(self, record: Record) -> bool:
        return (self.folded in map(fold, values_of(record, self.field.name))) != self.exclude


@dataclass(frozen=True)
class NumericCondition:
    field: Field
    minimum: float | None
    maximum: float | None

    def accepts(self, record: Record) -> bool:
        if (value := record.get(self.field.name)) is None:
            return False
        number = value if self.field.type == "int" else float(value)
        return (self.minimum is None or number >= self.minimum) and (
            self.maximum is None or number <= self.maximum
        )


@dataclass(frozen=True)
class TextQuery:
    fields: list[Field]
    # For each term, its spellings as tokens: stemmed, whole or both, as the fields need.
    terms: list[list[Phrase]]
    needs_all: bool

    @classmethod
    def of(cls, entity: Entity, terms: list[Phrase], *, needs_all: bool) -> "TextQuery":
        fields = [f for f in entity.shape.indexed("text") if not entity.fields[f.name].redacted]
        spellings = [sorted({tuple(tokens(f, term)) for f in fields}) for term in terms if term]
        return cls(fields, spellings, needs_all)

    def accepts(self, record: Record) -> bool:
        text = searchable_text([field_tokens(field, record) for field in self.fields])
        found = [any(searchable_text([list(each)]) in text for each in term) for term in self.terms]
        return any(found) and (all(found) or not self.needs_all)


def field_tokens(field: Field, record: Record) -> list[str]:
    return tokens(field, words_of(record.get(field.name) or ""))


def searchable_text(fields: list[list[str]]) -> str:
    """Join tokens so that a phrase is a substring, and no phrase spans two fields."""
    return "|".join(f" {' '.join(field)} " for field in fields)


@dataclass(frozen=True)
class Match:
    """The records of an entity that meet all the conditions and the text query."""

    entity: Entity
    conditions: tuple[TagCondition | NumericCondition, ...] = ()
    text: TextQuery | None = None

    def accepts(self, record: Record) -> bool:
        checks = (*self.conditions, self.text) if self.text else self.conditions
        return all(check.accepts(record) for check in checks)


@dataclass(frozen=True)
class Related:
    """The records of `entity` that the records of `source` point to."""

    entity: Entity
    source: "Match | Related"
    link: Link

    def accepts(self, record: Record) -> bool:
        return True  # a record cannot tell who points to it


@dataclass(frozen=True)
class Combined:
    entity: Entity
    operator: str  # INTERSECT, UNION or EXCEPT
    sets: list[Match | Related]

    def accepts(self, record: Record) -> bool:
        if self.operator != "EXCEPT":
            combine = any if self.operator == "UNION" else all
            return combine(each.accepts(record) for each in self.sets)
        first, *rest = self.sets
        excluded = any(each.accepts(record) for each in rest if isinstance(each, Match))
        return first.accepts(record) and not excluded


Selection = Match | Related | Combined


def fields_used(
    selection: Selection, measured: Iterable[str] = (), *, with_links: bool = True
) -> Iterator[tuple[Match, set[str]]]:
    """Yield each match that an answer depends on, with the names of the fields that it reads.

    `measured` are the fields that are sorted, grouped or summed once the records are chosen.
    """
    if isinstance(selection, Match):
        filtered = [condition.field for condition in selection.conditions]
        searched = selection.text.fields if selection.text else []
        yield selection, {*measured, *(field.name for field in filtered + searched)}
        return
    yield Match(selection.entity), set(measured)
    if isinstance(selection, Related):
        link = [selection.link.source_field] if with_links else []
        yield from fields_used(selection.source, link, with_links=with_links)
    else:
        for each in selection.sets:
            yield from fields_used(each, with_links=with_links)


@dataclass(frozen=True)
class Order:
    field: Field
    descending: bool


@dataclass(frozen=True)
class Aggregation:
    function: str  # count, count_distinct, sum, avg, min or max
    field: Field | None
