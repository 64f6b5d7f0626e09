"""The build state and lag of a Surface's indexes, for its status and for answers' warnings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models.functions import Now

from upstreams.surfaces.datamodel.entities import DataModel, Entity
from upstreams.surfaces.index.gaps import all_gaps
from upstreams.surfaces.models import EntityIndex, Follower

BEHIND_AFTER = timedelta(seconds=2)
CLAIM_LAPSES_AFTER = timedelta(seconds=5)
ABANDONED_AFTER = timedelta(seconds=30)


@dataclass(frozen=True)
class IndexProgress:
    entity: Entity
    current: EntityIndex | None  # of the entity's present shape, perhaps unfinished
    earlier: EntityIndex | None  # finished, over the same keys, for an earlier model
    age: timedelta | None  # of what `current` knows; None until it is built

    @property
    def is_built(self) -> bool:
        return self.age is not None

    @property
    def is_ready(self) -> bool:
        return self.is_built and not (self.current and self.current.catching_up)

    @property
    def gaps(self) -> list[str]:
        return all_gaps(self.current) if self.current and self.is_built else []

    @property
    def warning(self) -> str | None:
        name = self.entity.name
        if self.age is None:
            return f"Indexing of {name} has not finished, so records may be missing."
        if not self.is_ready or self.age > BEHIND_AFTER:
            seconds = max(1, round(self.age.total_seconds()))
            return f"Indexing of {name} is {seconds} s behind, so recent changes may be missing."
        return None


def progress_of(upstream_id: str, entities: Iterable[Entity]) -> list[IndexProgress]:
    by_name = {entity.name: entity for entity in entities}
    indexes = EntityIndex.objects.filter(follower=upstream_id, entity__in=by_name)
    return progress_from(indexes.annotate(now=Now()), by_name)


def progress_from(indexes: Iterable[Any], model: DataModel) -> list[IndexProgress]:
    """Each index is annotated with the database's `now`."""
    current, earlier, ages = {}, {}, {}
    for index in indexes:
        if (entity := model.get(index.entity)) is None:
            continue
        if index.shape == entity.shape:
            current[entity.name] = index
            ages[entity.name] = index.now - index.synced_at if index.synced_at else None
        elif index.synced_at and index.shape.has_same_keys_as(entity.shape):
            earlier[entity.name] = index
    return [
        IndexProgress(entity, current.get(name), earlier.get(name), ages.get(name))
        for name, entity in model.items()
    ]


def index_status(upstream_id: str, model: DataModel) -> dict[str, Any]:
    return index_statuses({upstream_id: model})[upstream_id]


def index_statuses(models: dict[str, DataModel]) -> dict[str, dict[str, Any]]:
    """By Upstream id, in two queries."""
    indexes = defaultdict(list)
    for index in EntityIndex.objects.filter(follower__in=models).annotate(now=Now()):
        indexes[index.follower_id].append(index)
    followers = Follower.objects.annotate(now=Now()).in_bulk(models)
    return {
        pk: status_of(progress_from(indexes[pk], model), followers.get(pk))
        for pk, model in models.items()
    }


def status_of(progress: list[IndexProgress], follower: Any) -> dict[str, Any]:
    indexes = [each.current for each in progress if each.current]
    synced = [index.synced_at for index in indexes if index.synced_at]
    status: dict[str, Any] = {
        "state": "READY" if all(each.is_ready for each in progress) else "BUILDING",
        "records": sum(index.records for index in indexes),
        "skipped": sum(index.skipped for index in indexes),
        "mistyped": sum(index.mistyped for index in indexes),
        "subKeys": sum(index.sub_keys for index in indexes),
        "warning": " ".join(gap for each in progress for gap in each.gaps) or None,
        "syncedAt": min(synced) if synced and len(synced) == len(progress) else None,
    }
    if not progress:
        return status
    if follower is None:
        return status | {"state": "FAILED", "error": "Redis could not be read. Refresh to retry."}
    silence = follower.now - follower.heartbeat_at
    if silence > ABANDONED_AFTER:
        return status | {"state": "FAILED", "error": "No job worker is running."}
    if follower.error:
        return status | {"state": "FAILED", "error": follower.error}
    return status | {"state": "BUILDING"} if silence > CLAIM_LAPSES_AFTER else status
