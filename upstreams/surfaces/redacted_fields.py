"""A Surface's tools under its redaction paths.

Paths blank a field in records. Here the tools learn which fields those are, so that they give the
values away in no other form: as groups, figures, ids, or the outcome of a filter.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from upstreams.models import Upstream
from upstreams.redaction import selects
from upstreams.surfaces.configuration import parsed
from upstreams.surfaces.datamodel import Entity
from upstreams.surfaces.tools import Tool, entity_tools, generate_tools, set_tools

RECORD_PLACES: tuple[list[str], ...] = ([], ["results"])  # in a lookup's answer, and in a page


def tools_of(upstream: Upstream) -> dict[str, Tool]:
    policies = upstream.tool_policies
    redactions = frozenset((n, tuple(policies[n]["redact"])) for n in upstream.redacted_tools)
    return tools_for(upstream.settings["dataModelJson"], redactions)


@lru_cache(maxsize=256)
def tools_for(
    model_text: str, redactions: frozenset[tuple[str, tuple[str, ...]]]
) -> dict[str, Tool]:
    """A tool that returns one entity's records obeys its own paths, since it shows all else.

    Counts, figures and sets obey those of every tool that reads the entity.
    """
    model, paths = parsed(model_text), dict(redactions)
    if not (model and paths):
        return generate_tools(model)

    def paths_of(tools: Iterable[Tool]) -> list[str]:
        return sorted({path for tool in tools for path in paths.get(tool.name, ())})

    shared, tools, guarded = list(set_tools(model)), {}, {}
    for name, entity in model.items():
        guarded[name] = under_paths(entity, paths_of(chain(entity_tools(entity), shared)))
        for tool in entity_tools(guarded[name]):
            if tool.returns_records:
                own = entity_tools(under_paths(entity, paths_of([tool])))
                tools[tool.name] = next(each for each in own if each.name == tool.name)
            else:
                tools[tool.name] = tool
    return tools | {tool.name: tool for tool in set_tools(guarded)}


def under_paths(entity: Entity, paths: Sequence[str]) -> Entity:
    if not paths:
        return entity
    names = set(selected_names(entity, paths))
    id_is_the_key = "id" not in entity.fields or "id" in entity.key_fields
    keys_redacted = not names.isdisjoint(entity.key_fields) or ("id" in names and id_is_the_key)
    if keys_redacted:
        names.add("id")  # a stored one may repeat the key
    fields = {
        name: replace(field, redacted=True, allowed_values=()) if name in names else field
        for name, field in entity.fields.items()
    }
    return replace(entity, fields=fields, keys_redacted=keys_redacted)


def selected_names(entity: Entity, paths: Sequence[str]) -> Iterator[str]:
    lists = {name for name, field in entity.fields.items() if field.type.startswith("list")}
    for name in {"id", *entity.fields}:
        item = [""] if name in lists else []  # any one, for a path such as `$..labels[*]`
        if any(selects(paths, [*place, name, *item]) for place in RECORD_PLACES):
            yield name
