"""The tables of one entity's index, and a record's rows in them.

The main table has a row for each record and a column for each number and single tag. Text, lists
of tags, vectors and links each get a table beside it, as do mistyped fields. Every name in the SQL
is one of ours.
"""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

from upstreams.surfaces.datamodel.entities import Field, Link
from upstreams.surfaces.datamodel.records import MAX_KEY_BYTES, Record, id_text, type_fault
from upstreams.surfaces.index.dialects import dialect
from upstreams.surfaces.index.selections import field_tokens, fold, tag_text, values_of
from upstreams.surfaces.models import EntityIndex

# PostgreSQL's limit on a tsvector, applied on SQLite too so that both hold the same records.
MAX_VOCABULARY_BYTES = 1_000_000

Rows = dict[str, list[list[Any]]]  # by table, without the leading record id


class NotIndexed(Exception):
    """An index built for an earlier model lacks something that the query needs."""


def digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def tag_code(folded: str) -> int:
    """Tags are compared by digest, which has no length limit and no collation."""
    return digest(folded.encode())


def tag_cells(value: str | bool | None) -> list[Any]:
    if value is None:
        return [None, None]
    return [tag_code(fold(value)), tag_text(value).replace("\0", "\ufffd")]


def exceeds_vocabulary_limit(tokens: list[list[str]]) -> bool:
    vocabulary = set().union(*tokens)
    return len("".join(vocabulary).encode()) + 20 * len(vocabulary) > MAX_VOCABULARY_BYTES


class TableLayout:
    def __init__(self, index: EntityIndex) -> None:
        self.index = index
        self.table = table = index.table
        self.shape = shape = index.shape
        self.dialect = dialect()
        self.text_table = f"{table}_text"
        self.mistyped_table = f"{table}_mistyped"
        self.text_fields = shape.indexed("text")
        self._numbers = shape.indexed("numeric")
        self._tags = [field for field in shape.indexed("tag") if not field.is_list]
        self._lists = [field for field in shape.indexed("tag") if field.is_list]
        self._vectors = shape.indexed("vector")
        parts: list[Field | Link] = [*shape.indexed("numeric", "tag", "vector"), *shape.links]
        self._names = {part: f"c{position}" for position, part in enumerate(parts)}

    def column(self, part: Field | Link) -> str:
        try:
            return self._names[part.shape if isinstance(part, Field) else part]
        except KeyError:
            raise NotIndexed from None

    def side_table(self, part: Field | Link) -> str:
        return f"{self.table}_{self.column(part)}"

    def columns(self) -> dict[str, dict[str, str]]:
        """Each table's columns and their types. The first column is the record's id."""
        text = self.dialect.text_type
        main = {"id": f"{self.dialect.id_type} PRIMARY KEY", "key": f"{text} NOT NULL UNIQUE"}
        # The alias is the digest of a stored id from which the key cannot be worked out.
        main |= {"digest": "BIGINT", "alias": "BIGINT"}
        for field in self._numbers:
            main[self.column(field)] = "BIGINT" if field.type == "int" else "DOUBLE PRECISION"
        for field in self._tags:
            main |= {self.column(field): "BIGINT", f"{self.column(field)}_text": text}
        tables = {self.table: main}
        tables[self.mistyped_table] = {"record": "BIGINT", "field": text, "reason": text}
        for field in self._lists:
            tables[self.side_table(field)] = {"record": "BIGINT", "tag": "BIGINT", "tag_text": text}
        for field in self._vectors:
            tables[self.side_table(field)] = {"record": "BIGINT", "vector": self.dialect.bytes_type}
        for link in self.shape.links:
            tables[self.side_table(link)] = {"record": "BIGINT", "target": text}
        if self.text_fields:
            names = [self.dialect.text_id, *self.dialect.text_columns(self.text_fields)]
            tables[self.text_table] = dict.fromkeys(names, "")
        return tables

    def create_statements(self) -> Iterator[str]:
        for table, columns in self.columns().items():
            if table == self.text_table:
                yield from self.dialect.create_text_table(table, self.text_fields)
            else:
                yield f"CREATE TABLE {table} ({', '.join(map(' '.join, columns.items()))})"
        indexes = [(self.table, self.column(field)) for field in self._numbers + self._tags]
        for field in self._lists:
            indexes += [(self.side_table(field), on) for on in ("tag, record", "record, tag")]
        parts: list[Field | Link] = [*self._vectors, *self.shape.links]
        indexes += [(self.side_table(part), "record") for part in parts]
        indexes.append((self.mistyped_table, "record, field"))
        for position, (table, on) in enumerate(indexes):
            yield f"CREATE INDEX {self.table}_i{position} ON {table} ({on})"
        yield f"CREATE INDEX {self.table}_alias ON {self.table} (alias) WHERE alias IS NOT NULL"

    def rows(self, key: str, record: Record, content_digest: int) -> Rows:
        main = [key, content_digest, self._alias(key, record)]
        main += [self._number(field, record.get(field.name)) for field in self._numbers]
        for field in self._tags:
            main += tag_cells(record.get(field.name))
        rows: Rows = {self.table: [main]}
        for field in self._lists:
            cells = sorted(map(tag_cells, values_of(record, field.name)), reverse=True)
            rows[self.side_table(field)] = list({each[0]: each for each in cells}.values())
        for field in self._vectors:
            rows[self.side_table(field)] = [[packed] for packed in values_of(record, field.name)]
        for link in self.shape.links:
            rows[self.side_table(link)] = [[target] for target in self._targets(link, record)]
        faults = {f.name: type_fault(f) for f in self.shape.fields if f.name in record.mistyped}
        if self.text_fields:
            tokens = [field_tokens(field, record) for field in self.text_fields]
            while exceeds_vocabulary_limit(tokens):
                longest = tokens.index(max(tokens, key=len))
                name, tokens[longest] = self.text_fields[longest].name, []
                faults[name] = f"The field {name} has too many distinct words to index."
            rows[self.text_table] = [self.dialect.text_row(self.text_fields, tokens)]
        rows[self.mistyped_table] = [list(fault) for fault in faults.items()]
        return rows

    def _alias(self, key: str, record: Record) -> int | None:
        stored_id = record.id
        if not stored_id or key in (self.shape.template.key_of(stored_id), stored_id):
            return None
        return digest(stored_id.encode())

    @staticmethod
    def _number(field: Field, value: float | None) -> Any:
        return value if value is None or field.type == "int" else float(value)

    @staticmethod
    def _targets(link: Link, record: Record) -> list[str]:
        ids = filter(None, map(id_text, values_of(record, link.source_field)))
        keys = (key for each in ids for key in link.target_template.keys_for(each))
        return [key for key in keys if len(key) <= MAX_KEY_BYTES and "\0" not in key]
