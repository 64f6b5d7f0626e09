"""Inserts many rows without the cost of making model instances."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from django.db import connection

Row = Sequence[Any]

MAX_ROWS = 128  # of one statement
MAX_VALUES = 32_766  # SQLite's limit


def insert_rows(
    table: str, columns: Iterable[str], rows: Iterable[Row], *, ending: str = ""
) -> None:
    """The values must be as the database's driver takes them."""
    names = list(map(connection.ops.quote_name, columns))
    target = f"{connection.ops.quote_name(table)} ({', '.join(names)})"
    is_sqlite = connection.vendor == "sqlite"
    with connection.wrap_database_errors, connection.cursor() as cursor:
        if not (is_sqlite or ending):
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return
        placeholders = f"({', '.join(['?' if is_sqlite else '%s'] * len(names))})"
        # `executemany` would wait for the interpreter lock at each row, and Django's cursor
        # would rewrite each placeholder.
        for batch in _batches(iter(rows), min(MAX_ROWS, MAX_VALUES // len(names))):
            connection.connection.execute(
                f"INSERT INTO {target} VALUES {', '.join([placeholders] * len(batch))} {ending}",
                list(chain.from_iterable(batch)),
            )


def _batches(rows: Iterator[Row], max_rows: int) -> Iterator[list[Row]]:
    """Batch sizes are powers of two, since SQLite keeps each distinct statement compiled."""
    while pending := list(islice(rows, max_rows)):
        while pending:
            size = 1 << (len(pending).bit_length() - 1)
            yield pending[:size]
            del pending[:size]
