"""W3C trace context for tool calls, and OpenTelemetry spans when an exporter is configured."""

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from django.conf import settings
from msgspec import Raw

from gateways import VERSION
from gateways.core.json_text import member, raw
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.request import Request

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span, Tracer

EXPORTS_SPANS: bool = settings.EXPORTS_SPANS
TRACE_FIELDS = ("traceparent", "tracestate")
TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(slots=True)
class Trace:
    id: str
    carrier: dict[str, str]  # what the Upstream is sent
    span: "Span | None" = None

    def upstream_meta(self) -> dict[str, Raw]:
        return {name: raw(value) for name, value in self.carrier.items()}

    def finish(self, method: str, entry: CallLogEntry) -> None:
        if self.span is None:
            return
        from opentelemetry.trace import StatusCode

        attributes: dict[str, Any] = {
            "mcp.method.name": method,
            "contextgw.gateway_id": entry.gateway_id,
            "contextgw.upstream_id": entry.upstream_id,
            "contextgw.cache": entry.cache,
        }
        name = entry.tool
        if method == "tools/call":
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
            name = f"{method} {name}".strip()
        if entry.outcome != "ok":
            attributes["error.type"] = entry.outcome
            self.span.set_status(StatusCode.ERROR)
        self.span.set_attributes({key: value for key, value in attributes.items() if value})
        self.span.update_name(name)
        self.span.end()


def start_trace(request: Request) -> Trace | None:
    """None for a call that nobody is tracing."""
    if "traceparent" in request.meta:
        carrier = {name: member(request.meta, name, str, "") for name in TRACE_FIELDS}
    elif b"traceparent" in request.headers:
        headers = request.headers
        carrier = {name: headers.get(name.encode(), b"").decode("latin-1") for name in TRACE_FIELDS}
    else:
        return start_span({}) if EXPORTS_SPANS else None
    parent = TRACEPARENT.fullmatch(carrier["traceparent"])
    carrier = {name: value for name, value in carrier.items() if value} if parent else {}
    if EXPORTS_SPANS:
        return start_span(carrier)
    return Trace(parent[1], carrier) if parent else None


def start_span(carrier: dict[str, str]) -> Trace:
    from opentelemetry.trace import SpanKind, set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator = TraceContextTextMapPropagator()
    span = tracer().start_span("tools/call", propagator.extract(carrier), SpanKind.SERVER)
    onward: dict[str, str] = {}
    propagator.inject(onward, set_span_in_context(span))
    return Trace(f"{span.get_span_context().trace_id:032x}", onward, span)


@cache
def tracer() -> "Tracer":
    return tracer_provider().get_tracer("contextgw", VERSION)


@cache
def tracer_provider() -> "TracerProvider":
    """Set up by the standard OTEL_ variables."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME", "contextgw")
    resource = Resource.create({"service.name": name, "service.version": VERSION})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
