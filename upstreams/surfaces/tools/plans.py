"""Turn a tool's validated arguments into a plan: a typed description of the query."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from gateways.core.errors import ToolFailure
from upstreams.surfaces.datamodel.entities import DataModel, Entity, Field
from upstreams.surfaces.datamodel.records import INT64, id_text, is_number
from upstreams.surfaces.index.selections import (
    Aggregation,
    Combined,
    Match,
    NumericCondition,
    Order,
    Related,
    Selection,
    TagCondition,
    TextQuery,
    fields_used,
    fold,
)
from upstreams.surfaces.index.words import terms_of, words_of
from upstreams.surfaces.tools.schemas import DEFAULT_LIMIT, MAX_LIMIT

MAX_TERMS = 200

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Lookup:
    entity: Entity
    id: str


@dataclass(frozen=True)
class Page:
    selection: Selection
    order: Order | None
    offset: int
    limit: int

    @property
    def measured(self) -> list[str]:
        return [self.order.field.name] if self.order else []


@dataclass(frozen=True)
class KeySet:
    page: Page
    with_records: bool


@dataclass(frozen=True)
class Aggregate:
    match: Match
    measure: Aggregation
    group_by: Field | None
    offset: int
    limit: int
    timeout_ms: int | None

    @property
    def measured(self) -> list[str]:
        return [field.name for field in (self.measure.field, self.group_by) if field]


@dataclass(frozen=True)
class VectorSearch:
    match: Match
    field: Field
    k: int
    query: str | list[float]  # a text is embedded first
    words: TextQuery | None  # for a hybrid search


Plan = Lookup | Page | KeySet | Aggregate | VectorSearch


def invalid(message: str) -> ToolFailure:
    return ToolFailure("invalid_arguments", message)


def redacted_field_error(entity: Entity, name: str) -> ToolFailure:
    return invalid(f"The field {name} of {entity.name} is redacted, so no query may use it.")


def refuse_redacted(plan: Plan) -> None:
    """Refuse to filter, sort, group or aggregate by a redacted field: it would leak values."""
    match plan:
        case Lookup():
            return
        case (Page() as page) | KeySet(page):
            used = fields_used(page.selection, page.measured, with_links=False)  # see `related`
        case Aggregate():
            used = fields_used(plan.match, plan.measured)
        case VectorSearch():
            used = fields_used(plan.match, [plan.field.name, plan.field.source_field or ""])
    for selected, names in used:
        for field in selected.entity.fields.values():
            if field.redacted and field.name in names:
                raise redacted_field_error(selected.entity, field.name)


def paging(arguments: Arguments) -> tuple[int, int]:
    limit = min(arguments.get("limit", DEFAULT_LIMIT), MAX_LIMIT)
    return int(arguments.get("offset", 0)), int(limit)


def indexed_field(entity: Entity, name: str, kind: str) -> Field:
    field = entity.fields.get(name)
    if field is None or field.index != kind:
        choices = ", ".join(each.name for each in entity.indexed(kind)) or "none"
        raise invalid(f"{entity.name} has no {kind} field {name}. Its {kind} fields: {choices}.")
    return field


def tag_condition(entity: Entity, given: Arguments) -> TagCondition:
    field, folded = indexed_field(entity, given["field"], "tag"), fold(given["value"])
    allowed = field.allowed_values or (("true", "false") if field.type == "bool" else ())
    if allowed and folded not in map(fold, allowed):
        raise invalid(f"The value for {field.name} must be one of: {', '.join(allowed)}.")
    return TagCondition(field, folded, given.get("exclude", False))


def numeric_condition(entity: Entity, given: Arguments) -> NumericCondition:
    field = indexed_field(entity, given["field"], "numeric")

    def bound(number: float | None, to_whole: Any) -> float | None:
        """In the column's own type, so that the database compares exactly as we do."""
        if number is None:
            return None
        if field.type != "int":
            return float(max(-sys.float_info.max, min(number, sys.float_info.max)))
        whole: int = to_whole(number)
        return whole if whole in INT64 else 1e19 if whole > 0 else -1e19

    minimum, maximum = given.get("min_value"), given.get("max_value")
    return NumericCondition(field, bound(minimum, math.ceil), bound(maximum, math.floor))


