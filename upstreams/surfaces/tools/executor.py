"""Execute a plan: the index selects the keys, and Redis supplies the records. It blocks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from gateways.core.concurrency import release_connections
from upstreams.redaction.values import REDACTED
from upstreams.surfaces.datamodel.entities import Entity
from upstreams.surfaces.datamodel.records import InvalidRecord, NotARecord, Record, type_fault
from upstreams.surfaces.datamodel.subkeys import SubKey, record_at
from upstreams.surfaces.index import gaps
from upstreams.surfaces.index.dialects import dialect
from upstreams.surfaces.index.layout import NotIndexed
from upstreams.surfaces.index.progress import progress_of
from upstreams.surfaces.index.reader import IndexReader
from upstreams.surfaces.index.selections import Match, Selection, fields_used
from upstreams.surfaces.models import EntityIndex
from upstreams.surfaces.redis.client import Batch
from upstreams.surfaces.tools.plans import Aggregate, KeySet, Lookup, Page, VectorSearch, invalid
from upstreams.surfaces.tools.redacted_fields import redact_record
from upstreams.surfaces.tools.runner import CallRunner, call_failure

T = TypeVar("T")
Json = dict[str, Any]

MAX_SET_SIZE = 10_000
MAX_ANSWER_BYTES = 32 << 20
SMALL_INDEX = 5000
HYBRID_DEPTH = 100
SPARE_CANDIDATES = 20  # stand in for best matches that have just changed
STALE_INDEX_WARNING = "Indexing is behind: records that have just changed or gone were left out."
ID_IS_ALSO_A_KEY = "This id is also part of another record's key. For that one, give its whole key."


class IndexAlmostBuilt(Exception):
    """A small index is still being built, so a short wait may give a complete answer."""


@dataclass(frozen=True)
class MatchedKeys:
    keys: list[str]
    total: int


def page_of(results: list[Any], total: int, has_more: bool, offset: int, limit: int) -> Json:
    counts = {"count": len(results), "total_count": total, "has_more": has_more}
    return {"results": results, **counts, "limit": limit, "offset": offset}


class PlanExecutor:
    """Executes one call's plan. `warning` collects why its answer may be incomplete."""

    def __init__(self, runner: CallRunner, *, can_wait: bool) -> None:
        self._runner = runner
        self._source = runner.source
        self._can_wait = can_wait
        self._warnings: dict[str, None] = {}
        self._is_indexed = True

    @property
    def warning(self) -> str | None:
        return " ".join(self._warnings) or None

    def lookup(self, plan: Lookup) -> Json | None:
        """Find a record by id. A match on its stored `id` field wins over a match on its key."""
        entity, warnings = plan.entity, []
        found = self._read_keys(entity, entity.template.keys_for(plan.id))
        if "id" in entity.fields and all(has_other_id(plan, *each) for each in found.items()):
            owners = self._look_up_stored_id(plan)
            if len(owners) > 1 and not found:
                raise invalid(f"Several records have this id. Give a key: {entity.template.text}.")
            if len(owners) == 1:
                warnings = [ID_IS_ALSO_A_KEY] if found else []
                found = owners
            elif not (found or self._is_indexed or entity.key_fields == ("id",)):
                message = f"No key has this id, and indexing of {entity.name} has not finished."
                raise call_failure("upstream_error", f"{message} Try again.")
        if not found:
            return None
        key = min(found, key=lambda key: (found[key].id or key) != plan.id)
        return present_record(entity, key, found[key], self._retrieval(), *warnings)

    def _look_up_stored_id(self, plan: Lookup) -> dict[str, Record]:
        entity = plan.entity
        keys: list[str] = self._query_index(
            Match(entity), lambda index: index.keys_with_id(entity, plan.id), []
        )
        return {key: one for key, one in self._read_keys(entity, keys).items() if one.id == plan.id}

    def _read_keys(self, entity: Entity, keys: list[str]) -> dict[str, Record]:
        """Read the records at these keys. Fails if the only candidate is unreadable."""
        batches = self._source.read([key.encode() for key in keys], expect_hash=entity.is_hash)
        records, problem = {}, None
        for key, stored in (one for batch in batches for one in batch.items()):
            try:
                if stored is not None:
                    records[key.decode()] = record_at(entity.shape, key, stored)
            except SubKey as sub_key:
                is_orphan = sub_key.parent and self._source.absent([sub_key.parent])
                if is_orphan or sub_key.has_record_fields:
                    problem = gaps.orphans_left_out(entity.name, 1)
            except NotARecord:
                pass
            except InvalidRecord as error:
                problem = f"The record exists, but cannot be read. {error}"
        if problem and not records:
            raise call_failure("upstream_error", problem)
        return records

    def page(self, plan: Page) -> Json:
        found = self.find(plan)
        records = self.records(plan.selection, found.keys)
        total = found.total - (len(found.keys) - len(records))
        has_more = plan.offset + len(found.keys) < found.total
        return page_of(list(records.values()), total, has_more, plan.offset, plan.limit)

    def key_set(self, plan: KeySet) -> Json:
        page, entity = plan.page, plan.page.selection.entity
        found = self.find(page)
        size = min(found.total, MAX_SET_SIZE)
        keys = found.keys[: max(0, size - page.offset)]
        records = self.records(page.selection, keys, whole=plan.with_records)
        if found.total > size:
            self._warn(f"The set is cut at {size} of its {found.total} ids; narrow it.")
        return {
            "entity": entity.name,
            "ids": [REDACTED] * len(records) if entity.keys_redacted else list(records),
            "count": size - (len(keys) - len(records)),
            "complete": self.warning is None,
            "has_more": page.offset + len(keys) < size,
            "limit": page.limit,
            "offset": page.offset,
        } | ({"results": list(records.values())} if plan.with_records else {})

    def aggregate(self, plan: Aggregate) -> Json:
        match, measure, by = plan.match, plan.measure, plan.group_by
        if by is None:
            default: float | None = None if measure.function in ("avg", "min", "max") else 0
            value = self._query_index(
                match, lambda index: index.aggregate(match, measure), default, plan.measured
            )
            return {"function": measure.function, "value": value}
        window = {"offset": plan.offset, "limit": plan.limit + 1}
        groups: list[tuple[Any, float | None]] = self._query_index(
            match, lambda index: index.groups(match, measure, by, **window), [], plan.measured
        )
        return {
            "function": measure.function,
            "group_by": by.name,
            "groups": [{"group_value": tag, "value": value} for tag, value in groups[: plan.limit]],
            "has_more": len(groups) > plan.limit,
        }

    def vector_search(self, plan: VectorSearch, vector: list[float]) -> Json:
        from upstreams.surfaces.tools import vectors

        match, field = plan.match, plan.field
        depth = SPARE_CANDIDATES + (HYBRID_DEPTH if plan.words else plan.k)

        searched = [each.name for each in plan.words.fields] if plan.words else []

        def rank(index: IndexReader) -> dict[str, float]:
            batches = index.vectors(match, field)
            scores = vectors.nearest(batches, vector, field.distance_metric, depth)
            if not plan.words:
                return scores
            by_text = Match(match.entity, match.conditions, plan.words)
            return vectors.fuse_rankings(
                list(scores), index.keys(by_text, None, offset=0, limit=depth, total=0)
            )

        scores: dict[str, float] = self._query_index(match, rank, {}, [field.name, *searched])
        keys = list(scores)
        records = self.records(match, keys[: plan.k])
        if len(records) < plan.k:
            records |= self.records(match, keys[plan.k : 2 * plan.k - len(records)])
        results = [record | {"_score": scores[key]} for key, record in records.items()]
        return page_of(results, len(results), False, 0, plan.k)

    def find(self, plan: Page) -> MatchedKeys:
        def search(index: IndexReader) -> MatchedKeys:
            total = index.count(plan.selection)
            window = {"offset": plan.offset, "limit": plan.limit, "total": total}
            keys = index.keys(plan.selection, plan.order, **window) if total else []
            return MatchedKeys(keys, max(total, plan.offset + len(keys)) if keys else total)

        return self._query_index(plan.selection, search, MatchedKeys([], 0), plan.measured)

    def records(
        self, selection: Selection, keys: list[str], *, whole: bool = True
    ) -> dict[str, Json]:
        """Read the records at these keys, leaving out any that no longer match."""
        entity = selection.entity
        batches = self._source.read([key.encode() for key in keys], expect_hash=entity.is_hash)
        retrieval = self._retrieval()
        records: dict[str, Json] = {}
        size = 0
        for batch in batches:
            matching = {
                key: present_record(entity, key, record, retrieval) if whole else {}
                for key, record in still_matching(batch, selection)
            }
            if (size := size + len(msgspec.json.encode(matching))) > MAX_ANSWER_BYTES:
                raise invalid(
                    f"These records are over {MAX_ANSWER_BYTES >> 20} MiB. Ask for fewer."
                )
            records |= matching
        if len(records) < len(keys):
            self._warn(STALE_INDEX_WARNING)
        return records

    def _retrieval(self) -> Json:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return {"source": self._runner.upstream_id, "retrieved_at": now, "source_version": 1}

    def _warn(self, *warnings: str | None) -> None:
        self._warnings |= dict.fromkeys(filter(None, warnings))

    def _query_index(
        self,
        selection: Selection,
        query: Callable[[IndexReader], T],
        default: T,
        measured: Iterable[str] = (),
    ) -> T:
        used = list(fields_used(selection, measured))
        try:
            for indexes in self._candidates(match.entity for match, _ in used):
                with suppress(NotIndexed), dialect().time_limit(self._runner.deadline):
                    reader = IndexReader(indexes)
                    answer = query(reader)
                    self._warn(*gaps_in(reader, indexes, used))
                    return answer
            return default
        finally:
            release_connections()  # before any wait for Redis

    def _candidates(self, entities: Iterable[Entity]) -> list[list[EntityIndex]]:
        """Sets of indexes to try: finished ones even if of an earlier model, then the newest."""
        progress = progress_of(self._runner.upstream_id, entities)
        self._is_indexed = all(each.is_built for each in progress)
        for each in progress:
            is_small = each.current is None or each.current.records < SMALL_INDEX
            if self._can_wait and is_small and not each.is_built:
                raise IndexAlmostBuilt
            self._warn(each.warning)
        finished = [each.current if each.is_built else each.earlier for each in progress]
        choices = (finished, [each.current for each in progress])
        return [list(filter(None, indexes)) for indexes in choices if all(indexes)]


