"""One entity of a data model as a form. Members that it has no field for are kept."""

from collections.abc import Mapping
from typing import Any

from django import forms

from gateways.console import fields
from gateways.console.forms import DocumentForm
from upstreams.surfaces.configuration import model_of
from upstreams.surfaces.datamodel.entities import PLACEHOLDER
from upstreams.surfaces.datamodel.records import TYPE_CHECKS

INDEXES = {
    "": "None",
    "tag": "Tag: filter and group",
    "text": "Text: search by words",
    "numeric": "Numeric: ranges and sums",
    "vector": "Vector: similarity",
    "geo": "Geo",
}
METRICS = {"cosine": "Cosine", "euclidean": "Euclidean", "dot_product": "Dot product"}
SEPARATOR_RULES = {
    "": "Are records if they hold that id",
    "true": "Are all records",
    "false": "Are all sub-keys, and left out",
}
TAG, TEXT, VECTOR = (("index", kind) for kind in ("tag", "text", "vector"))


class Real(fields.DocumentField, forms.FloatField):
    pass


class AnyCase(fields.Select):
    def from_json(self, value: str) -> str:
        return value.lower()


class YesOrNo(fields.Select):
    """A boolean that may be left unset."""

    def from_json(self, value: bool) -> str:
        return str(value).lower()

    def to_json(self, value: str) -> bool | None:
        return value == "true" if value else None


class FieldForm(DocumentForm):
    """A field has at most one index, so the form treats `redis_indices` as that one object."""

    name = fields.Line("/name", "Name")
    type = fields.Select("/type", "Type")
    index = AnyCase("/redis_indices/type", "Index", choices=INDEXES)
    description = fields.Line("/description", "Description")
    allowed = fields.Lines("/allowed_values", "Allowed values", placeholder="Any", when=TAG)
    weight = Real("/redis_indices/weight", "Weight", placeholder="1", when=TEXT)
    dimensions = fields.Number("/redis_indices/vector_dim", "Dimensions", when=VECTOR)
    metric = AnyCase("/redis_indices/distance_metric", "Distance", choices=METRICS, when=VECTOR)
    source = fields.Line("/redis_indices/source_field", "Embeds the field", when=VECTOR)
    model = fields.Line("/redis_indices/embedding_model", "Embedding model", when=VECTOR)
    no_stem = fields.Toggle("/redis_indices/no_stem", "Exact word forms only", off=None, when=TEXT)
    is_key = fields.Toggle("/is_key_component", "Part of the key", off=None)

    def __init__(self, data: Any = None, *, stored: dict[str, Any], **options: Any) -> None:
        [index] = stored.get("redis_indices") or [{}]
        super().__init__(data, stored=stored | {"redis_indices": index}, **options)

    def adjust(self) -> None:
        types = [*TYPE_CHECKS, "any", self.stored.get("type", "any")]
        self.set_choices("type", dict(zip(types, types, strict=True)).items())
        self.fields["allowed"].widget.attrs["rows"] = 1

    def document(self) -> dict[str, Any]:
        field = super().document()
        index = field.pop("redis_indices")
        return field | ({"redis_indices": [index]} if "type" in index else {})

    def add_faults(self, faults: Mapping[str, str]) -> None:
        inner = {place.replace("indices/0", "indices"): text for place, text in faults.items()}
        super().add_faults(inner)


class RelationshipForm(DocumentForm):
    name = fields.Line("/name", "Name", placeholder="placed_by")
    source = fields.Line("/source_field", "Field that holds the id", placeholder="customer_id")
    target = fields.Line("/target", "Target entity")
    description = fields.Line("/description", "Description")

    def adjust(self) -> None:
        self.fields["target"].widget.attrs["placeholder"] = ", ".join(model_of(self.page.object))


class EntityForm(DocumentForm):
    name = fields.Line("/name", "Name", "Tools are named after it.", placeholder="Order")
    description = fields.Line("/description", "Description", "Agents read it to choose a tool.")
    template = fields.Line("/redis_key_template", "Key template", placeholder="order:{id}")
    separator = YesOrNo(
        "/ids_hold_separator",
        "Keys with a further separator",
        "Such as order:1:items, under the template order:{id}.",
        choices=SEPARATOR_RULES,
    )
    stored_as = AnyCase("/document_type", "Stored as", choices={"json": "JSON", "hash": "Hash"})
    columns = fields.Rows(
        "/fields",
        "Fields",
        "Agents see only these fields. Remove any that they should not.",
        form=FieldForm,
        add="Add a field",
    )
    secret = fields.Checkboxes(
        "", "Fields that look secret", "Left out unless ticked. Agents see those that you tick."
    )
    relationships = fields.Rows(
        "/relationships", "Relationships", form=RelationshipForm, add="Add a relationship"
    )

    def __init__(self, data: Any = None, *, stored: dict[str, Any], **options: Any) -> None:
        entity = dict(stored)
        self._proposed_secrets = entity.pop("secret_fields", []) if data is None else []
        super().__init__(data, stored=entity, **options)

    def adjust(self) -> None:
        """A ticked box brings its field's name and type back, since the sample is not kept."""
        offered = [f"{each['name']}:{each['type']}" for each in self._proposed_secrets]
        if choices := self["secret"].data if self.is_bound else offered:
            self.set_choices("secret", [(each, each.partition(":")[0]) for each in choices])
        else:
            del self.fields["secret"]

    def document(self) -> dict[str, Any]:
        entity = super().document()
        in_key = PLACEHOLDER.findall(entity.get("redis_key_template", ""))
        for name, _, kind in (each.partition(":") for each in self.cleaned_data.get("secret", ())):
            key = {"is_key_component": True} if name in in_key else {}
            entity["fields"].append({"name": name, "type": kind} | key)
        return entity
