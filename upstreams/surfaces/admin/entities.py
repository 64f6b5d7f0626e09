"""A Surface's data model, an entity at a time."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from django.http.response import HttpResponseBase

from gateways.console import ui
from gateways.console.form_pages import FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.roles import Role
from gateways.console.site import page, url
from gateways.console.tenant_view import not_found
from gateways.core.errors import InvalidData, ToolFailure
from upstreams.actions import update_upstream
from upstreams.admin.settings import tool_count, warn_of_dropped_policies
from upstreams.surfaces.admin.forms import EntityForm
from upstreams.surfaces.admin.surface import SurfacePage
from upstreams.surfaces.configuration import MODEL_POINTER, document_of, model_of
from upstreams.surfaces.datamodel.entities import Entity
from upstreams.surfaces.datamodel.validation import InvalidModel, parse_model


@page("upstreams/<str:pk>/model/", "surface-model", tab="Data model", order=10)
class DataModelPage(SurfacePage):
    def content(self) -> Iterable[str]:
        rows = map(self.cells, model_of(self.object).values())
        if table := ui.table(["Entity", "Keys", "Indexed fields", "Relationships", ">"], rows):
            yield ui.card("Entities", table)
        if not self.may_post:
            yield "" if table else ui.card("", ui.empty("database", "No data model yet"))
            return
        yield ui.card(
            "Add an entity",
            ui.partial("console/key-prefix.html", {"address": url("entity-new", self.object)}),
            note="The gateway samples the keys under a prefix and proposes fields to review.",
            actions=self.action("Start from nothing", "entity-new", self.object, style="small"),
        )

    def cells(self, entity: Entity) -> list[Any]:
        indexed = [field.name for field in entity.fields.values() if field.index]
        return [
            ui.stacked(entity.name, entity.description),
            ui.code(entity.template.text),
            ", ".join(indexed),
            ", ".join(f"{each.name} → {each.target}" for each in entity.relationships.values()),
            self.action("Edit", "entity-edit", self.object, entity.name, style="small"),
        ]


class ModelChange(SurfacePage, FormPage):
    role = Role.ADMINISTRATOR

    @cached_property
    def document(self) -> dict[str, Any]:
        return document_of(self.object) or {"entities": []}

    @property
    def position(self) -> int:
        names = [entity["name"] for entity in self.document["entities"]]
        if self.kwargs["entity"] not in names:
            raise not_found()
        return names.index(self.kwargs["entity"])

    def stored(self) -> dict[str, Any]:
        return {"revision": self.object.revision}

    def cancel_url(self) -> str:
        return url("surface-model", self.object)

    def replace_with(self, *replacement: dict[str, Any]) -> HttpResponseBase:
        entities = list(self.document["entities"])
        entities[self.position : self.position + 1] = replacement
        edited = self.document | {"entities": entities}
        config = {"dataModel": self.document if self.is_unchanged(edited) else edited}
        try:
            outcome = update_upstream(
                self.object, self.seen_revision, actor=self.actor, config=config
            )
        except InvalidData as invalid:
            raise self.located_faults(invalid, entities, shown=bool(replacement)) from None
        warn_of_dropped_policies(self.request, outcome.dropped_policies)
        saved = f"Saved. It has {tool_count(outcome.upstream)}."
        return self.done(saved, url("surface-indexing", self.object))

    def is_unchanged(self, edited: dict[str, Any]) -> bool:
        """By meaning, since the form spells out defaults and leaves out empty members."""
        try:
            return parse_model(edited) == model_of(self.object)
        except InvalidModel:
            return False

    def located_faults(
        self, invalid: InvalidData, entities: list[Any], *, shown: bool
    ) -> InvalidData:
        """Faults of the entity in the form go beside its fields, and others above it by name."""
        faults, others = {}, []
        for place, detail in invalid.faults.items():
            number, _, inner = place.partition(f"{MODEL_POINTER}/entities/")[2].partition("/")
            if shown and number == str(self.position):
                faults[f"/{inner}"] = detail
            elif number:
                others.append(f"In {entities[int(number)]['name']}, {inner}: {detail}")
            else:
                others.append(detail)
        return InvalidData(faults | ({"": " ".join(others)} if others else {}))


@page("upstreams/<str:pk>/entities/<str:entity>/", "entity-edit", icon="edit")
class EditEntity(ModelChange):
    def heading(self) -> str:
        return str(self.kwargs["entity"])

    def entity(self) -> dict[str, Any]:
        return dict(self.document["entities"][self.position])

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        return EntityForm(data, page=self, stored=self.entity(), prefix="entity")

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        return self.replace_with(values)

    def footer_buttons(self) -> str:
        if "entity" not in self.kwargs or len(self.document["entities"]) == 1:
            return ""  # a model needs one
        path = self.object, self.kwargs["entity"]
        return self.action("Remove entity", "entity-remove", *path, style="danger")


@page("upstreams/<str:pk>/new-entity/", "entity-new", icon="add")
class NewEntity(EditEntity):
    submit = "Add and start indexing"
    note = ""

    def heading(self) -> str:
        return "Add an entity"

    @property
    def position(self) -> int:
        return len(self.document["entities"])

    def entity(self) -> dict[str, Any]:
        prefix = self.request.GET.get("prefix", "").strip()
        proposed = self.propose(prefix) if prefix and self.request.method == "GET" else None
        return proposed or {"fields": [{"name": "id", "type": "str", "is_key_component": True}]}

    def propose(self, prefix: str) -> dict[str, Any] | None:
        from upstreams.surfaces.redis.entity_proposal import propose_entity
        from upstreams.surfaces.tools.runner import CallRunner, redis_failures

        try:
            with redis_failures():
                proposed = propose_entity(CallRunner(self.object).source, prefix)
        except ToolFailure as failure:
            self.note = ui.notice("bad", "Nothing could be sampled", failure.message)
            return None
        if proposed and any(each.get("is_key_component") for each in proposed["secret_fields"]):
            detail = (
                "Agents see a record's key. To add the entity anyway, tick its key field below."
            )
            self.note = ui.notice("warning", "These keys seem to be made of a secret", detail)
        elif proposed:
            detail = "Check the types and indexes. Nothing is saved until you add it."
            self.note = ui.notice("info", "Proposed from a sample of your records", detail)
        else:
            detail = "A record is a hash or a JSON object. Try another prefix, or fill in the form."
            self.note = ui.notice("warning", f"No record's key starts with {prefix}", detail)
        return proposed

    def content(self) -> Iterable[str]:
        return [self.note]


@page("upstreams/<str:pk>/entities/<str:entity>/remove/", "entity-remove", icon="delete")
class RemoveEntity(ModelChange, RemovalPage):
    submit = "Remove"

    def heading(self) -> str:
        return f"Remove {self.document['entities'][self.position]['name']}?"

    def question(self) -> str:
        return "Agents lose its tools and its index is dropped. The records stay in Redis."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        return self.replace_with()
