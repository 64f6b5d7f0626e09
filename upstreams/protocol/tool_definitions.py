"""Tool definitions: their shape, and which of them clients can be given."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Raw, Struct

from gateways.core.errors import printable
from gateways.core.json_pointer import pointer
from gateways.core.json_text import MAX_NESTING, NULL, nests_deeper_than
from upstreams.protocol.param_headers import HeaderMarks
from upstreams.protocol.schemas import unresolved_references

if TYPE_CHECKING:
    from jsonschema_rs import Validator

HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


class Icon(Struct, rename="camel"):
    src: str
    mime_type: str = ""
    sizes: list[str] = []
    theme: Literal["light", "dark"] = "light"


class Definition(Struct, rename="camel"):
    """The members that the gateway reads. Clients get the definition as it was received."""

    name: str
    input_schema: Raw
    output_schema: Raw = NULL
    title: str | None = None
    description: str | None = None
    annotations: dict[str, Any] | None = None
    icons: list[Icon] | None = None
    meta: dict[str, Raw] | None = msgspec.field(default=None, name="_meta")

    @property
    def invalid_annotations(self) -> list[str]:
        types = dict.fromkeys(HINTS, bool) | {"title": str}
        given = self.annotations or {}
        return [name for name in given if not isinstance(given[name], types.get(name, object))]

    @property
    def not_cacheable_reason(self) -> str | None:
        hints = self.annotations or {}
        if any(name in HINTS for name in self.invalid_annotations):
            return "INVALID_ANNOTATION"
        if hints.get("destructiveHint") is True:
            return "DESTRUCTIVE"
        return "NOT_READ_ONLY" if hints.get("readOnlyHint") is False else None


class ObjectSchema(Struct):
    """What clients demand of an input schema before they accept the list that holds it."""

    type: Literal["object"]
    properties: dict[str, dict[str, Raw] | bool] = {}
    required: list[str] = []


class Named(Struct):
    name: Any = None


def read_definitions(tools: str) -> list[Definition]:
    return msgspec.json.decode(tools, type=list[Definition])


def partition_tools(tools: list[Raw]) -> tuple[list[Raw], list[dict[str, str]]]:
    """Split tools into those to publish and those withheld, with the reason.

    Clients refuse a whole list over one bad definition.
    """
    published: dict[str, Raw] = {}
    withheld = []
    for tool in tools:
        name = name_of(tool)
        if reason := fault_in(tool):
            withheld.append({"name": printable(name), "reason": printable(reason)})
        elif name not in published:
            published[name] = tool
        elif published[name] != tool:
            withheld.append({"name": printable(name), "reason": "An earlier tool has this name."})
    return [published[name] for name in sorted(published)], withheld


def name_of(tool: Raw) -> str:
    try:
        name = msgspec.json.decode(tool, type=Named).name
    except msgspec.ValidationError:
        name = None
    return name if isinstance(name, str) else "(unnamed)"


def fault_in(tool: Raw) -> str | None:
    if nests_deeper_than(bytes(tool), MAX_NESTING):
        return f"The definition is nested more than {MAX_NESTING} levels deep."
    part = "definition"
    try:
        definition = msgspec.json.decode(tool, type=Definition)
        if not 0 < len(definition.name) <= 512 or "\0" in definition.name:
            return "The name must have 1-512 characters, none of them NUL."
        part = "inputSchema"
        fault = input_fault(definition.input_schema)
        if not fault and definition.output_schema != NULL:
            part = "outputSchema"
            fault = output_fault(bytes(definition.output_schema))
    except msgspec.ValidationError as error:
        fault = str(error)
    except RecursionError:
        fault = "It is nested too deeply to be checked."
    return fault and f"Bad {part}: {fault}"


def input_fault(schema: Raw) -> str | None:
    msgspec.json.decode(schema, type=ObjectSchema)
    parsed = msgspec.json.decode(schema)
    for reference in unresolved_references(parsed):
        if reference.startswith("#"):  # clients pass remote ones on to the model untouched
            return f"$ref {reference} points at nothing"
    marks = HeaderMarks.of(schema)
    return (marks.fault() if marks else None) or keyword_fault(parsed, allow_draft_4=True)


@lru_cache(maxsize=128)
def output_fault(text: bytes) -> str | None:
    """Clients compile output schemas, so even a remote reference breaks them."""
    schema = msgspec.json.decode(text, type=dict[str, Any])
    if references := unresolved_references(schema):
        return f"$ref {references[0]} points at nothing"
    return keyword_fault(schema)


def keyword_fault(schema: dict[str, Any], *, allow_draft_4: bool = False) -> str | None:
    """A model's API refuses a whole request over one tool whose schema is not JSON Schema."""
    # Draft 7 allows the tuple form of `items`.
    if metaschema("http://json-schema.org/draft-07/schema#").is_valid(schema):
        return None
    # Real servers still write input schemas in draft 4, and MCP clients list those tools.
    if allow_draft_4 and metaschema("http://json-schema.org/draft-04/schema#").is_valid(schema):
        return None
    errors = metaschema("https://json-schema.org/draft/2020-12/schema").iter_errors(schema)
    return next((f"{error.message} at #{pointer(*error.instance_path)}" for error in errors), None)


@cache
def metaschema(uri: str) -> "Validator":
    """The library has these built in. It is hundreds of times as fast as `jsonschema`."""
    from jsonschema_rs import validator_for

    return validator_for({"$schema": uri, "$ref": uri}, validate_formats=False)
