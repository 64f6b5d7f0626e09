"""Loading many rows, at a fraction of what making model instances of them would cost."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import connection


def insert_rows(table: str, columns: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    """The values must be as the database's driver takes them."""
    names = list(map(connection.ops.quote_name, columns))
    target = f"{connection.ops.quote_name(table)} ({', '.join(names)})"
    with connection.wrap_database_errors, connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            values = ", ".join(["%s"] * len(names))
            cursor.executemany(f"INSERT INTO {target} VALUES ({values})", rows)  # type: ignore[arg-type]
            return
        with cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
