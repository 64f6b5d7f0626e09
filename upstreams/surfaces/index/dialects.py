"""Running SQL, and where SQLite and PostgreSQL differ: text search, loading and time limits."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import DataError, connection, transaction

from upstreams.surfaces.datamodel.entities import Field
from upstreams.surfaces.index.selections import TextQuery, searchable_text
from upstreams.surfaces.index.words import Phrase

BULK_ROWS = 100
OUT_OF_RANGE = "22003"

Bind = Callable[[Any], str]  # registers a query parameter and returns its placeholder


def execute(*statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def fetch(sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


class SQLite:
    """Text goes into FTS5, a column for each field, and is ranked by its BM25."""

    text_type = "TEXT"
    bytes_type = "BLOB"
    id_type = "INTEGER"
    text_id = "rowid"
    text_join = "CROSS JOIN"  # makes the planner start from the text index

    def create_text_table(self, table: str, fields: list[Field]) -> list[str]:
        columns = ", ".join(self.text_columns(fields))
        return [f"CREATE VIRTUAL TABLE {table} USING fts5({columns}, tokenize=ascii)"]

    def text_columns(self, fields: list[Field]) -> list[str]:
        return [f"f{position}" for position in range(len(fields))]

    def text_row(self, fields: list[Field], tokens: list[list[str]]) -> list[str]:
        return [" ".join(field_tokens) for field_tokens in tokens]

    def text_match(self, table: str, fields: list[Field], query: TextQuery, bind: Bind) -> str:
        """`fields` are those of the table. The query may search fewer."""
        terms = [" OR ".join(f'"{" ".join(each)}"' for each in term) for term in query.terms]
        expression = (" AND " if query.needs_all else " OR ").join(f"({t})" for t in terms)
        if query.fields != fields:
            columns = dict(zip(fields, self.text_columns(fields), strict=True))
            expression = f"{{{' '.join(columns[each] for each in query.fields)}}}: ({expression})"
        return f"{table} MATCH {bind(expression)}"

    def text_rank(
        self, table: str, fields: list[Field], query: TextQuery, bind: Bind, records: int
    ) -> str:
        return f"bm25({table}, {', '.join(bind(field.weight) for field in fields)})"

    def prepare_for(self, records: int) -> None:
        """Tune the current transaction for inserting this many records."""

    @contextmanager
    def stream(self, sql: str, parameters: dict[str, Any]) -> Iterator[Any]:
        with connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            yield cursor

    def analyze(self, table: str) -> list[str]:
        # Other connections read new statistics only after a change of schema.
        view = f"{table}_analyzed"
        return [f"ANALYZE {table}", f"CREATE VIEW {view} AS SELECT 1", f"DROP VIEW {view}"]

    @contextmanager
    def lazy_transaction(self) -> Iterator[None]:
        """A transaction without fsync: after a power cut the index catches up anyway."""
        # The cache is in KiB. Pages that spill from it are written twice.
        execute("PRAGMA synchronous = NORMAL", "PRAGMA cache_size = -32000")
        with transaction.atomic():
            yield

    @contextmanager
    def time_limit(self, deadline: float) -> Iterator[None]:
        connection.ensure_connection()
        connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
        try:
            yield
        finally:
            connection.connection.set_progress_handler(None, 0)


class PostgreSQL:
    """Text goes into a tsvector under a GIN index.

    A tsvector forgets positions in long texts, so phrases are confirmed on the tokens themselves.
    """

    text_type = 'TEXT COLLATE "C"'
    bytes_type = "BYTEA"
    id_type = "BIGINT"
    text_id = "record"
    text_join = "JOIN"

    def create_text_table(self, table: str, fields: list[Field]) -> list[str]:
        return [
            f"CREATE TABLE {table} (record BIGINT PRIMARY KEY, tokens TEXT, document TSVECTOR)",
            f"CREATE INDEX ON {table} USING gin (document)",
        ]

    def text_columns(self, fields: list[Field]) -> list[str]:
        return ["tokens", "document"]

    def text_row(self, fields: list[Field], tokens: list[list[str]]) -> list[str]:
        weights = self._weights(fields)
        labels: dict[str, str] = defaultdict(str)
        for field, field_tokens in zip(fields, tokens, strict=True):
            label = "ABCD"[sum(weight > field.weight for weight in weights[:3])]
            for token in field_tokens:
                labels[token] += label
        # Positions only carry weight and frequency, and a ninth occurrence adds next to nothing.
        entries = (
            f"'{token}':" + ",".join(f"{n}{label}" for n, label in enumerate(sorted(found)[:8], 1))
            for token, found in labels.items()
        )
        return [searchable_text(tokens), " ".join(entries)]

    def text_match(self, table: str, fields: list[Field], query: TextQuery, bind: Bind) -> str:
        def holds(phrase: Phrase) -> str:
            words = f"document @@ {self._tsquery(phrase, '&', bind)}"
            if query.fields != fields:
                places = (self._in_field(fields.index(f), phrase, bind) for f in query.fields)
                return f"{words} AND ({' OR '.join(places)})"
            if len(phrase) == 1:
                return words
            return f"{words} AND strpos(tokens, {bind(searchable_text([list(phrase)]))}) > 0"

        terms = [" OR ".join(map(holds, term)) for term in query.terms]
        return "(" + (" AND " if query.needs_all else " OR ").join(f"({t})" for t in terms) + ")"

    def text_rank(
        self, table: str, fields: list[Field], query: TextQuery, bind: Bind, records: int
    ) -> str:
        """ts_rank knows nothing of how rare a term is, so each is scaled by its rarity."""
        if query.fields != fields:  # the tsvector would let the other fields have a say
            return "-(" + " + ".join(self._weighted_hits(fields, query, bind)) + ")"
        weights = self._weights(query.fields)
        scale = [weight / (weights[0] or 1) for weight in [*weights, 0, 0, 0][3::-1]]
        parts = []
        for term in query.terms:
            words = self._tsquery(tuple(word for each in term for word in each), "|", bind)
            part = f"ts_rank({bind(scale)}::real[], document, {words}, 1)"
            if len(query.terms) > 1:
                rarity = f"ln(1 + {bind(records + 1)}::float / (1 + count(*)))"
                part += f" * (SELECT {rarity} FROM {table} WHERE document @@ {words})"
            parts.append(part)
        return f"-({' + '.join(parts)})"

    def prepare_for(self, records: int) -> None:
        if records < BULK_ROWS:
            # GIN's list of pending entries speeds up a bulk load, but every search reads it.
            execute("SET LOCAL gin_pending_list_limit = '256kB'")

    @contextmanager
    def stream(self, sql: str, parameters: dict[str, Any]) -> Iterator[Any]:
        """Within `time_limit`. Django's own cursor would get each byte as two hex digits."""
        with connection.make_cursor(connection.connection.cursor("rows", binary=True)) as cursor:
            # Bound as Django binds them, so that they mean the same as in any other query.
            cursor.execute(connection.ops.compose_sql(sql, parameters))  # type: ignore[attr-defined]
            yield cursor

    def analyze(self, table: str) -> list[str]:
        return [
            "SELECT gin_clean_pending_list(indexrelid) FROM pg_index"
            " JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam"
            f" WHERE indrelid = '{table}'::regclass AND amname = 'gin'",
            f"ANALYZE {table}",
        ]

    @contextmanager
    def lazy_transaction(self) -> Iterator[None]:
        with transaction.atomic():
            execute("SET LOCAL synchronous_commit = off")
            yield

    @contextmanager
    def time_limit(self, deadline: float) -> Iterator[None]:
        milliseconds = max(1, int((deadline - time.monotonic()) * 1000) + 1)
        with transaction.atomic():
            execute(f"SET LOCAL statement_timeout = {milliseconds}; SET LOCAL jit = off")
            try:
                yield
            except DataError as error:
                if getattr(error.__cause__, "sqlstate", None) == OUT_OF_RANGE:
                    raise OverflowError from None
                raise

    def _weighted_hits(self, fields: list[Field], query: TextQuery, bind: Bind) -> Iterator[str]:
        phrases = [phrase for term in query.terms for phrase in term]
        for field in query.fields:
            hits = (f"({self._in_field(fields.index(field), each, bind)})::int" for each in phrases)
            yield f"{bind(field.weight)} * ({' + '.join(hits)})"

    @staticmethod
    def _in_field(position: int, phrase: Phrase, bind: Bind) -> str:
        text = bind(searchable_text([list(phrase)]))
        return f"strpos(split_part(tokens, '|', {position + 1}), {text}) > 0"

    @staticmethod
    def _weights(fields: list[Field]) -> list[float]:
        return sorted({field.weight for field in fields}, reverse=True)

    @staticmethod
    def _tsquery(words: Phrase, operator: str, bind: Bind) -> str:
        return bind(operator.join(f"'{word}'" for word in words)) + "::tsquery"


def dialect() -> SQLite | PostgreSQL:
    return SQLite() if connection.vendor == "sqlite" else PostgreSQL()
