"""Every write to an index. Only the job that holds the Surface's claim makes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from django.db import connection, transaction

from gateways.inserting import insert_rows
from upstreams.surfaces.datamodel import Entity
from upstreams.surfaces.index.layout import Layout, Rows, digest
from upstreams.surfaces.models import EntityIndex, SkippedRecord
from upstreams.surfaces.records import MAX_KEY_BYTES, Misfit, Stored, key_text, to_record

KEYS_PER_QUERY = 500


def create_index(follower_id: str, entity: Entity) -> EntityIndex:
    shape_json = msgspec.json.encode(entity.shape).decode()
    index = EntityIndex.objects.create(
        follower_id=follower_id, entity=entity.name, shape_json=shape_json
    )
    execute(*Layout(index.table, entity.shape).create_statements())
    return index


@transaction.atomic
def drop_index(index: EntityIndex) -> None:
    tables = Layout(index.table, index.shape).columns()
    EntityIndex.objects.filter(pk=index.pk).delete()
    execute(*(f"DROP TABLE IF EXISTS {table}" for table in tables))


def intact(indexes: Sequence[EntityIndex]) -> list[EntityIndex]:
    tables = set(connection.introspection.table_names())
    return [each for each in indexes if tables.issuperset(Layout(each.table, each.shape).columns())]


def execute(*statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def placeholders(count: int) -> str:
    return f"({', '.join(['%s'] * count)})"


@dataclass
class Changes:
    """What a batch of keys calls for. Worked out first, to keep the transaction short."""

    stale_ids: list[int] = field(default_factory=list)
    fresh: list[Rows] = field(default_factory=list)
    stale_skips: list[int] = field(default_factory=list)
    fresh_skips: dict[bytes, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.stale_ids or self.fresh or self.stale_skips or self.fresh_skips)


class Writer:
    def __init__(self, index: EntityIndex) -> None:
        self.index = index
        self.layout = Layout(index.table, index.shape)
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

    def compare(self, found: dict[bytes, Stored | None]) -> Changes:
        indexed = self._indexed(list(found))
        changes = Changes()
        skips = {}
        for key, stored in found.items():
            record_id, old_digest = indexed.get(key, (None, None))
            if stored is not None:
                if (new_digest := digest(msgspec.msgpack.encode(stored))) == old_digest:
                    continue
                try:
                    rows = self.layout.rows(to_record(self.layout.shape, stored))
                    rows[self.layout.table][0][:0] = key_text(key), new_digest
                    changes.fresh.append(rows)
                except Misfit as misfit:
                    skips[key[:MAX_KEY_BYTES]] = str(misfit)
            if record_id is not None:
                changes.stale_ids.append(record_id)
        if self.index.skipped:
            for old in self.index.misfits.filter(key__in=[key[:MAX_KEY_BYTES] for key in found]):
                if skips.get(bytes(old.key)) == old.reason:
                    del skips[bytes(old.key)]
                else:
                    changes.stale_skips.append(old.pk)
        changes.fresh_skips = skips
        return changes

    def apply(self, changes: Changes) -> None:
        """Call inside a transaction."""
        self._delete(changes.stale_ids)
        self._insert(changes.fresh)
        SkippedRecord.objects.filter(pk__in=changes.stale_skips).delete()
        SkippedRecord.objects.bulk_create(
            SkippedRecord(index=self.index, key=key, reason=reason)
            for key, reason in changes.fresh_skips.items()
        )
        self.index.records += len(changes.fresh) - len(changes.stale_ids)
        self.index.skipped += len(changes.fresh_skips) - len(changes.stale_skips)
        self.index.save(update_fields=["records", "skipped"])
        self._written_since_analysis += len(changes.fresh)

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
            with suppress(Misfit):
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
