"""One record of a file: its request document, its secrets, and the line of each fault."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from gateway_project.config_as_code.yaml_io import Fault, Node
from gateways.core.errors import InvalidData, Problem
from gateways.core.json_pointer import pointer, pointer_steps
from gateways.validation import invalid_data

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
SWITCH_WORDS = {"yes": True, "on": True, "no": False, "off": False}


class Reference(NamedTuple):
    name: str
    pointer: str
    read: bool


@dataclass
class FileContext:
    """What the entries of one file share."""

    # None over REST and in the console, where a reference must not read the server's variables.
    environment: Mapping[str, str] | None
    faults: list[Fault] = field(default_factory=list)


@cache
def serializer_of(document: type[serializers.Serializer[Any]]) -> serializers.Serializer[Any]:
    """A shared instance, for reading fields and serializing records: creating one is slow."""
    return document()


class FileEntry:
    def __init__(self, node: Node, place: str, context: FileContext) -> None:
        self.node, self.place, self.context = node, place, context
        self.members = node.value if isinstance(node.value, dict) else {}
        self.unresolved: list[Fault] = []
        self.references: list[Reference] = []

    def fault_at(self, place: str, detail: str) -> Fault:
        """A fault on the line of this JSON Pointer, or of its nearest ancestor in the file."""
        node = self.node
        for step in pointer_steps(place):
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[step]
            elif isinstance(node.value, list) and step.isdigit() and int(step) < len(node.value):
                node = node.value[int(step)]
            else:
                break
        return Fault(node.line, self.place + place, detail)

    def add_fault(self, place: str, detail: str) -> None:
        self.context.faults.append(self.fault_at(place, detail))

    @contextmanager
    def collect_faults(self) -> Iterator[None]:
        """Record a validation error and continue, so that one answer lists every fault."""
        try:
            yield
        except (InvalidData, ValidationError) as error:
            invalid = error if isinstance(error, InvalidData) else invalid_data(error.detail)
            # A missing secret is blamed on its own member, or on one beside it.
            causes = {each.pointer.rpartition("/")[0]: each.detail for each in self.unresolved}
            for place, detail in invalid.faults.items():
                cause = causes.get((self.place + place).rpartition("/")[0], "")
                self.add_fault(place, f"{detail} {cause}".strip())
        except Problem as problem:
            if problem.status == 503:
                raise
            self.add_fault("", problem.detail)

    def text(self, name: str) -> str:
        node = self.members.get(name)
        return node.value if node and isinstance(node.value, str) and not node.is_null else ""

    def has(self, name: str) -> bool:
        return name in self.members and not self.members[name].is_null

    def entries(self, name: str) -> list["FileEntry"]:
        items = self.members[name].value if self.has(name) else []
        if not isinstance(items, list):
            self.add_fault(pointer(name), "Must be a list: start each item with a hyphen.")
            return []
        found = [
            FileEntry(item, self.place + pointer(name, index), self.context)
            for index, item in enumerate(items)
        ]
        for entry in found:
            if not isinstance(entry.node.value, dict):
                entry.add_fault("", "Must be a mapping.")
        return [entry for entry in found if isinstance(entry.node.value, dict)]

    def document(self, schema: type[serializers.Serializer[Any]], *others: str) -> dict[str, Any]:
        """The entry as a REST request body, without the members named in `others`."""
        own = {name: node for name, node in self.members.items() if name not in others}
        return dict(self.to_json(Node(self.node.line, own), serializer_of(schema), ""))

    def to_json(self, node: Node, expected: Any, place: str) -> Any:
        child = getattr(expected, "child", None)
        if isinstance(node.value, list):
            items = enumerate(node.value)
            return [self.to_json(item, child, f"{place}/{index}") for index, item in items]
        if isinstance(node.value, dict):
            fields = getattr(expected, "fields", {})
            members = {
                name: self.to_json(member, fields.get(name, child), place + pointer(name))
                for name, member in node.value.items()
            }
            return {name: value for name, value in members.items() if value is not ...}
        if node.is_null:
            return {} if isinstance(expected, serializers.DictField) else None
        if isinstance(expected, serializers.CharField):
            return self.secret(node.value, place) if expected.write_only else node.value
        if isinstance(expected, serializers.BooleanField) and node.is_bare:
            return SWITCH_WORDS.get(node.value.lower(), node.scalar())
        return node.scalar()

    def secret(self, written: str, place: str) -> Any:
        """Expand a secret's references. Returns `...` to omit it, which keeps the stored one."""
        if "${" in REFERENCE.sub("", written):
            self.add_fault(
                place, "Write a reference as ${NAME}, of letters, digits and underscores."
            )
        environment = self.context.environment
        names = dict.fromkeys(REFERENCE.findall(written))
        unset = [name for name in names if not (environment or {}).get(name)]
        self.references += [Reference(name, place, read=not unset) for name in names]
        if not unset:
            return REFERENCE.sub(lambda found: (environment or {})[found[1]], written)
        why = "is read only by the command line" if environment is None else "is not set"
        self.unresolved.append(self.fault_at(place, f"${{{unset[0]}}} {why}."))
        return ...