def has_other_id(plan: Lookup, key: str, record: Record) -> bool:
    """Whether the record was found by a part of its key, but goes by an unrelated id."""
    return plan.id != key and record.id not in (None, plan.id, key)


def still_matching(batch: Batch, selection: Selection) -> Iterator[tuple[str, Record]]:
    shape = selection.entity.shape
    for key, stored in batch.items():
        with suppress(InvalidRecord):
            if stored is not None and selection.accepts(record := record_at(shape, key, stored)):
                yield key.decode(), record


def gaps_in(
    reader: IndexReader, indexes: list[EntityIndex], used: list[tuple[Match, set[str]]]
) -> Iterator[str]:
    """Warn of missing records, and of the mistyped fields that could change this answer."""
    for index in indexes:
        yield from gaps.missing_records(index)
        for match, names in used:
            mistyped = names.intersection(index.mistyped_by_field)
            if mistyped and match.entity.name == index.entity:
                counts = reader.count_mistyped(match, mistyped)
                yield from gaps.mistyped_fields(index.entity, counts)


def present_record(
    entity: Entity, key: str, record: Record, retrieval: Json, *warnings: str
) -> Json:
    stored = record | record.mistyped
    fields = [each for each in entity.fields.values() if each.index != "vector"]
    public = {"id": None} | {each.name: stored[each.name] for each in fields if each.name in stored}
    if public["id"] is None:
        public["id"] = key
    if entity.keys_redacted and key in entity.template.keys_for(record.id or key):
        public["id"] = REDACTED
    faults = [type_fault(each) for each in fields if each.name in record.mistyped]
    if warning := " ".join([*warnings, *faults]):
        retrieval = retrieval | {"warning": warning}
    return redact_record(entity.record_paths, public) | {"_retrieval": retrieval}