def text_query(entity: Entity, query: str, mode: str) -> TextQuery:
    if not (fields := entity.indexed("text")):
        raise invalid(f"{entity.name} has no text field to search.")
    if all(field.redacted for field in fields):
        raise redacted_field_error(entity, fields[0].name)
    terms = [tuple(words_of(query))] if mode == "phrase" else terms_of(query)
    if len(terms) > MAX_TERMS:
        raise invalid(f"A query may hold at most {MAX_TERMS} different words.")
    return TextQuery.of(entity, terms, needs_all=mode != "any")


def match(entity: Entity, given: Arguments, query: str | None = None, mode: str = "any") -> Match:
    conditions: tuple[TagCondition | NumericCondition, ...] = (
        *(tag_condition(entity, each) for each in given.get("tag_conditions", ())),
        *(numeric_condition(entity, each) for each in given.get("numeric_conditions", ())),
    )
    return Match(entity, conditions, None if query is None else text_query(entity, query, mode))


def lookup(entity: Entity, arguments: Arguments) -> Lookup:
    return Lookup(entity, id_text(arguments["id"]) or "")


def page(entity: Entity, arguments: Arguments) -> Page:
    found = match(entity, arguments, arguments.get("query"), arguments.get("match_mode", "any"))
    order = None
    if "sort_by" in arguments:
        order = Order(
            entity.fields[arguments["sort_by"]].shape, arguments.get("sort_order") == "desc"
        )
    return Page(found, order, *paging(arguments))


def filtered_page(entity: Entity, arguments: Arguments) -> Page:
    if not (arguments.get("tag_conditions") or arguments.get("numeric_conditions")):
        listing = f"list_{entity.name.lower()}"
        raise invalid(f"Give at least one condition, or use {listing} to see every record.")
    return page(entity, arguments)


def aggregate(entity: Entity, arguments: Arguments) -> Aggregate:
    measure = Aggregation(arguments["function"], entity.fields.get(arguments.get("field", "")))
    if measure.function == "count_distinct" and measure.field is None:
        raise invalid("count_distinct needs a field.")
    group_by = entity.fields.get(arguments.get("group_by", ""))
    timeout_ms = arguments.get("timeout_ms")
    return Aggregate(match(entity, arguments), measure, group_by, *paging(arguments), timeout_ms)


def vector_search(entity: Entity, field: Field, hybrid: bool, arguments: Arguments) -> VectorSearch:
    query = arguments.get("query") or arguments["vector"]
    if isinstance(query, list) and not all(is_number(n) and abs(n) < 1e38 for n in query):
        raise invalid("The vector's numbers must fit 32-bit floats.")
    words = text_query(entity, query, "any") if hybrid else None
    k = int(arguments.get("k", DEFAULT_LIMIT))
    return VectorSearch(match(entity, arguments), field, k, query, words)


def related(model: DataModel, source: Match | Related, name: str) -> Related:
    entity = source.entity
    if (relationship := entity.relationships.get(name)) is None:
        choices = ", ".join(entity.relationships) or "none"
        raise invalid(f"{entity.name} has no relationship {name}. Its relationships: {choices}.")
    if relationship.redacted:
        raise redacted_field_error(entity, relationship.link.source_field)
    return Related(model[relationship.target], source, relationship.link)


def record_set(model: DataModel, given: Arguments) -> Match | Related:
    mode = given.get("text_match_mode", "any")
    found = match(model[given["entity"]], given, given.get("text_query"), mode)
    return related(model, found, given["expand_to"]) if "expand_to" in given else found


def combination(model: DataModel, operator: str, arguments: Arguments) -> KeySet:
    sets = [record_set(model, each) for each in arguments["sets"]]
    if len(ends := sorted({each.entity.name for each in sets})) > 1:
        raise invalid(f"All sets must end on one entity, but these end on {' and '.join(ends)}.")
    selection = Combined(sets[0].entity, operator, sets)
    return KeySet(Page(selection, None, *paging(arguments)), with_records=False)


def expansion(model: DataModel, arguments: Arguments) -> KeySet:
    selection = related(model, record_set(model, arguments["set"]), arguments["relationship"])
    return KeySet(Page(selection, None, *paging(arguments)), with_records=True)
