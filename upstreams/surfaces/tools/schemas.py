"""The pieces of the generated tools' input schemas."""

from typing import Any

from upstreams.surfaces.datamodel.entities import DataModel, Entity, Field

DEFAULT_LIMIT = 10
MAX_LIMIT = 100
MAX_CONDITIONS = 16

Schema = dict[str, Any]

QUERY: Schema = {"type": "string", "minLength": 1, "maxLength": 1000}
MATCH_MODE: Schema = {
    "type": "string",
    "enum": ["any", "all", "phrase"],
    "default": "any",
    "description": "Match any of the words, all of them, or the words in this order.",
}
PAGING: Schema = {
    "limit": {
        "type": "integer",
        "minimum": 1,
        "default": DEFAULT_LIMIT,
        "description": f"A page holds at most {MAX_LIMIT}.",
    },
    "offset": {"type": "integer", "minimum": 0, "maximum": 2**31, "default": 0},
}
TOP_K: Schema = {
    "k": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_LIMIT,
        "default": DEFAULT_LIMIT,
        "description": "How many of the best matches to return.",
    }
}


def object_schema(properties: Schema, *required: str) -> Schema:
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return schema | ({"required": list(required)} if required else {})


def enum_schema(names: list[str], description: str = "") -> Schema:
    schema = {"type": "string", "enum": list(dict.fromkeys(names))}
    return schema | ({"description": description} if description else {})


def field_choice(fields: list[Field], *, explain: bool = True) -> Schema:
    notes = []
    for field in fields if explain else ():
        allowed = field.allowed_values and f"(one of: {', '.join(field.allowed_values)})"
        if note := " ".join(filter(None, [field.description, allowed or ""])):
            notes.append(f"{field.name}: {note}")
    notes += [f"{field.name} is redacted, and cannot be used" for field in fields if field.redacted]
    return enum_schema([field.name for field in fields], "; ".join(notes))


def conditions(*entities: Entity) -> Schema:
    """The condition lists that these entities have fields for."""

    def condition_list(kind: str, description: str, others: Schema, *required: str) -> Schema:
        if not (fields := [field for entity in entities for field in entity.indexed(kind)]):
            return {}
        choice = field_choice(fields, explain=len(entities) == 1)
        return {
            f"{kind}_conditions": {
                "type": "array",
                "maxItems": MAX_CONDITIONS,
                "description": f"{description} Every condition must hold.",
                "items": object_schema({"field": choice, **others}, "field", *required),
            }
        }

    tag = {
        "value": {"type": "string", "description": 'For a boolean field, "true" or "false".'},
        "exclude": {"type": "boolean", "description": "Select all the other records."},
    }
    bounds = {"min_value": {"type": "number"}, "max_value": {"type": "number"}}
    return condition_list("tag", "Whole values, in any case.", tag, "value") | condition_list(
        "numeric", "Inclusive ranges.", bounds
    )


def sorting(entity: Entity) -> Schema:
    if not (fields := entity.indexed("numeric")):
        return {}
    return {
        "sort_by": field_choice(fields, explain=False),
        "sort_order": enum_schema(["asc", "desc"]) | {"default": "asc"},
    }


def grouping(entity: Entity) -> Schema:
    timeout = {"type": "integer", "minimum": 1, "description": "Give up after this long."}
    tags = entity.indexed("tag")
    groups = {"group_by": field_choice(tags, explain=False), **PAGING} if tags else {}
    return groups | {"timeout_ms": timeout}


def relationship_choice(model: DataModel) -> Schema | None:
    declared = [
        (entity, each) for entity in model.values() for each in entity.relationships.values()
    ]
    notes = [
        f"{each.name}: from {entity.name} to {each.target}. {each.description}".strip()
        for entity, each in declared
    ]
    return enum_schema([each.name for _, each in declared], " ".join(notes)) if declared else None


def record_set(model: DataModel) -> Schema:
    properties = {"entity": enum_schema(list(model)), **conditions(*model.values())}
    if any(entity.indexed("text") for entity in model.values()):
        properties |= {"text_query": QUERY, "text_match_mode": MATCH_MODE}
    if relationships := relationship_choice(model):
        properties["expand_to"] = relationships
    description = "All records of an entity that meet the conditions, or those they point to."
    return object_schema(properties, "entity") | {"description": description}
