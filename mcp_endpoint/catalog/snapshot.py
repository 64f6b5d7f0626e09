"""Each worker's in-memory copy of a Gateway: its rows and its compiled catalog."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from gateways.core.concurrency import BatchedReads, SingleFlight, from_database
from gateways.freshness import RecordCache, lease
from gateways.models import Gateway
from gateways.tool_rules import Rules
from mcp_endpoint.catalog.prompts_and_resources import Offerings, compile_offerings
from mcp_endpoint.catalog.toolset import Toolset, compile_toolset
from mcp_endpoint.catalog.upstream_watch import watch_upstreams, watchable
from upstreams.models import Upstream
from upstreams.queries import revisions_of, without_definitions
from upstreams.stored_validation import is_readable

T = TypeVar("T")

MAX_COMPILED = 4096
MAX_VIEWS = 256  # of one Gateway


@dataclass(slots=True)
class GatewaySnapshot:
    """A Gateway with its enabled Upstreams, as of one generation."""

    gateway: Gateway
    upstreams: list[Upstream]
    toolset: Toolset | None = None
    # In a view, the namespaces whose prompts and resources the rules admit.
    open_namespaces: frozenset[str] | None = None
    views: dict[Rules, "GatewaySnapshot"] = field(default_factory=dict)
    parent: "GatewaySnapshot | None" = None  # of a view
    # The Upstreams that offer resources, if several do: only then may a URI need rewriting.
    resource_upstream_ids: frozenset[str] = frozenset()
    digests: dict[Hashable, int] = field(default_factory=dict)  # of its lists, for open streams
    stage_chains: dict[Hashable, Any] = field(default_factory=dict)  # composed by the pipeline
    _offerings: Offerings | None = None

    async def offerings(self) -> Offerings:
        """Prompts and resources of the whole Gateway: a URI means the same to every caller."""
        if self._offerings is None:
            self._offerings = await all_offerings.get(self.parent or self)
        return self._offerings

    def open_upstreams(self) -> dict[str, Upstream]:
        """By namespace, the Upstreams whose prompts and resources the caller may use."""
        return {
            upstream.namespace: upstream
            for upstream in self.upstreams
            if self.open_namespaces is None or upstream.namespace in self.open_namespaces
        }

    async def tools(self) -> Toolset:
        if self.toolset is None:
            self.toolset = await toolsets.get(self)
        return self.toolset

    async def narrowed(self, rules: Rules) -> "GatewaySnapshot":
        """Return the view for callers with these rules, which holds only what they may use."""
        return self.views.get(rules) or await narrowing.run(
            (id(self), rules), lambda: self._narrow(rules)
        )

    async def _narrow(self, rules: Rules) -> "GatewaySnapshot":
        toolset, namespaces = await self.tools(), [one.namespace for one in self.upstreams]
        part = toolset.admitted.get(rules) or await asyncio.to_thread(
            toolset.narrowed, rules, namespaces
        )
        upstreams = [one for one in self.upstreams if one.namespace in part.namespaces_in_use]
        view = GatewaySnapshot(
            self.gateway,
            upstreams,
            part.tools,
            part.open_namespaces,
            parent=self,
            resource_upstream_ids=self.resource_upstream_ids,
        )
        remember_view(toolset.admitted, rules, part)
        return remember_view(self.views, rules, view)


def remember_view(views: dict[Rules, T], rules: Rules, view: T) -> T:
    if len(views) >= MAX_VIEWS and rules not in views:
        del views[next(iter(views))]
    return views.setdefault(rules, view)


narrowing: SingleFlight[tuple[int, Rules], GatewaySnapshot] = SingleFlight()


def load_snapshots(gateway_ids: list[str]) -> dict[str, GatewaySnapshot]:
    storable = [one for one in gateway_ids if "\0" not in one]
    gateways = Gateway.objects.select_related("tenant").in_bulk(storable)
    stored = defaultdict(list)
    for upstream in without_definitions(Upstream.objects.filter(gateway__in=gateways)).order_by(
        "namespace"
    ):
        upstream.gateway = gateways[upstream.gateway_id]
        if catalog := upstream.active_catalog:
            # Without this cycle, the next change frees them at once and not in a long collection.
            catalog._state.fields_cache.clear()
        stored[upstream.gateway_id].append(upstream)
    return {pk: snapshot_of(gateway, stored[pk]) for pk, gateway in gateways.items()}


def snapshot_of(gateway: Gateway, stored: list[Upstream]) -> GatewaySnapshot:
    upstreams = [upstream for upstream in stored if upstream.enabled and is_readable(upstream)]
    sources = frozenset(upstream.pk for upstream in upstreams if upstream.offers("resources"))
    return GatewaySnapshot(
        gateway, upstreams, resource_upstream_ids=sources if len(sources) > 1 else frozenset()
    )


snapshots = RecordCache(
    BatchedReads(load_snapshots), lambda: Gateway.objects.values_list("pk", flat=True)
)


class CompiledCache(Generic[T]):
    """Keeps a Gateway's compiled catalog across generations, until one of its revisions changes."""

    def __init__(self, build: Callable[[Gateway, list[Upstream]], T]) -> None:
        self._build = build
        self._latest: OrderedDict[str, tuple[Hashable, T]] = OrderedDict()
        self._compiling: SingleFlight[Hashable, T] = SingleFlight()

    async def get(self, snapshot: GatewaySnapshot) -> T:
        gateway = snapshot.gateway
        # `reencrypt` changes the sealed text under the same revision.
        key = (
            gateway.revision,
            *((*revisions_of(up), up.sealed_secrets) for up in snapshot.upstreams),
        )
        known_key, compiled = self._latest.get(gateway.id, (None, None))
        if compiled is None or known_key != key:
            compiled = await self._compiling.run(
                key, lambda: from_database(self._build, gateway, snapshot.upstreams)
            )
        self._latest[gateway.id] = key, compiled
        self._latest.move_to_end(gateway.id)
        if len(self._latest) > MAX_COMPILED:
            self._latest.popitem(last=False)
        if watchable(snapshot.upstreams):
            watch_upstreams(gateway.id, partial(current_upstreams, gateway.id))
        return compiled


toolsets = CompiledCache(compile_toolset)
all_offerings = CompiledCache(compile_offerings)


async def current_snapshot(gateway_id: str, rules: Rules | None = None) -> GatewaySnapshot | None:
    """The Gateway as of now, for a caller with these rules. None if it does not exist."""
    await lease.confirm(time.monotonic())
    snapshot = await snapshots.get(gateway_id)
    return await snapshot.narrowed(rules) if snapshot and rules else snapshot


async def current_upstreams(gateway_id: str) -> list[Upstream]:
    snapshot = await snapshots.get(gateway_id)
    return snapshot.upstreams if snapshot else []
