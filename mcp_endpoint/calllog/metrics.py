"""Prometheus metrics. Calls are counted from the call log's batches, off the call path."""

import os
from collections import defaultdict

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
    values,
)
from prometheus_client.multiprocess import MultiProcessCollector
from rest_framework.request import Request

from gateways.api.base import AdminView
from gateways.core.errors import Problem
from mcp_endpoint.calllog.entry import CallLogEntry

PREFIX = "iris_context_gateway"
SHARED_DIRECTORY = "PROMETHEUS_MULTIPROC_DIR"

CALLS = Counter(f"{PREFIX}_calls", "Tool calls.", ["gateway_id", "outcome"])
DURATION = Histogram(
    f"{PREFIX}_call_duration_seconds",
    "Time from a tool call's arrival to its result.",
    ["gateway_id"],
    buckets=[0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60],
)
CACHE_LOOKUPS = Counter(
    f"{PREFIX}_cache_lookups", "Calls, by what the cache did.", ["gateway_id", "outcome", "reason"]
)
CACHE_WRITES = Counter(f"{PREFIX}_cache_writes", "Results to cache.", ["gateway_id", "outcome"])
COMPRESSION_CREATES = Counter(
    f"{PREFIX}_compression_creates", "Results to hold as handles.", ["gateway_id", "outcome"]
)


def share_between_workers(directory: str) -> None:
    """Count into files there, in this process and in those that it starts."""
    os.environ[SHARED_DIRECTORY] = directory
    values.ValueClass = values.get_value_class()


def count_calls(entries: list[CallLogEntry]) -> None:
    durations = defaultdict(list)
    without_policy: defaultdict[str, int] = defaultdict(int)
    for entry in entries:
        durations[entry.gateway_id, entry.outcome].append(entry.duration_us)
        if entry.upstream_us is not None and not entry.cache:
            without_policy[entry.gateway_id] += 1
    for gateway_id, calls in without_policy.items():
        CACHE_LOOKUPS.labels(gateway_id, "bypass", "not_opted_in").inc(calls)
    for (gateway_id, outcome), microseconds in durations.items():
        CALLS.labels(gateway_id, outcome).inc(len(microseconds))
        observe = DURATION.labels(gateway_id).observe
        for duration in microseconds:
            observe(duration / 1e6)


class MetricsView(AdminView):
    @extend_schema(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        if not self.tenant.is_operators:
            raise Problem(403, "insufficient-permissions", "Metrics are for the default tenant.")
        registry = REGISTRY
        if SHARED_DIRECTORY in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())
        return HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)
