"""Reading and moving JSON Schemas. Nothing here fetches a reference."""

import copy
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from gateways.core.json_pointer import pointer_steps

Schema = dict[str, Any]

NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
PLAIN_DATA = {"const", "default", "enum", "example", "examples"}
STAYS_AT_ROOT = ("$schema", "$id", "$defs", "definitions")


def subschemas(root: Any) -> Iterator[Schema]:
    """Every schema within `root`, itself included, but no example that looks like one."""
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending.extend(node)
        elif isinstance(node, dict):
            yield node
            for keyword, value in node.items():
                if keyword in NAMED_SCHEMAS and isinstance(value, dict):
                    pending.extend(value.values())
                elif keyword not in PLAIN_DATA:
                    pending.append(value)


def unresolved_references(root: Schema) -> list[str]:
    nodes = list(subschemas(root))
    resources = {"": root} | {
        name.rstrip("#"): node for node in nodes if isinstance(name := node.get("$id"), str)
    }
    anchors = {str(node.get(key)) for node in nodes for key in ("$anchor", "$dynamicAnchor")}

    def resolves(reference: str) -> bool:
        address, _, fragment = reference.partition("#")
        if reference in resources:
            return True
        candidates = [node for name, node in resources.items() if name.endswith(address)]
        if fragment and not fragment.startswith("/"):
            return bool(candidates) and fragment in anchors
        return any(points_into(node, unquote(fragment)) for node in candidates)

    references = (node.get("$ref") for node in nodes)
    return [ref for ref in references if isinstance(ref, str) and not resolves(ref)]


def points_into(node: Any, pointer: str) -> bool:
    for step in pointer_steps(pointer):
        try:
            node = node[int(step)] if isinstance(node, list) else node[step]
        except (LookupError, TypeError, ValueError):
            return False
    return True


def relocated(schema: Schema, pointer: str) -> tuple[Schema, Schema]:
    """Prepare a schema to sit at `pointer` inside a new root.

    Returns the moved schema, its local references re-pointed, and the members that the new
    root must take over.
    """
    moved = copy.deepcopy(schema)
    own_address = str(moved.get("$id", "")).rstrip("#")
    nested_resources = [node for node in subschemas(moved) if node is not moved and "$id" in node]
    self_contained = {id(inner) for node in nested_resources for inner in subschemas(node)}
    for node in subschemas(moved):
        if id(node) in self_contained or not isinstance(node.get("$ref"), str):
            continue
        address, _, target = node["$ref"].partition("#")
        is_local = address in ("", own_address) and target[:1] in ("", "/")
        if is_local and not unquote(target).startswith(("/$defs/", "/definitions/")):
            node["$ref"] = f"#{pointer}{target}"
    return moved, {name: moved.pop(name) for name in STAYS_AT_ROOT if name in moved}
