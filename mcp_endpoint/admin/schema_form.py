"""A form for a tool's arguments, made from its input schema."""

import json
from typing import Any

from gateways.console import fields
from gateways.console.forms import DocumentForm
from gateways.core.json_pointer import get_at, pointer

MAX_FIELDS = 100


class Verbatim(fields.Paragraph):
    """Grows with its text, and keeps its spaces."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, strip=False, **options)
        self.widget.attrs |= {"rows": 1, "spellcheck": "false"}


class OneOf(fields.Select):
    """A choice among JSON values."""

    def __init__(self, *arguments: Any, values: list[Any], **options: Any) -> None:
        self.values = values
        labels = (value if isinstance(value, str) else json.dumps(value) for value in values)
        super().__init__(*arguments, choices=[("", ""), *enumerate(labels)], **options)

    def to_json(self, value: str) -> Any:
        return self.values[int(value)] if value else None


class ArgumentsForm(DocumentForm):
    def __init__(self, *arguments: Any, schema: dict[str, Any] | None, **options: Any) -> None:
        """Without a schema, the arguments are typed as JSON."""
        self.schema = schema
        super().__init__(*arguments, **options)

    def adjust(self) -> None:
        if self.schema is None or len(self.schema.get("properties", {})) > MAX_FIELDS:
            self.fields["json"] = fields.Json("", "Arguments", placeholder="{}")
            return
        for position, (name, part) in enumerate(self.schema.get("properties", {}).items()):
            required = name in self.schema.get("required", [])
            field = field_for(name, simplified(part, self.schema), required=required)
            if isinstance(field, Verbatim):
                field.initial = self.page.request.GET.get(f"arg.{name}")
            self.fields[f"a{position}"] = field

    def document(self) -> dict[str, Any]:
        if "json" not in self.fields:
            return super().document()
        typed: dict[str, Any] = self.cleaned_data["json"]
        return {} if typed is None else typed


def simplified(part: Any, root: dict[str, Any]) -> dict[str, Any]:
    """One property's schema, through `X or null` and a local reference."""
    if not isinstance(part, dict):
        return {}
    choices = part.get("anyOf")
    if isinstance(choices, list):
        others = [choice for choice in choices if choice != {"type": "null"}]
        if len(others) == 1 and isinstance(others[0], dict):
            part = others[0] | part
    reference = part.get("$ref")
    if isinstance(reference, str) and reference.startswith("#/"):
        target = get_at(root, reference[1:])
        part = target | part if isinstance(target, dict) else part
    if isinstance(types := part.get("type"), list):
        others = [name for name in types if name != "null"]
        part = part | {"type": others[0] if len(others) == 1 else None}
    return dict(part)


def field_for(name: str, part: dict[str, Any], *, required: bool) -> fields.DocumentField:
    kind, description = part.get("type"), str(part.get("description", ""))[:600]
    label = name if required else f"{name} (optional)"
    place = pointer(name), label, description
    options: dict[str, Any] = {"required": required}
    if part.get("default") is not None:
        options["placeholder"] = json.dumps(part["default"], ensure_ascii=False).strip('"')
    if isinstance(part.get("enum"), list):
        return OneOf(*place, values=part["enum"], **options)
    if kind == "boolean":
        return OneOf(*place, values=[True, False], **options)
    if kind == "string":
        return Verbatim(*place, **options)
    if kind == "integer":
        return fields.Number(*place, **options)
    if kind == "array" and get_at(part, "/items/type") == "string":
        return fields.Lines(*place, **{"placeholder": "One a line", **options})
    hint = "A number" if kind == "number" else f"JSON {kind if isinstance(kind, str) else 'value'}"
    field = fields.Json(*place, **{"placeholder": hint, **options})
    field.widget.attrs["rows"] = 1 if kind == "number" else 3
    return field
