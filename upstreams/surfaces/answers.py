"""Carrying out a plan: the index says which records, and Redis says what they hold. Blocks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from gateways.concurrency import release_connections
from upstreams.surfaces.datamodel import Entity
from upstreams.surfaces.index.dialects import dialect
from upstreams.surfaces.index.layout import Layout, NotIndexed
from upstreams.surfaces.index.reader import Reader
from upstreams.surfaces.models import EntityIndex
from upstreams.surfaces.plans import Figure, Ids, Lookup, Nearest, Page, invalid
from upstreams.surfaces.progress import progress_of
from upstreams.surfaces.records import Misfit, Record, Stored, to_record
from upstreams.surfaces.selections import Combined, Match, Related, Selection
from upstreams.surfaces.source import Source

T = TypeVar("T")
Json = dict[str, Any]

MAX_SET_SIZE = 10_000
MAX_ANSWER_BYTES = 32 << 20
SMALL_INDEX = 5000
HYBRID_DEPTH = 100
RANK_FUSION_K = 60
SPARE_CANDIDATES = 20  # stand in for best matches that have just changed
JUST_CHANGED = "Indexing is behind: records that have just changed or gone were left out."


class AlmostReady(Exception):
    """An index is only just being built, and a moment's wait may give a whole answer."""


@dataclass(frozen=True)
class Found:
    keys: list[str]
    total: int


def entities_in(selection: Selection) -> Iterator[Entity]:
    yield selection.entity
    if isinstance(selection, Related):
        yield from entities_in(selection.source)
    for each in selection.sets if isinstance(selection, Combined) else ():
        yield from entities_in(each)


def page_of(results: list[Any], total: int, has_more: bool, offset: int, limit: int) -> Json:
    counts = {"count": len(results), "total_count": total, "has_more": has_more}
    return {"results": results, **counts, "limit": limit, "offset": offset}


