"""Parse a data model's JSON into a `DataModel`, or report all of its faults."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from upstreams.surfaces.datamodel.entities import (
    DataModel,
    Entity,
    Field,
    KeyTemplate,
    Link,
    Relationship,
)

MAX_MODEL_BYTES = 1 << 20
MAX_ENTITIES = 200
MAX_INDEXED_FIELDS = 100
MAX_RELATIONSHIPS = 100
MAX_VECTOR_DIM = 32768
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,99}")
OPTIONAL_TYPE = re.compile(r"Optional\[(.+)\]|(.+)\|None")
TYPES_BY_INDEX = {
    "text": ("str",),
    "tag": ("str", "bool", "list[str]"),
    "numeric": ("int", "float", "timestamp"),
    "vector": ("list[float]",),
    "geo": ("geo",),
}
JSON_NAMES = {str: "a string", bool: "true or false", int: "a whole number", list: "an array"}


class InvalidModel(ValueError):
    def __init__(self, faults: list[tuple[str, str]]) -> None:
        self.faults = faults  # (JSON Pointer within the model, what is wrong)


@dataclass
class Node:
    """An object of the model. Reading a bad member notes a fault and gives the default."""

    members: dict[str, Any]
    pointer: str
    faults: list[tuple[str, str]]

    def fault(self, member: str, detail: str) -> None:
        self.faults.append((f"{self.pointer}/{member}", detail))

    def has(self, member: str) -> bool:
        return self.members.get(member) is not None

    def optional(self, member: str, kind: type, default: Any = None) -> Any:
        if type(self.members.get(member)) is kind:
            return self.members[member]
        if self.has(member):
            self.fault(member, f"Must be {JSON_NAMES[kind]}.")
        return default

    def required(self, member: str, kind: type) -> Any:
        if not self.has(member):
            self.fault(member, "This member is required.")
        return self.optional(member, kind)

    def choice(self, member: str, *choices: str) -> str:
        """One of `choices`, in any case. The first is the default."""
        chosen: str = self.optional(member, str, choices[0]).lower()
        if chosen not in choices:
            self.fault(member, f"Must be one of {', '.join(choices)}.")
        return chosen

    def children(self, member: str, *, required: bool = False) -> Iterator["Node"]:
        items = self.required(member, list) if required else self.optional(member, list)
        if required and items == []:
            self.fault(member, "Must hold at least one entry.")
        for position, item in enumerate(items or ()):
            if isinstance(item, dict):
                yield Node(item, f"{self.pointer}/{member}/{position}", self.faults)
            else:
                self.fault(f"{member}/{position}", "Must be an object.")

    def named_children(
        self, member: str, *, required: bool = False, fold: Callable[[str], str] = str
    ) -> Iterator[tuple[str, "Node"]]:
        seen = set()
        for child in self.children(member, required=required):
            child.refuse_access_rules()
            name = child.required("name", str)
            if name is not None and not NAME.fullmatch(name):
                child.fault("name", "Use up to 100 letters, digits and _, with no digit first.")
            elif name and fold(name) in seen:
                child.fault("name", "An earlier entry has this name.")
            seen.add(fold(name or ""))
            yield name or "", child

    def refuse_access_rules(self) -> None:
        if self.has("acl_field_mappings"):
            self.fault("acl_field_mappings", "A Surface has no row-level access; remove this.")


def parse_model(document: object) -> DataModel:
    if not isinstance(document, dict):
        raise InvalidModel([("", "Must be an object.")])
    if len(msgspec.json.encode(document)) > MAX_MODEL_BYTES:
        raise InvalidModel([("", "A data model may be at most 1 MiB.")])
    root = Node(document, "", [])
    root.refuse_access_rules()
    root.optional("title", str)
    root.optional("description", str)
    nodes = list(root.named_children("entities", required=True, fold=str.lower))
    if len(nodes) > MAX_ENTITIES:
        raise InvalidModel([("/entities", f"A model may have at most {MAX_ENTITIES} entities.")])

    entities = [(read_entity(name, node), node) for name, node in nodes]
    check_prefixes(entities)
    model = {entity.name: entity for entity, _ in entities}
    for entity, node in entities:
        entity.relationships.update(read_relationships(node, entity, model))
    if root.faults:
        raise InvalidModel(root.faults)
    return model


def read_entity(name: str, node: Node) -> Entity:
    nodes = list(node.named_children("fields", required=True))
    sources = {name for name, child in nodes if field_type(child.members.get("type")) == "str"}
    fields = {name: read_field(name, child, sources) for name, child in nodes}
    if sum(field.index is not None for field in fields.values()) > MAX_INDEXED_FIELDS:
        node.fault("fields", f"An entity may have at most {MAX_INDEXED_FIELDS} indexed fields.")
    template = KeyTemplate(f"{name.lower()}:{{id}}")
    if (text := node.optional("redis_key_template", str)) is not None:
        template = KeyTemplate(text)
        if fault := template_fault(template, fields):
            node.fault("redis_key_template", fault)
    is_hash = node.choice("document_type", "json", "hash") == "hash"
    description = node.optional("description", str, "")
    ids_hold_separator = node.optional("ids_hold_separator", bool)
    return Entity(name, template, is_hash, fields, {}, description, ids_hold_separator)


def template_fault(template: KeyTemplate, fields: dict[str, Field]) -> str | None:
    if not template.prefix or not template.placeholders:
        return "Needs a fixed prefix and then a placeholder, as in order:{id}."
    if not template.text.isprintable():
        return "Must not hold control characters."
    has_one_key = sum(field.is_key_component for field in fields.values()) == 1
    if set(template.placeholders) - set(fields) - ({"id"} if has_one_key else set()):
        return "Each placeholder must name a field; {id} may stand for the only key component."
    return None


def check_prefixes(entities: list[tuple[Entity, Node]]) -> None:
    for position, (entity, node) in enumerate(entities):
        prefix = entity.template.prefix
        for other_position, (other, _) in enumerate(entities):
            theirs = other.template.prefix
            is_at_fault = prefix != theirs or other_position < position
            if theirs and is_at_fault and prefix.startswith(theirs):
                detail = f"The prefix starts with that of entity {other_position}"
                node.fault("redis_key_template", f"{detail}, so their keys cannot be told apart.")
                break


def field_type(declared: object) -> str:
    """Any field may be absent, so `str | None` and `Optional[str]` are just `str`."""
    text = str(declared).replace(" ", "")
    optional = OPTIONAL_TYPE.fullmatch(text)
    return (optional[1] or optional[2]) if optional else text


def read_field(name: str, node: Node, text_sources: set[str]) -> Field:
    field = Field(
        name,
        field_type(node.required("type", str) or ""),
        description=node.optional("description", str, ""),
        is_key_component=node.optional("is_key_component", bool, False),
    )
    indices = list(node.children("redis_indices"))
    if len(indices) > 1:
        node.fault("redis_indices", "A field takes one index; store the value twice for two.")
    if indices:
        field = with_index(field, indices[0], text_sources)
    if (allowed := node.optional("allowed_values", list)) is None:
        return field
    if field.index != "tag":
        node.fault("allowed_values", "Only a field with a tag index takes this.")
    elif not are_allowed_values(allowed):
        node.fault(
            "allowed_values", "Give 1 to 128 distinct, non-blank strings of 256 bytes or less."
        )
    return replace(field, allowed_values=tuple(allowed))


def are_allowed_values(values: list[Any]) -> bool:
    usable = {v for v in values if isinstance(v, str) and v.strip() and len(v.encode()) <= 256}
    return 1 <= len(usable) == len(values) <= 128


def with_index(field: Field, node: Node, text_sources: set[str]) -> Field:
    if node.required("type", str) is None:
        return field
    kind = node.choice("type", *TYPES_BY_INDEX)
    if field.type and field.type not in (types := TYPES_BY_INDEX.get(kind, (field.type,))):
        node.fault("type", f"A {kind} index takes a field of type {' or '.join(types)}.")
    field = replace(field, index=kind)
    if kind == "vector":
        return with_vector_index(field, node, text_sources)
    for member in filter(node.has, ("source_field", "embedding_model")):
        node.fault(member, "Only a vector index takes this.")
    if kind != "text":
        return field
    weight = node.members["weight"] if node.has("weight") else 1
    if type(weight) not in (int, float) or not 0 <= weight <= 1e6:
        node.fault("weight", "Must be a number from 0 to 1,000,000.")
        return field
    return replace(field, weight=float(weight), no_stem=node.optional("no_stem", bool, False))


def with_vector_index(field: Field, node: Node, text_sources: set[str]) -> Field:
    dimensions = node.required("vector_dim", int)
    if dimensions is not None and not 1 <= dimensions <= MAX_VECTOR_DIM:
        node.fault("vector_dim", f"Must be from 1 to {MAX_VECTOR_DIM}.")
    source = node.optional("source_field", str)
    if source is not None and source not in text_sources:
        node.fault("source_field", "Must name a str field of this entity.")
    return replace(
        field,
        vector_dim=dimensions,
        distance_metric=node.choice("distance_metric", "cosine", "euclidean", "dot_product"),
        source_field=source,
        embedding_model=node.optional("embedding_model", str),
    )


def read_relationships(node: Node, entity: Entity, model: DataModel) -> dict[str, Relationship]:
    relationships = {}
    for name, child in node.named_children("relationships"):
        target, source = child.required("target", str), child.required("source_field", str)
        description = child.optional("description", str, "")
        if source is not None and source not in entity.fields:
            child.fault("source_field", "Must name a field of this entity.")
        if target in model:
            link = Link(source, model[target].template)
            relationships[name] = Relationship(name, target, link, description)
        elif target is not None:
            child.fault("target", "Must name an entity of this model.")
    if len(relationships) > MAX_RELATIONSHIPS:
        node.fault("relationships", f"An entity may have at most {MAX_RELATIONSHIPS}.")
    return relationships
