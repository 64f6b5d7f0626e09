"""Every write to an index. Only the job that holds the Surface's claim makes them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from django.db import connection, transaction

from gateways.core.bulk_insert import insert_rows
from upstreams.surfaces.datamodel.entities import Entity
from upstreams.surfaces.datamodel.records import (
    MAX_KEY_BYTES,
    InvalidRecord,
    NotARecord,
    RedisValue,
    key_text,
)
from upstreams.surfaces.datamodel.subkeys import SubKey, record_at
from upstreams.surfaces.index.dialects import execute, fetch
from upstreams.surfaces.index.layout import Rows, TableLayout, digest
from upstreams.surfaces.models import EntityIndex, SkippedRecord

KEYS_PER_QUERY = 500
Kind = SkippedRecord.Kind
COUNTER_FIELDS = [
    "records",
    "skipped",
    "unreadable",
    "sub_keys",
    "orphans",
    "mistyped",
    "mistyped_by_field",
]


def create_index(follower_id: str, entity: Entity) -> EntityIndex:
    shape_json = msgspec.json.encode(entity.shape).decode()
    index = EntityIndex.objects.create(
        follower_id=follower_id, entity=entity.name, shape_json=shape_json
    )
    execute(*TableLayout(index).create_statements())
    return index


@transaction.atomic
def drop_index(index: EntityIndex) -> None:
    tables = TableLayout(index).columns()
    EntityIndex.objects.filter(pk=index.pk).delete()
    execute(*(f"DROP TABLE IF EXISTS {table}" for table in tables))


def with_all_tables(indexes: Sequence[EntityIndex]) -> list[EntityIndex]:
    tables = set(connection.introspection.table_names())
    return [each for each in indexes if tables.issuperset(TableLayout(each).columns())]


def mistyped_records(index: EntityIndex, limit: int) -> list[tuple[str, str]]:
    """Keys, each with what is wrong with one of its fields."""
    if not index.mistyped:
        return []
    layout = TableLayout(index)
    tables = f"{layout.mistyped_table} m CROSS JOIN {layout.table} r WHERE r.id = m.record"
    return fetch(f"SELECT r.key, m.reason FROM {tables} LIMIT %s", [limit])


def placeholders(count: int) -> str:
    return f"({', '.join(['%s'] * count)})"


@dataclass
class Changes:
    """The index writes for a batch of keys, computed first to keep the transaction short."""

    stale_ids: list[int] = field(default_factory=list)
    fresh: list[Rows] = field(default_factory=list)
    stale_skips: list[SkippedRecord] = field(default_factory=list)
    fresh_skips: list[SkippedRecord] = field(default_factory=list)
    added_or_removed: list[bytes] = field(default_factory=list)  # the keys of records

    def __bool__(self) -> bool:
        return bool(self.stale_ids or self.fresh or self.stale_skips or self.fresh_skips)


def skip_for(index: EntityIndex, key: bytes, error: InvalidRecord) -> SkippedRecord:
    skip = SkippedRecord(index=index, key=key[:MAX_KEY_BYTES], reason=str(error))
    if isinstance(error, SubKey):
        skip.kind = Kind.ORPHAN if error.has_record_fields else Kind.SUB_KEY
        skip.parent = error.parent and error.parent[:MAX_KEY_BYTES]
    else:
        skip.kind = Kind.OTHER_DATA if isinstance(error, NotARecord) else Kind.UNREADABLE
    return skip


def skip_signature(skip: SkippedRecord) -> tuple[str, str, bytes]:
    """The part of a skip that its key's content decides. Being an orphan is not part of it."""
    kind = Kind.SUB_KEY if skip.kind == Kind.ORPHAN else skip.kind
    return kind, skip.reason, bytes(skip.parent or b"")