class Answerer:
    """For one call. `warning` gathers why its answer may be short."""

    def __init__(self, upstream_id: str, source: Source, deadline: float, *, patient: bool) -> None:
        self._upstream_id = upstream_id
        self._source = source
        self._deadline = deadline
        self._patient = patient
        self.warning: str | None = None

    def lookup(self, plan: Lookup) -> Json | None:
        key = plan.entity.template.key_of(plan.id)
        if not plan.entity.template.matches(key.encode()):
            return None
        return self._read(Match(plan.entity), [key]).get(key)

    def page(self, plan: Page) -> Json:
        found = self.find(plan)
        records = self.records(plan.selection, found.keys)
        total = found.total - (len(found.keys) - len(records))
        has_more = plan.offset + len(found.keys) < found.total
        return page_of(list(records.values()), total, has_more, plan.offset, plan.limit)

    def ids(self, plan: Ids) -> Json:
        page = plan.page
        found = self.find(page)
        size = min(found.total, MAX_SET_SIZE)
        keys = found.keys[: max(0, size - page.offset)]
        records = self.records(page.selection, keys, whole=plan.with_records)
        if found.total > size:
            self._warn(f"The set is cut at {size} of its {found.total} ids; narrow it.")
        return {
            "entity": page.selection.entity.name,
            "ids": list(records),
            "count": size - (len(keys) - len(records)),
            "complete": self.warning is None,
            "has_more": page.offset + len(keys) < size,
            "limit": page.limit,
            "offset": page.offset,
        } | ({"results": list(records.values())} if plan.with_records else {})

    def figure(self, plan: Figure) -> Json:
        match, measure, by = plan.match, plan.measure, plan.group_by
        if by is None:
            nothing: float | None = None if measure.function in ("avg", "min", "max") else 0
            value = self._ask(match, lambda index: index.figure(match, measure), nothing)
            return {"function": measure.function, "value": value}
        window = {"offset": plan.offset, "limit": plan.limit + 1}
        groups: list[tuple[Any, float | None]]
        groups = self._ask(match, lambda index: index.groups(match, measure, by, **window), [])
        return {
            "function": measure.function,
            "group_by": by.name,
            "groups": [{"group_value": tag, "value": value} for tag, value in groups[: plan.limit]],
            "has_more": len(groups) > plan.limit,
        }

    def nearest(self, plan: Nearest, vector: list[float]) -> Json:
        from upstreams.surfaces import vectors

        match, field = plan.match, plan.field
        depth = SPARE_CANDIDATES + (HYBRID_DEPTH if plan.words else plan.k)

        def rank(index: Reader) -> dict[str, float]:
            batches = index.vectors(match, field)
            scores = vectors.nearest(batches, vector, field.distance_metric, depth)
            if not plan.words:
                return scores
            worded = Match(match.entity, match.conditions, plan.words)
            return fused(list(scores), index.keys(worded, None, offset=0, limit=depth, total=0))

        scores: dict[str, float] = self._ask(match, rank, {})
        keys = list(scores)
        records = self.records(match, keys[: plan.k])
        if len(records) < plan.k:
            records |= self.records(match, keys[plan.k : 2 * plan.k - len(records)])
        results = [record | {"_score": scores[key]} for key, record in records.items()]
        return page_of(results, len(results), False, 0, plan.k)

    def find(self, plan: Page) -> Found:
        def search(index: Reader) -> Found:
            total = index.count(plan.selection)
            window = {"offset": plan.offset, "limit": plan.limit, "total": total}
            keys = index.keys(plan.selection, plan.order, **window) if total else []
            return Found(keys, max(total, plan.offset + len(keys)) if keys else total)

        return self._ask(plan.selection, search, Found([], 0))

    def records(
        self, selection: Selection, keys: list[str], *, whole: bool = True
    ) -> dict[str, Json]:
        records = self._read(selection, keys, whole=whole)
        if len(records) < len(keys):
            self._warn(JUST_CHANGED)
        return records

    def _read(
        self, selection: Selection, keys: list[str], *, whole: bool = True
    ) -> dict[str, Json]:
        """The records at these keys that belong to the selection as they are now."""
        entity = selection.entity
        batches = self._source.read([key.encode() for key in keys], expect_hash=entity.is_hash)
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        retrieval = {"source": self._upstream_id, "retrieved_at": now, "source_version": 1}
        records: dict[str, Json] = {}
        size = 0
        for batch in batches:
            admitted = {
                key: shown(entity, key, record) | {"_retrieval": retrieval} if whole else {}
                for key, record in admitted_of(batch, selection)
            }
            if (size := size + len(msgspec.json.encode(admitted))) > MAX_ANSWER_BYTES:
                raise invalid(
                    f"These records are over {MAX_ANSWER_BYTES >> 20} MiB. Ask for fewer."
                )
            records |= admitted
        return records

    def _warn(self, warning: str | None) -> None:
        self.warning = self.warning or warning

    def _ask(self, selection: Selection, question: Callable[[Reader], T], nothing: T) -> T:
        try:
            for indexes in self._candidates(selection):
                with suppress(NotIndexed), dialect().time_limit(self._deadline):
                    return question(reader_of(indexes))
            return nothing
        finally:
            release_connections()  # before any wait for Redis

    def _candidates(self, selection: Selection) -> list[list[EntityIndex]]:
        """Sets of indexes to try: finished ones even if of an earlier model, then the newest."""
        progress = progress_of(self._upstream_id, entities_in(selection))
        for each in progress:
            is_small = each.current is None or each.current.records < SMALL_INDEX
            if self._patient and is_small and not each.is_built:
                raise AlmostReady
            self._warn(each.warning)
        finished = [each.current if each.is_built else each.earlier for each in progress]
        choices = (finished, [each.current for each in progress])
        return [list(filter(None, indexes)) for indexes in choices if all(indexes)]


def admitted_of(
    batch: dict[bytes, Stored | None], selection: Selection
) -> Iterator[tuple[str, Record]]:
    shape = selection.entity.shape
    for key, stored in batch.items():
        with suppress(Misfit):
            if stored is not None and selection.admits(record := to_record(shape, stored)):
                yield key.decode(), record


def reader_of(indexes: list[EntityIndex]) -> Reader:
    layouts = {index.entity: Layout(index.table, index.shape) for index in indexes}
    return Reader(layouts, {index.entity: index.records for index in indexes})


def shown(entity: Entity, key: str, record: Record) -> Json:
    fields = (each for each in entity.fields.values() if each.index != "vector")
    public = {each.name: record[each.name] for each in fields if each.name in record}
    return {"id": None, **public} | ({"id": key} if public.get("id") is None else {})


def fused(*rankings: list[str]) -> dict[str, float]:
    """Reciprocal rank fusion: it needs no common scale for meaning and words."""
    scores: dict[str, float] = {}
    for ranking in rankings:
        for rank, key in enumerate(ranking, 1):
            scores[key] = scores.get(key, 0) + 1 / (RANK_FUSION_K + rank)
    return dict(sorted(scores.items(), key=lambda item: (-item[1], item[0])))
