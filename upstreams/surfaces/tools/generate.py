"""Generate the tools of a data model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from jsonschema_rs import Draft202012Validator, ValidationError, ValidationErrorKind

from upstreams.surfaces.datamodel.entities import DataModel, Entity, Field
from upstreams.surfaces.tools import plans, schemas
from upstreams.surfaces.tools.plans import Arguments, Plan
from upstreams.surfaces.tools.schemas import PAGING, QUERY, TOP_K, Schema, object_schema


@dataclass(frozen=True)
class GeneratedTool:
    name: str
    description: str
    schema: Schema
    planner: Callable[[Arguments], Plan]
    accepted: Schema | None = None  # if it takes more than `schema` offers

    def definition(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": self.description.strip(),
            "inputSchema": self.schema,
            "annotations": {"readOnlyHint": True, "destructiveHint": False},
        }

    @cached_property
    def _validator(self) -> Draft202012Validator:
        return Draft202012Validator(self.accepted or self.schema)

    def plan(self, arguments: Arguments) -> Plan:
        for error in self._validator.iter_errors(arguments):
            raise plans.invalid(describe_error(error))
        plan = self.planner(arguments)
        plans.refuse_redacted(plan)
        return plan


def describe_error(error: ValidationError) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    place, message = "".join(steps).removeprefix(".") or "arguments", error.message
    if isinstance(error.kind, ValidationErrorKind.Enum):  # its own message names only two options
        message = f"{error.instance!r} is not one of {error.kind.options}"
    return f"{place}: {message if len(message) < 500 else '…' + message[-300:]}"


def generate_tools(model: DataModel) -> dict[str, GeneratedTool]:
    tools = [tool for entity in model.values() for tool in entity_tools(entity)]
    return {tool.name: tool for tool in [*tools, *set_tools(model)]} if model else {}


def names(fields: list[Field]) -> str:
    return ", ".join(field.name for field in fields)


def entity_tools(entity: Entity) -> Iterator[GeneratedTool]:
    name, slug, about = entity.name, entity.name.lower(), entity.description
    page = schemas.sorting(entity) | PAGING
    if any(field.is_key_component for field in entity.fields.values()):
        yield GeneratedTool(
            f"get_{slug}_by_id",
            f"Get one {name} record by its id, or null if there is none. {about}",
            object_schema({"id": id_schema(entity)}, "id"),
            partial(plans.lookup, entity),
            # A record may have given its id as a number, whatever the model says.
            accepted=object_schema({"id": {"type": ["string", "number"], "minLength": 1}}, "id"),
        )
    if fields := entity.indexed("tag", "numeric"):
        yield GeneratedTool(
            f"filter_{slug}",
            f"Find {name} records by {names(fields)}. Needs at least one condition. {about}",
            object_schema(schemas.conditions(entity) | page),
            partial(plans.filtered_page, entity),
        )
    if fields := entity.indexed("text"):
        described = "; ".join(f"{f.name}: {f.description}" for f in fields if f.description)
        query = QUERY | {"description": f"Plain words, with no operators. {described}".strip()}
        yield GeneratedTool(
            f"search_{slug}_by_text",
            f"Search {name} records for words in {names(fields)}, best match first. {about}",
            object_schema({"query": query, "match_mode": schemas.MATCH_MODE, **page}, "query"),
            partial(plans.page, entity),
        )
    yield GeneratedTool(
        f"list_{slug}",
        f"List all {name} records, a page at a time. {about}",
        object_schema(page),
        partial(plans.page, entity),
    )
    yield from aggregate_tools(entity)
    for field in entity.indexed("vector"):
        yield from vector_tools(entity, field)


def is_id(entity: Entity, field: Field) -> bool:
    return field.name == "id" or (field.is_key_component and not entity.template.is_composite)


def id_schema(entity: Entity) -> Schema:
    template = entity.template
    part = template.text.removeprefix(template.prefix) if template.is_composite else None
    part = part or f"{{{template.placeholders[0]}}}"
    description = f"A record's id, its whole key, or the part {part} of {template.text}."
    is_number = any(f.type == "int" for f in entity.fields.values() if is_id(entity, f))
    kind = ["string", "integer"] if is_number else "string"
    return {"type": kind, "minLength": 1, "description": description}


def aggregate_tools(entity: Entity) -> Iterator[GeneratedTool]:
    name, slug, about = entity.name, entity.name.lower(), entity.description
    shared = schemas.conditions(entity) | schemas.grouping(entity)
    counting = {"function": schemas.enum_schema(["count"])}
    if fields := entity.indexed("tag", "numeric"):
        counting = {
            "function": schemas.enum_schema(
                ["count", "count_distinct"], "count_distinct needs field."
            ),
            "field": schemas.field_choice(fields, explain=False),
        }
    yield GeneratedTool(
        f"count_{slug}",
        f"Count {name} records or a field's distinct values, in all or per group. {about}",
        object_schema(counting | shared, "function"),
        partial(plans.aggregate, entity),
    )
    if fields := entity.indexed("numeric"):
        summing = {
            "field": schemas.field_choice(fields),
            "function": schemas.enum_schema(["sum", "avg", "min", "max"]),
        }
        yield GeneratedTool(
            f"summarize_{slug}",
            f"Sum, average, minimum or maximum of {names(fields)} over {name} records, "
            f"in all or per group. {about}",
            object_schema(summing | shared, "field", "function"),
            partial(plans.aggregate, entity),
        )


def vector_tools(entity: Entity, field: Field) -> Iterator[GeneratedTool]:
    stem = f"search_{entity.name.lower()}_by_{field.name}"
    about = f"{entity.description} {field.description}"
    options = TOP_K | schemas.conditions(entity)
    if not field.source_field:
        size = {"minItems": field.vector_dim, "maxItems": field.vector_dim}
        vector = {"type": "array", **size, "items": {"type": "number"}}
        yield GeneratedTool(
            f"{stem}_similarity",
            f"Find the {entity.name} records whose {field.name} is nearest to a vector. {about}",
            object_schema({"vector": vector, **options}, "vector"),
            partial(plans.vector_search, entity, field, False),
        )
        return
    schema = object_schema({"query": QUERY | {"pattern": r"\S"}, **options}, "query")
    yield GeneratedTool(
        f"{stem}_semantic",
        f"Find the {entity.name} records whose {field.source_field} is closest in meaning to a "
        f"query. {about}",
        schema,
        partial(plans.vector_search, entity, field, False),
    )
    if fields := entity.indexed("text"):
        yield GeneratedTool(
            f"{stem}_hybrid",
            f"Find {entity.name} records by the meaning of {field.source_field} and the words in "
            f"{names(fields)} together. {about}",
            schema,
            partial(plans.vector_search, entity, field, True),
        )


def set_tools(model: DataModel) -> Iterator[GeneratedTool]:
    one_set = schemas.record_set(model)
    sets = {"type": "array", "minItems": 2, "maxItems": 8, "items": one_set}
    for operator, meaning in (
        ("INTERSECT", "in every one of the sets"),
        ("UNION", "in any of the sets"),
        ("EXCEPT", "in the first set and in none of the others"),
    ):
        yield GeneratedTool(
            f"{operator.lower()}_results",
            f"Get the keys of the records that are {meaning}. All sets must end on one entity.",
            object_schema({"sets": sets, **PAGING}, "sets"),
            partial(plans.combination, model, operator),
        )
    relationship = schemas.relationship_choice(model) or {"type": "string"}
    yield GeneratedTool(
        "expand_results",
        "Follow a relationship from every record of a set, and get the related records.",
        object_schema(
            {"set": one_set, "relationship": relationship, **PAGING}, "set", "relationship"
        ),
        partial(plans.expansion, model),
    )
