from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any

from django.http import HttpResponse

from gateways.console import ui
from gateways.console.site import page, url
from upstreams.surfaces.admin.surface import SurfacePage, state_badge
from upstreams.surfaces.configuration import model_of
from upstreams.surfaces.index.progress import IndexProgress, index_status, progress_of
from upstreams.surfaces.index.writer import mistyped_records
from upstreams.surfaces.models import EntityIndex, SkippedRecord

KEYS_SHOWN = 50
Kind = SkippedRecord.Kind


def key_card(total: int, noun: str, note: str, rows: Iterable[tuple[str, str]]) -> str:
    """Nothing if there are no such keys."""
    if not total:
        return ""
    cells = ((ui.code(key[:100]), reason) for key, reason in islice(rows, KEYS_SHOWN))
    note += f" These are the first {KEYS_SHOWN}." if total > KEYS_SHOWN else ""
    return ui.card(ui.count(total, noun), ui.table(["Key", "Why"], cells), note=note)


def skips(indexes: list[EntityIndex], *kinds: str) -> Iterator[tuple[str, str]]:
    for kind in kinds:
        for skip in SkippedRecord.objects.filter(index__in=indexes, kind=kind)[:KEYS_SHOWN]:
            doubt = " It may be a record." if kind == Kind.ORPHAN else ""
            yield str(skip), skip.reason + doubt


@page("upstreams/<str:pk>/indexing/", "surface-indexing", tab="Indexing", order=11)
class Indexing(SurfacePage):
    @cached_property
    def status(self) -> dict[str, Any]:
        return index_status(self.object.pk, model_of(self.object))

    def content(self) -> Iterable[str]:
        status, progress = self.status, progress_of(self.object.pk, model_of(self.object).values())
        if not progress:
            start = ui.button("Describe your records", url("surface-model", self.object))
            yield ui.card("", ui.empty("database", "Nothing to index yet", action=start))
            return
        if "error" in status:
            yield ui.notice("bad", "Indexing has stopped", status["error"])
        if status["warning"]:
            yield ui.notice("warning", "Some answers are incomplete, and say so", status["warning"])
        headings = ["Entity", "State", ">Records", ">Skipped", ">In step with Redis"]
        yield ui.card(
            f"{ui.count(status['records'], 'record')} indexed",
            ui.table(headings, map(self.cells, progress)),
            note=status["state"] != "READY" and "This page updates by itself.",
        )
        indexes = [each.current for each in progress if each.current]
        yield key_card(
            status["mistyped"],
            "mistyped record",
            "They are counted and found, but not by these fields. Correct them or the model.",
            chain.from_iterable(mistyped_records(each, KEYS_SHOWN) for each in indexes),
        )
        yield key_card(
            status["skipped"],
            "skipped record",
            "Agents never see them. Correct the record, and it comes back.",
            skips(indexes, Kind.UNREADABLE, Kind.OTHER_DATA),
        )
        yield key_card(
            status["subKeys"],
            "sub-key",
            "They are left out. If they are records, say so where you edit the entity.",
            skips(indexes, Kind.ORPHAN, Kind.SUB_KEY),
        )

    def cells(self, progress: IndexProgress) -> list[Any]:
        index, state = progress.current, self.status["state"]
        if state != "FAILED":
            state = "BUILDING" if progress.warning else "READY"
        figures = (index.records, index.skipped) if index else (0, 0)
        synced = ui.when(index.synced_at if index else None, "Not yet")
        badge = state_badge(state, has_gaps=bool(progress.gaps))
        return [progress.entity.name, badge, *(f"{n:,}" for n in figures), synced]

    def show(self, content: Iterable[str], status: int = 200, **context: Any) -> HttpResponse:
        response = super().show(content, status, **context)
        if self.status["state"] != "READY":
            response["Refresh"] = "2"
        return response
