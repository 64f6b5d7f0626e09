"""A Gateway's tools as agents see them, compiled once from the stored catalogs."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw

from gateways.core.json_text import NULL, raw
from gateways.models import Gateway
from gateways.tool_rules import Rules, ToolNames
from handles.output_schemas import widened
from mcp_endpoint.catalog.builtin_tools import Builtin, builtins_of
from mcp_endpoint.catalog.search import Document, SearchIndex
from mcp_endpoint.wire.older_versions import legacy_output_schema
from mcp_endpoint.wire.responses import TOOL_KEY
from upstreams.kinds import KINDS, Kind
from upstreams.models import Catalog, Upstream
from upstreams.naming import exposed_names, tool_names
from upstreams.policies import ToolPolicy
from upstreams.protocol.param_headers import HeaderMarks
from upstreams.protocol.tool_definitions import Definition
from upstreams.protocol.versions import GATEWAY_PREFIX


@dataclass(frozen=True, slots=True)
class Tool:
    name: str  # as exposed
    upstream: Upstream
    kind: Kind
    definition: Definition  # as the Upstream gave it, under its original name
    catalog_revision: str
    policy: ToolPolicy
    header_marks: HeaderMarks | None
    # The definition as each era lists it.
    modern_listing: Raw
    legacy_listing: Raw
    wraps_output: bool  # for legacy clients, whose structured results must be objects
    captured_when_large: bool
    schema_admits_stub: bool  # it has no output schema, or lists a widened one
    # The members of the `invocation` entry that every call of this tool shares.
    invocation_meta: dict[str, Raw]

    @property
    def is_read_only(self) -> bool:
        return (self.definition.annotations or {}).get("readOnlyHint") is True

    @property
    def known_as(self) -> ToolNames:
        return tool_names(self.upstream.namespace, self.definition.name)

    def listing(self, *, modern: bool) -> Raw:
        return self.modern_listing if modern else self.legacy_listing


class AdmittedTools(NamedTuple):
    """What tool rules leave of a Gateway."""

    tools: "Toolset"
    open_namespaces: frozenset[str]  # admitted whole, as prompts and resources must be
    namespaces_in_use: frozenset[str]


class Toolset:
    def __init__(self, gateway: Gateway, tools: Iterable[Tool], parent: Self | None = None) -> None:
        self._gateway = gateway
        self._parent = parent  # of a narrowed set, which shares its search index
        ordered = sorted(tools, key=lambda tool: tool.name)
        self.by_name = {tool.name: tool for tool in ordered}
        self.by_identity = {(tool.upstream.pk, tool.definition.name): tool for tool in ordered}
        self.definition_bytes = sum(len(tool.modern_listing) for tool in ordered)
        # Callers whose search-mode listing saved those bytes, until a search logs the saving.
        self.callers_with_savings: set[str] = set()
        # What `tools/list` shows, and so what may be called directly.
        self.listed: dict[str, Tool | Builtin] = {
            **({} if gateway.searches_tools else self.by_name),
            **{builtin.name: builtin for builtin in builtins_of(gateway)},
        }
        # Kept here, since they can take seconds to work out and a snapshot lasts one generation.
        self.admitted: dict[Rules, AdmittedTools] = {}
        self._lists: dict[bool, Raw] = {}
        self._index: asyncio.Future[SearchIndex] | None = None

    def listing(self, *, modern: bool) -> Raw:
        if modern not in self._lists:
            self._lists[modern] = raw(
                [tool.listing(modern=modern) for tool in self.listed.values()]
            )
        return self._lists[modern]

    def narrowed(self, rules: Rules, namespaces: Iterable[str]) -> AdmittedTools:
        """Apply tool rules. Run it in a thread: it is too slow for the event loop."""
        admitted, partly_refused = [], set()
        for name, tool in self.by_name.items():
            if rules.admits(name, read_only=tool.is_read_only, known_as=tool.known_as):
                admitted.append(tool)
            else:
                partly_refused.add(tool.upstream.namespace)
        whole = frozenset(filter(rules.admits_namespace, namespaces)) - partly_refused
        in_use = whole | {tool.upstream.namespace for tool in admitted}
        return AdmittedTools(Toolset(self._gateway, admitted, self), whole, in_use)

    async def search_index(self) -> SearchIndex:
        """The index may include tools that this set does not."""
        if self._parent:
            return await self._parent.search_index()
        if self._index is None:
            documents = (Document.of(tool.name, tool.definition) for tool in self.by_name.values())
            self._index = asyncio.ensure_future(asyncio.to_thread(SearchIndex, documents))
        return await asyncio.shield(self._index)


def compile_toolset(gateway: Gateway, upstreams: list[Upstream]) -> Toolset:
    catalogs = Catalog.objects.filter(upstream__gateway=gateway, upstream__enabled=True).in_bulk()
    tools = (
        tool
        for upstream in upstreams
        if upstream.pk in catalogs
        for tool in compile_tools(upstream, catalogs[upstream.pk])
    )
    return Toolset(gateway, tools)


def compile_tools(upstream: Upstream, catalog: Catalog) -> Iterator[Tool]:
    gateway, kind = upstream.gateway, KINDS[upstream.kind]
    stored = msgspec.json.decode(catalog.tools.encode(), type=list[Raw])
    received = kind.as_listed(upstream, stored)
    definitions = [msgspec.json.decode(text, type=Definition) for text in received]
    originals = (definition.name for definition in definitions)
    names = exposed_names(upstream.namespace, originals, gateway.max_tool_name_length)
    shared = {"catalogRevision": raw(catalog.revision)}
    if "name" in catalog.server:
        name, version = catalog.server["name"], catalog.server.get("version", "")
        shared["upstream"] = raw({"serverName": name, "serverVersion": version})
    for text, definition in zip(received, definitions, strict=True):
        policy = upstream.policy_of(definition.name)
        if not policy.is_enabled:
            continue
        identity = {"upstreamId": upstream.pk, "originalName": definition.name}
        members = listed_members(text, definition)
        if policy.redact:
            # Clients would reject "[redacted]" where the schema promises anything but a string.
            members.pop("outputSchema", None)
            definition.output_schema = NULL
        members["name"] = names[definition.name]
        members["_meta"][TOOL_KEY] = identity | {"catalogRevision": catalog.revision}
        wrapped = legacy_output_schema(definition.output_schema)
        captured = (
            gateway.compression
            and not policy.forbids_capture
            and kind.allows_automatic_capture(definition.name)
        )
        widens = captured and gateway.widen_output_schemas and not gateway.searches_tools
        if widens and definition.output_schema != NULL:
            members["outputSchema"] = widened(msgspec.json.decode(definition.output_schema))
            wrapped = wrapped and widened(wrapped)
        listing = raw(members)
        yield Tool(
            name=members["name"],
            upstream=upstream,
            kind=kind,
            definition=definition,
            catalog_revision=catalog.revision,
            policy=policy,
            header_marks=HeaderMarks.of(definition.input_schema),
            modern_listing=listing,
            legacy_listing=raw(members | {"outputSchema": wrapped}) if wrapped else listing,
            wraps_output=wrapped is not None,
            captured_when_large=captured,
            schema_admits_stub=widens or definition.output_schema == NULL,
            invocation_meta={"tool": raw(identity), **shared},
        )


def listed_members(text: Raw, definition: Definition) -> dict[str, Any]:
    """The definition as received, less what would make a client refuse the whole list."""
    members: dict[str, Any] = {
        name: value
        for name, value in msgspec.json.decode(text, type=dict[str, Raw]).items()
        if value != NULL
    }
    if invalid := definition.invalid_annotations:
        given = definition.annotations or {}
        members["annotations"] = {name: given[name] for name in given if name not in invalid}
    meta = definition.meta or {}
    members["_meta"] = {key: meta[key] for key in meta if not key.startswith(GATEWAY_PREFIX)}
    return members
