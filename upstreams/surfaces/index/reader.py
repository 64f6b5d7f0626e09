"""Run selections as SQL against the index. Values reach SQL only as parameters."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from upstreams.surfaces.datamodel.entities import Entity, Field
from upstreams.surfaces.index.dialects import fetch
from upstreams.surfaces.index.layout import NotIndexed, TableLayout, digest, tag_code
from upstreams.surfaces.index.selections import (
    Aggregation,
    Combined,
    Match,
    NumericCondition,
    Order,
    Related,
    Selection,
    TagCondition,
    TextQuery,
)
from upstreams.surfaces.models import EntityIndex

FEW_MATCHES = 2000
VECTOR_BATCH_BYTES = 2 << 20


class IndexReader:
    def __init__(self, indexes: Iterable[EntityIndex]) -> None:
        self._layouts = {index.entity: TableLayout(index) for index in indexes}
        self._parameters: dict[str, Any] = {}

    def count(self, selection: Selection) -> int:
        return int(self._fetch(f"SELECT count(*) {self._from(selection)}")[0][0])

    def keys(
        self, selection: Selection, order: Order | None, *, offset: int, limit: int, total: int
    ) -> list[str]:
        """One page of the `total` matches, sorted by `order` or else relevance, and then by key."""
        layout = self._layouts[selection.entity.name]
        # To save a sort, a planner may walk a whole index in order, looking for the few matches.
        # It cannot do that with an expression.
        key, no_op = ("r.key || ''", " + 0") if total <= FEW_MATCHES else ("r.key", "")
        source = self._from(selection)
        if order:
            direction = "DESC" if order.descending else "ASC"
            key = f"r.{layout.column(order.field)}{no_op} {direction} NULLS LAST, {key}"
        elif isinstance(selection, Match) and selection.text and selection.text.terms:
            source, rank = self._ranked(selection, selection.text)
            key = f"{rank}, {key}"
        page = f"LIMIT {self._bind(limit)} OFFSET {self._bind(offset)}"
        return [row[0] for row in self._fetch(f"SELECT r.key {source} ORDER BY {key} {page}")]

    def keys_with_id(self, entity: Entity, stored_id: str) -> list[str]:
        """Up to two records that hold this id, though their keys are not made of it."""
        alias, table = self._bind(digest(stored_id.encode())), self._layouts[entity.name].table
        rows = self._fetch(f"SELECT key FROM {table} WHERE alias = {alias} LIMIT 2")
        return [key for (key,) in rows]

    def count_mistyped(self, match: Match, names: Iterable[str]) -> dict[str, int]:
        """Per field, count the records that might have matched had it not been mistyped."""
        layout = self._layouts[match.entity.name]

        def is_among(fields: Iterable[str]) -> str:
            return f"m.field IN ({', '.join(map(self._bind, fields))})"

        faults = f"{layout.mistyped_table} m"
        clauses = [is_among(names)] + [
            f"({clause} OR EXISTS (SELECT 1 FROM {faults} WHERE m.record = r.id"
            f" AND {is_among(field.name for field in fields)}))"
            for clause, fields in self._clauses(match)
        ]
        return dict(
            self._fetch(
                f"SELECT m.field, count(*) FROM {faults} CROSS JOIN {layout.table} r"
                f" WHERE r.id = m.record AND {' AND '.join(clauses)} GROUP BY 1 ORDER BY 1"
            )
        )

    def aggregate(self, match: Match, measure: Aggregation) -> float | None:
        join, expressions = self._aggregate_sql(match, measure)
        [row] = self._fetch(f"SELECT {', '.join(expressions)} {self._from(match, join)}")
        return self._value(measure, row)

    def groups(
        self, match: Match, measure: Aggregation, by: Field, *, offset: int, limit: int
    ) -> list[tuple[Any, float | None]]:
        """Largest first. Records without the tag are the group None."""
        join, expressions = self._aggregate_sql(match, measure)
        group_join, code = self._values(match, by, "g")
        rows = self._fetch(
            f"SELECT min({code}_text), {', '.join(expressions)} "
            f"{self._from(match, join + group_join)} GROUP BY {code} "
            f"ORDER BY 2 DESC NULLS LAST, 1 NULLS LAST "
            f"LIMIT {self._bind(limit)} OFFSET {self._bind(offset)}"
        )
        return [
            (tag == "true" if by.type == "bool" and tag else tag, self._value(measure, values))
            for tag, *values in rows
        ]

    def vectors(self, match: Match, field: Field) -> Iterator[list[tuple[str, bytes]]]:
        """Keys with their packed vectors, a batch at a time."""
        layout = self._layouts[match.entity.name]
        source = self._from(match, f"JOIN {layout.side_table(field)} v ON v.record = r.id")
        with layout.dialect.stream(f"SELECT r.key, v.vector {source}", self._parameters) as cursor:
            while batch := cursor.fetchmany(VECTOR_BATCH_BYTES // (4 * field.vector_dim + 100)):
                yield batch

    def _fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return fetch(sql, self._parameters)

    def _bind(self, value: Any) -> str:
        name = f"p{len(self._parameters)}"
        self._parameters[name] = value
        return f"%({name})s"

    def _from(self, selection: Selection, joins: str = "") -> str:
        table = self._layouts[selection.entity.name].table
        return f"FROM {table} r {joins} WHERE {self._where(selection)}"

    def _where(self, selection: Selection) -> str:
        if isinstance(selection, Combined):
            sets = [f"SELECT r.id {self._from(each)}" for each in selection.sets]
            return f"r.id IN ({f' {selection.operator} '.join(sets)})"
        if isinstance(selection, Related):
            links = self._layouts[selection.source.entity.name].side_table(selection.link)
            sources = self._from(selection.source, f"JOIN {links} l ON l.record = r.id")
            return f"r.key IN (SELECT l.target {sources})"
        return " AND ".join(clause for clause, _ in self._clauses(selection)) or "TRUE"

    def _clauses(self, match: Match) -> Iterator[tuple[str, list[Field]]]:
        """Each condition as SQL, with the fields that it reads."""
        layout = self._layouts[match.entity.name]
        for each in match.conditions:
            if isinstance(each, TagCondition):
                yield self._tag(layout, each), [each.field]
            else:
                yield self._range(layout, each), [each.field]
        if match.text:
            yield self._text(layout, match.text), match.text.fields

    def _tag(self, layout: TableLayout, condition: TagCondition) -> str:
        code = self._bind(tag_code(condition.folded))
        if not condition.field.is_list:
            column = f"r.{layout.column(condition.field)}"
            if condition.exclude:
                return f"({column} IS NULL OR {column} <> {code})"
            return f"{column} = {code}"
        table = layout.side_table(condition.field)
        if condition.exclude:
            return f"NOT EXISTS (SELECT 1 FROM {table} WHERE record = r.id AND tag = {code})"
        return f"r.id IN (SELECT record FROM {table} WHERE tag = {code})"

    def _range(self, layout: TableLayout, condition: NumericCondition) -> str:
        column = f"r.{layout.column(condition.field)}"
        bounds = {">=": condition.minimum, "<=": condition.maximum}
        clauses = [f"{column} {op} {self._bind(n)}" for op, n in bounds.items() if n is not None]
        return " AND ".join(clauses) or f"{column} IS NOT NULL"

    def _text(self, layout: TableLayout, query: TextQuery) -> str:
        if not set(query.fields).issubset(layout.text_fields):
            raise NotIndexed
        if not query.terms:
            return "FALSE"
        table, dialect = layout.text_table, layout.dialect
        match = dialect.text_match(table, layout.text_fields, query, self._bind)
        return f"r.id IN (SELECT {dialect.text_id} FROM {table} WHERE {match})"

    def _ranked(self, match: Match, query: TextQuery) -> tuple[str, str]:
        """A FROM clause and an expression that puts the best match first."""
        layout = self._layouts[match.entity.name]
        table, fields, dialect = layout.text_table, layout.text_fields, layout.dialect
        source = (
            f"FROM {table} {dialect.text_join} {layout.table} r ON r.id = {table}.{dialect.text_id}"
            f" WHERE {dialect.text_match(table, fields, query, self._bind)}"
            f" AND {self._where(Match(match.entity, match.conditions))}"
        )
        return source, dialect.text_rank(table, fields, query, self._bind, layout.index.records)

    def _values(self, match: Match, field: Field, alias: str) -> tuple[str, str]:
        """The join that a field needs, if any, and its column."""
        layout = self._layouts[match.entity.name]
        if not field.is_list:
            return "", f"r.{layout.column(field)}"
        join = f" LEFT JOIN {layout.side_table(field)} {alias} ON {alias}.record = r.id"
        return join, f"{alias}.tag"

    def _aggregate_sql(self, match: Match, measure: Aggregation) -> tuple[str, list[str]]:
        if measure.field is None:
            return "", ["count(*)"]
        join, column = self._values(match, measure.field, "m")
        real = f"CAST({column} AS DOUBLE PRECISION)"
        expressions = {
            "count": ["count(DISTINCT m.record)" if join else f"count({column})"],
            "count_distinct": [f"count(DISTINCT {column})"],
            "min": [f"min({column})"],
            "max": [f"max({column})"],
            "avg": [f"sum({real}) / count({column})"],  # PostgreSQL's avg() squares, and overflows
            "sum": [f"coalesce(sum({real}), 0)"],
        }[measure.function]
        if measure.function == "sum" and measure.field.type == "int":
            # Summed in halves, whole numbers stay exact and cannot overflow.
            expressions += [f"sum({column} >> 32)", f"sum({column} & 4294967295)"]
        return join, expressions

    @staticmethod
    def _value(measure: Aggregation, row: Any) -> float | None:
        value, *halves = row
        if halves:
            return (int(halves[0] or 0) << 32) + int(halves[1] or 0)
        if value is not None and not math.isfinite(value):
            raise OverflowError
        is_time = measure.field and measure.field.type == "timestamp"
        return int(value) if is_time and value is not None and value == int(value) else value
