import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.clients.agent import messages, meta
from tests.support.clients.http import http
from tests.support.processes import eventually
from tests.support.quick.server import migrated_env
from tests.support.servers.sockets import LoopbackServer

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


def traced_call(agent, *, in_header=False):
    params = {"name": "up__echo", **({} if in_header else {"_meta": {"traceparent": TRACEPARENT}})}
    headers = {"traceparent": TRACEPARENT} if in_header else {}
    return next(messages(agent.post(agent.message("tools/call", params), headers)))["result"]


def test_a_callers_trace_is_joined_and_passed_on(gateway, upstream):
    gateway.add(upstream)

    for in_header in (False, True):
        result = traced_call(gateway.agent(), in_header=in_header)

        assert meta(result, "invocation")["traceId"] == TRACE_ID
        assert upstream.received()[-1].meta["traceparent"] == TRACEPARENT
        assert upstream.received()[-1].headers["traceparent"] == TRACEPARENT


def test_spans_and_json_logs_carry_the_trace_id_of_the_result(start_server, upstream):
    with LoopbackServer(lambda request: request.send()) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin}
        server = start_server(
            env=env | {"CONTEXTGW_LOG_FORMAT": "json", "CONTEXTGW_LOG_LEVEL": "info"}
        )
        gateway = server.admin.create_gateway()
        gateway.add(upstream)
        traced_call(gateway.agent())
        own_id = meta(gateway.agent().call("up__echo", word="private"), "invocation")["traceId"]
        server.stop()

    exports = [ExportTraceServiceRequest.FromString(sent.body) for sent in collector.requests]
    spans = {
        span.trace_id.hex(): span
        for export in exports
        for span in export.resource_spans[0].scope_spans[0].spans
    }
    joined = spans[TRACE_ID]
    assert spans.keys() == {TRACE_ID, own_id}
    assert (joined.name, joined.parent_span_id.hex()) == ("tools/call up__echo", PARENT_ID)
    assert upstream.received()[0].meta["traceparent"] == f"00-{TRACE_ID}-{joined.span_id.hex()}-01"

    lines = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
    calls = [(line["trace_id"], line["outcome"]) for line in lines if "trace_id" in line]
    assert calls == [(TRACE_ID, "ok"), (own_id, "ok")]
    assert "private" not in server.output


def test_metrics_are_not_public(server, stranger, gateway):
    def status(token):
        return http.get(f"{server.url}/metrics", headers={"Authorization": token}).status_code

    tokens = ["", gateway.token, stranger.token, server.admin.token]

    assert [status(f"Bearer {token}".strip()) for token in tokens] == [401, 401, 403, 200]


def test_metrics_add_up_the_calls_of_all_workers(start_server, postgres, redis, upstream):
    server = start_server("--workers", "2", env=migrated_env(postgres, redis))
    gateway = server.admin.create_gateway()
    gateway.add(upstream)
    agent, calls = gateway.agent(), 0

    def call_on_a_new_connection(_):
        agent.post(agent.message("tools/call", {"name": "up__echo"}), {"Connection": "close"})

    def both_workers_have_called():
        nonlocal calls
        with ThreadPoolExecutor(8) as threads:
            calls += len(list(threads.map(call_on_a_new_connection, range(8))))
        return len(upstream.received("server/discover")) >= 3  # the catalog's, and each worker's

    def counted():
        headers = {"Authorization": f"Bearer {server.admin.token}"}
        text = httpx2.get(f"{server.url}/metrics", headers=headers, trust_env=False).text
        samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
        values = {
            sample.name.removeprefix("iris_context_gateway_"): sample.value for sample in samples
        }
        return values.get("calls_total"), values.get("call_duration_seconds_count")

    eventually(both_workers_have_called, 60)
    eventually(lambda: counted() == (calls, calls))
