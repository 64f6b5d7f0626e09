"""Adding a Surface, and what its own pages share."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Model, QuerySet

from gateways.console import fields, ui
from gateways.console.site import url
from gateways.console.tenant_view import not_found
from gateways.databases import database_ids, holds_gateway_data
from upstreams.admin.base import Notice, UpstreamForm, UpstreamPage
from upstreams.models import Upstream
from upstreams.stored_validation import is_readable
from upstreams.surfaces.configuration import DATABASE_POINTER, KIND, MODEL_POINTER, model_of
from upstreams.surfaces.index.progress import index_status, index_statuses

STATES: dict[str, tuple[str, ui.Tone]] = {
    "READY": ("Up to date", "good"),
    "GAPS": ("Needs attention", "warning"),
    "BUILDING": ("Indexing", "info"),
    "FAILED": ("Stopped", "bad"),
}


def shown_state(state: str, *, has_gaps: bool) -> str:
    return "GAPS" if state == "READY" and has_gaps else state


def state_badge(state: str, *, has_gaps: bool) -> str:
    return ui.badge(*STATES[shown_state(state, has_gaps=has_gaps)])


class SurfaceForm(UpstreamForm):
    kind = KIND
    label = "Context Surface"
    icon = "database"
    summary = "Tools generated over records in Redis."

    database = fields.Select(DATABASE_POINTER, "Redis database", "It is only ever read.")
    model = fields.Json(
        MODEL_POINTER,
        "Data model",
        "Paste one as JSON, or use the Data model tab to have it proposed from your keys.",
        section="Data model as JSON",
    )

    def adjust(self) -> None:
        super().adjust()
        if self.stored:
            del self.fields["database"]
            self.fields["model"].widget.attrs["rows"] = 20
            return
        usable = [each for each in database_ids(self.page.tenant) if not holds_gateway_data(each)]
        self.set_choices("database", [(each, each) for each in usable])
        if not usable:
            self.fields["database"].help_text = (
                "None is free. The operator registers them with CONTEXTGW_DATABASES, for the "
                "tenant default."
            )

    def add_faults(self, faults: Mapping[str, str]) -> None:
        """The whole model is one field here, so each fault says where in it to look."""
        for place, detail in faults.items():
            inner = place.partition(f"{MODEL_POINTER}/")[2]
            super().add_faults({place: f"{inner}: {detail}" if inner else detail})

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        return f"Redis database {upstream.settings['databaseId']}"

    @classmethod
    def notices(cls, upstreams: QuerySet[Upstream]) -> dict[str, Notice]:
        surfaces = filter(is_readable, upstreams.filter(kind=KIND))
        statuses = index_statuses({each.pk: model_of(each) for each in surfaces})
        return {
            pk: Notice(*STATES[state], url("surface-indexing", pk))
            for pk, status in statuses.items()
            if (state := shown_state(status["state"], has_gaps=bool(status["warning"]))) != "READY"
        }

    @classmethod
    def facts(cls, upstream: Upstream) -> dict[str, Any]:
        model = model_of(upstream)
        status = index_status(upstream.pk, model)
        records = ui.link(ui.count(status["records"], "record"), url("surface-indexing", upstream))
        badge = state_badge(status["state"], has_gaps=bool(status["warning"]))
        sub_keys = status["subKeys"] and f"{ui.count(status['subKeys'], 'sub-key')} left out"
        return {
            "Redis database": ui.code(upstream.settings["databaseId"]),
            "Data model": ui.link(
                ", ".join(model) or "None yet: describe your records",
                url("surface-model", upstream),
            ),
            "Index": bool(model) and ui.group(badge, records, ui.muted(sub_keys or "")),
        }


class SurfacePage(UpstreamPage):
    @classmethod
    def applies_to(cls, record: Upstream) -> bool:
        return record.kind == KIND

    def find_object(self, model: type[Model]) -> None:
        super().find_object(model)
        if not self.applies_to(self.object):
            raise not_found()