class IndexWriter:
    def __init__(self, index: EntityIndex) -> None:
        self.index = index
        self.layout = TableLayout(index)
        self._written_since_analysis = 0

    def known_keys(self) -> Iterator[list[bytes]]:
        """Indexed and skipped keys, in batches. The index may change between batches."""
        query = f"SELECT id, key FROM {self.layout.table} WHERE id > %s ORDER BY id LIMIT %s"
        last = 0
        while rows := fetch(query, [last, KEYS_PER_QUERY]):
            last = rows[-1][0]
            yield [key.encode() for _, key in rows]
        skips = self.index.misfits.order_by("id").values_list("id", "key")
        last = 0
        while rows := list(skips.filter(id__gt=last)[:KEYS_PER_QUERY]):
            last = rows[-1][0]
            yield [bytes(key) for _, key in rows]

    def compare(self, found: dict[bytes, RedisValue | None]) -> Changes:
        indexed = self._indexed(list(found))
        changes = Changes()
        skips = {}
        for key, stored in found.items():
            record_id, old_digest = indexed.get(key, (None, None))
            rows = None
            if stored is not None:
                if (new_digest := digest(msgspec.msgpack.encode(stored))) == old_digest:
                    continue
                try:
                    record = record_at(self.layout.shape, key, stored)
                    changes.fresh.append(rows := self.layout.rows(key.decode(), record, new_digest))
                except InvalidRecord as error:
                    skips[key[:MAX_KEY_BYTES]] = skip_for(self.index, key, error)
            if record_id is not None:
                changes.stale_ids.append(record_id)
            if (rows is None) != (record_id is None):
                changes.added_or_removed.append(key)
        if self.index.skipped or self.index.sub_keys:
            for old in self.index.misfits.filter(key__in=[key[:MAX_KEY_BYTES] for key in found]):
                new = skips.get(bytes(old.key))
                if new and skip_signature(new) == skip_signature(old):
                    del skips[bytes(old.key)]
                else:
                    changes.stale_skips.append(old)
        changes.fresh_skips = list(skips.values())
        return changes

    def apply(self, changes: Changes) -> None:
        """Write the changes. Call it inside a transaction."""
        self._count_mistyped(changes)
        self._delete(changes.stale_ids)
        self._insert(changes.fresh)
        self.index.records += len(changes.fresh) - len(changes.stale_ids)
        self._replace_skips(changes)
        self._find_orphans(changes)
        self.index.save(update_fields=COUNTER_FIELDS)
        self._written_since_analysis += len(changes.fresh)

    def _count_mistyped(self, changes: Changes) -> None:
        index, table, stale = self.index, self.layout.mistyped_table, []
        if index.mistyped and changes.stale_ids:
            where = f"record IN {placeholders(len(changes.stale_ids))}"
            stale = fetch(f"SELECT record, field FROM {table} WHERE {where}", changes.stale_ids)
        fresh = [rows[table] for rows in changes.fresh if rows[table]]
        index.mistyped += len(fresh) - len({record_id for record_id, _ in stale})
        added = Counter(name for faults in fresh for name, _ in faults)
        removed = Counter(name for _, name in stale)
        index.mistyped_by_field = dict(Counter(index.mistyped_by_field) + added - removed)

    def _replace_skips(self, changes: Changes) -> None:
        SkippedRecord.objects.filter(pk__in=[skip.pk for skip in changes.stale_skips]).delete()
        SkippedRecord.objects.bulk_create(changes.fresh_skips)
        added = Counter(skip.kind for skip in changes.fresh_skips)
        added.subtract(skip.kind for skip in changes.stale_skips)
        self.index.skipped += added[Kind.OTHER_DATA] + added[Kind.UNREADABLE]
        self.index.unreadable += added[Kind.UNREADABLE]
        self.index.sub_keys += added[Kind.SUB_KEY] + added[Kind.ORPHAN]
        self.index.orphans += added[Kind.ORPHAN]

    def _find_orphans(self, changes: Changes) -> None:
        """Mark the sub-keys whose parent record is missing, and unmark those whose is back."""
        if not self.index.sub_keys:
            return
        parents = {bytes(skip.parent) for skip in changes.fresh_skips if skip.parent}
        parents.update(changes.added_or_removed)
        present, skips = self._indexed(list(parents)).keys(), self.index.misfits
        orphaned = skips.filter(parent__in=parents - present, kind=Kind.SUB_KEY)
        adopted = skips.filter(parent__in=list(present), kind=Kind.ORPHAN)
        self.index.orphans += orphaned.update(kind=Kind.ORPHAN) - adopted.update(kind=Kind.SUB_KEY)

    @property
    def needs_analysis(self) -> bool:
        """Planners choose among the indexes by statistics, which a bulk load outdates."""
        return self._written_since_analysis > max(1000, self.index.records // 2)

    def analyze(self) -> None:
        for table in self.layout.columns():
            execute(*self.layout.dialect.analyze(table))
        self._written_since_analysis = 0

    def _indexed(self, keys: list[bytes]) -> dict[bytes, tuple[int, int]]:
        texts = []
        for key in keys:
            with suppress(InvalidRecord):
                texts.append(key_text(key))
        if not texts:
            return {}
        where = f"key IN {placeholders(len(texts))}"
        rows = fetch(f"SELECT key, id, digest FROM {self.layout.table} WHERE {where}", texts)
        return {key.encode(): (record_id, found) for key, record_id, found in rows}

    def _delete(self, ids: list[int]) -> None:
        with connection.cursor() as cursor:
            for table, (id_column, *_) in self.layout.columns().items() if ids else ():
                where = f"{id_column} IN {placeholders(len(ids))}"
                cursor.execute(f"DELETE FROM {table} WHERE {where}", ids)

    def _insert(self, records: list[Rows]) -> None:
        [(last_id,)] = fetch(f"SELECT coalesce(max(id), 0) FROM {self.layout.table}")
        by_table: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for record_id, rows_by_table in enumerate(records, last_id + 1):
            for table, rows in rows_by_table.items():
                by_table[table] += [(record_id, *row) for row in rows]
        self.layout.dialect.prepare_for(len(records))
        for table, columns in self.layout.columns().items():
            if by_table[table]:
                insert_rows(table, columns, by_table[table])
