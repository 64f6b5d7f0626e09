"""Forms that read and write JSON documents, each field at its own JSON Pointer."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from django import forms

from gateways.console.fields import DocumentField, Rows
from gateways.console.pages import Page
from gateways.console.widgets import Renderer
from gateways.core.errors import Problem
from gateways.core.json_pointer import get_at, remove_at, set_at


class DocumentForm(forms.Form):
    """A form that builds a REST request. The serializer and the action validate it."""

    use_required_attribute = False
    default_renderer = Renderer()
    # Problems to show beside a field: the field's pointer by the Problem's kind.
    problem_places: ClassVar[dict[str, str]] = {}

    def __init__(
        self, data: Any = None, *, page: Page, stored: dict[str, Any], prefix: str | None = None
    ) -> None:
        super().__init__(data, prefix=prefix)
        self.page, self.stored = page, stored
        self.adjust()
        shown = stored or self.defaults()
        self.rows: dict[str, dict[str, DocumentForm]] = {}
        for name, field in self.members():
            value = get_at(shown, field.pointer) if field.pointer else None
            if isinstance(field, Rows):
                self.rows[name] = self.make_rows(name, field, value or field.initial or [])
            elif value is not None:
                self.initial.setdefault(name, field.from_json(value))

    def defaults(self) -> dict[str, Any]:
        """The document that fills the form while nothing is stored."""
        return {}

    def adjust(self) -> None:
        """Set choices, or add and drop fields, from `self.page` and `self.stored`."""

    def set_choices(self, name: str, choices: Iterable[tuple[Any, str]]) -> None:
        self.fields[name].choices = choices  # type: ignore[attr-defined]

    def members(self) -> Iterator[tuple[str, Any]]:
        return (item for item in self.fields.items() if isinstance(item[1], DocumentField))

    def make_rows(self, name: str, field: Rows, items: list[Any]) -> dict[str, "DocumentForm"]:
        """A stored item's key is its position; the browser makes up the keys of new ones."""
        stored = {str(position): item for position, item in enumerate(items)}
        keys = self[name].data if self.is_bound else stored
        data = self.data if self.is_bound else None
        return {key: self.make_row(name, key, data, stored.get(key, {})) for key in keys}

    def make_row(self, name: str, key: str, data: Any, stored: Any) -> "DocumentForm":
        row_form: type[DocumentForm] = self.fields[name].form  # type: ignore[attr-defined]
        prefix = f"{self.add_prefix(name)}-{key}"
        return row_form(data, page=self.page, stored=stored, prefix=prefix)

    def applies(self, field: DocumentField) -> bool:
        if not field.when:
            return True
        other, *values = field.when
        return other in self.fields and self[other].value() in values

    def clean(self) -> None:
        for name, field in self.members():
            if not self.applies(field):
                self.errors.pop(name, None)
            elif invalid := [row for row in self.rows.get(name, {}).values() if row.errors]:
                noun = "row" if len(invalid) == 1 else "rows"
                self.add_error(name, f"Correct the marked {noun}.")

    def document(self) -> dict[str, Any]:
        """Build the request document. A row keeps the stored members that it has no field for."""
        document = copy.deepcopy(self.stored) if self.prefix else {}
        for name, field in self.members():
            if not field.pointer:
                continue
            if self.prefix:
                remove_at(document, field.pointer)
            if not self.applies(field):
                continue
            if name in self.rows:
                value = [row.document() for row in self.rows[name].values()]
            else:
                value = self.value_of(name, field)
            if value is not None:
                set_at(document, field.pointer, value)
            elif not self.prefix and field.clears and get_at(self.stored, field.clears) is not None:
                set_at(document, field.clears, None)
        return document

    def value_of(self, name: str, field: DocumentField) -> Any:
        """An untouched value stays as it is stored, though the field may spell it another way."""
        value, stored = field.to_json(self.cleaned_data[name]), get_at(self.stored, field.pointer)
        if stored in (None, ""):
            return value
        untouched = field.to_json(field.to_python(field.from_json(stored)))
        return stored if value == untouched else value

    def add_faults(self, faults: Mapping[str, str]) -> None:
        for place, detail in faults.items():
            name = self.field_at(place)
            steps = place.removeprefix(getattr(self.fields.get(name or ""), "pointer", ""))
            position, _, inner = steps[1:].partition("/")
            rows = list(self.rows.get(name or "", {}).values())
            if position.isdigit() and int(position) < len(rows):
                rows[int(position)].add_faults({inner and f"/{inner}": detail})
            else:
                self.add_error(name, detail if name or not place else f"{place[1:]}: {detail}")

    def add_problem(self, problem: Problem) -> None:
        self.add_faults({self.problem_places.get(problem.kind, ""): problem.detail})

    def field_at(self, place: str) -> str | None:
        """The field whose pointer contains this one, or else the first field beneath it."""
        shown = {name: f"{field.pointer}/" for name, field in self.members() if self.applies(field)}
        holding = [
            name for name in shown if f"{place}/".startswith(shown[name]) and shown[name][1:]
        ]
        within = [name for name in shown if place and shown[name].startswith(f"{place}/")]
        return next(iter(holding + within), None)

    # For the template

    def sections(self) -> list[dict[str, Any]]:
        """Fields by section, in the order in which the sections first appear."""
        by_title: dict[str, list[dict[str, Any]]] = {}
        for name, field in self.members():
            by_title.setdefault(field.section, []).append(self.field_context(name, field))
        sections = []
        for title, parts in by_title.items():
            is_open = any(self.keeps_section_open(part["field"].name) for part in parts)
            sections.append({"title": title, "parts": parts, "open": is_open})
        return sections

    def keeps_section_open(self, name: str) -> bool:
        if self.is_bound and (name in self.errors or name in self.changed_data):
            return True
        return bool(self.stored) and (name in self.initial or bool(self.rows.get(name)))

    def field_context(self, name: str, field: DocumentField) -> dict[str, Any]:
        # All are set, since a template is slow to find out that a name is missing.
        part: dict[str, Any] = {"field": self[name], "layout": field.layout}
        part["when"] = part["blank"] = None
        if field.when:
            other, *values = field.when
            part["when"] = self.add_prefix(other)
            part["shown_for"] = " ".join(map(str, values))
        if name in self.rows:
            placeholder = f"__{name}__"
            part["rows"] = self.rows[name].items()
            part["blank"] = (placeholder, self.make_row(name, placeholder, None, {}))
        return part
