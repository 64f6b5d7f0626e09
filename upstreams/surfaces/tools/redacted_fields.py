"""A Surface's tools under its redaction paths.

All tools of an entity read the same records, so a path on one applies to all. The fields that it
selects are marked as redacted, so that their values cannot leak as groups, aggregates, ids or the
outcome of a filter.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from upstreams.models import Upstream
from upstreams.redaction.paths import compile_paths
from upstreams.redaction.results import selects
from upstreams.redaction.values import DOCUMENT, REDACTED, Redactor
from upstreams.surfaces.configuration import parse_stored_model
from upstreams.surfaces.datamodel.entities import DataModel, Entity
from upstreams.surfaces.tools.generate import GeneratedTool, entity_tools, generate_tools, set_tools

RECORD_PLACES: tuple[list[str], ...] = ([], ["results"])  # in a lookup's answer, and in a page


def tools_of(upstream: Upstream) -> dict[str, GeneratedTool]:
    policies = upstream.tool_policies
    redactions = frozenset((n, tuple(policies[n].redact)) for n in upstream.redacted_tools)
    return tools_for(upstream.settings["dataModelJson"], redactions)


@lru_cache(maxsize=256)
def tools_for(
    model_text: str, redactions: frozenset[tuple[str, tuple[str, ...]]]
) -> dict[str, GeneratedTool]:
    model, paths = parse_stored_model(model_text), dict(redactions)
    if not (model and paths):
        return generate_tools(model)

    def paths_of(tools: Iterable[GeneratedTool]) -> set[str]:
        return {path for tool in tools for path in paths.get(tool.name, ())}

    shared = paths_of(set_tools(model))
    guarded = {
        name: with_redaction_paths(entity, sorted(shared | paths_of(entity_tools(entity))))
        for name, entity in model.items()
    }
    redact_references(guarded)
    tools = generate_tools(guarded)
    # A tool's own `$..` paths are left to the pipeline, which has workers for large results.
    for entity in guarded.values():
        for name in paths.keys() & {tool.name for tool in entity_tools(entity)}:
            applied = {path for path in paths[name] if path.startswith("$..")}
            rest = tuple(path for path in entity.record_paths if path not in applied)
            variants = entity_tools(replace(entity, record_paths=rest))
            tools[name] = next(tool for tool in variants if tool.name == name)
    return tools


def with_redaction_paths(entity: Entity, paths: Sequence[str]) -> Entity:
    if not paths:
        return entity
    names = set(selected_names(entity, paths))
    relationships = {
        name: replace(each, redacted=each.link.source_field in names)
        for name, each in entity.relationships.items()
    }
    return with_redacted(replace(entity, relationships=relationships), names, paths)


def with_redacted(entity: Entity, names: set[str], paths: Iterable[str]) -> Entity:
    id_is_the_key = "id" not in entity.fields or "id" in entity.key_fields
    keys_redacted = not names.isdisjoint(entity.key_fields) or ("id" in names and id_is_the_key)
    if keys_redacted:
        names = names | {"id"}  # a stored one may repeat the key
    fields = {
        name: replace(field, redacted=True, allowed_values=()) if name in names else field
        for name, field in entity.fields.items()
    }
    return replace(
        entity,
        fields=fields,
        keys_redacted=entity.keys_redacted or keys_redacted,
        record_paths=(*entity.record_paths, *paths),
    )


def redact_references(model: DataModel) -> None:
    """A field that points to redacted keys repeats them. Its relationship can still be followed."""
    pending = True
    while pending:  # such a field may be part of another key
        pending = False
        for name, entity in model.items():
            names = {
                each.link.source_field
                for each in entity.relationships.values()
                if model[each.target].keys_redacted
                and not entity.fields[each.link.source_field].redacted
            }
            if names:
                model[name] = with_redacted(entity, names, (f"$.{each}" for each in sorted(names)))
                pending = True


def redact_record(paths: tuple[str, ...], record: dict[str, Any]) -> dict[str, Any]:
    """Each path counts both as written for a lookup's answer and as written for a page."""
    if not paths:
        return record
    compiled = compile_paths(paths)
    results = compiled.member(compiled.root, "results")
    state = compiled.root | compiled.item(results) | results & compiled.final
    blanked = Redactor(compiled).value(record, state, DOCUMENT, None)
    return record if blanked is record else dict.fromkeys(record, REDACTED)


def selected_names(entity: Entity, paths: Sequence[str]) -> Iterator[str]:
    lists = {name for name, field in entity.fields.items() if field.type.startswith("list")}
    for name in {"id", *entity.fields}:
        item = [""] if name in lists else []  # any one, for a path such as `$..labels[*]`
        if any(selects(paths, [*place, name, *item]) for place in RECORD_PLACES):
            yield name
