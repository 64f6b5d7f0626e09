"""What the cache, handles and search did shows in the metrics and the call log."""

import sqlite3
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support import data
from tests.support.clients.agent import meta
from tests.support.clients.http import http
from tests.support.processes import eventually
from tests.support.servers.upstream import data_result


def test_cache_and_capture_outcomes_are_counted(server, gateway, upstream):
    upstream.add_tool("cached")
    upstream.add_tool("large", data_result({"issues": data.issues(50_000)}))
    gateway.add(upstream, toolPolicies={"cached": {"cache": {"ttlSeconds": 60}}})
    for tool in ("cached", "cached", "large"):
        gateway.agent().call(f"up__{tool}")
    gateway.change(cache="DISABLED").agent().call("up__cached")

    def counted():
        headers = {"Authorization": f"Bearer {server.admin.token}"}
        text = http.get(f"{server.url}/metrics", headers=headers).text
        return {
            (name.removeprefix("iris_context_gateway_"), labels["outcome"], labels.get("reason")): n
            for family in text_string_to_metric_families(text)
            for name, labels, n, *_ in family.samples
            if labels.get("gateway_id") == gateway.id and "outcome" in labels
        }

    expected = {
        ("cache_lookups_total", "miss", ""): 1,
        ("cache_lookups_total", "hit", ""): 1,
        ("cache_lookups_total", "bypass", "not_opted_in"): 1,
        ("cache_lookups_total", "bypass", "disabled"): 1,
        ("cache_writes_total", "stored", None): 1,
        ("compression_creates_total", "created", None): 1,
    }
    eventually(lambda: expected.items() <= counted().items())


def test_a_saving_is_logged_once_and_net_of_what_is_read_back(server, gateway, upstream):
    upstream.add_tool("large", data_result({"issues": data.issues(50_000)}))
    upstream.add_tool("wordy", description="verbose " * 3000)
    gateway.add(upstream)
    held, plain = gateway.agent().call("up__large"), gateway.agent().call("up__echo")
    agent = gateway.change(toolExposureMode="SEARCH").agent()
    page = agent.call("page_results", handle=held["structuredContent"]["handle"], limit=100)
    agent.tools()
    found, again = (agent.call("search_tools", query="echo") for _ in range(2))
    agent.tools()
    next_session = agent.call("search_tools", query="echo")

    def saved(result):
        query = "SELECT saved_bytes FROM mcp_endpoint_loggedcall WHERE trace_id = ?"
        with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3")) as log:
            trace = [meta(result, "invocation")["traceId"]]
            return eventually(lambda: log.execute(query, trace).fetchone())[0]

    assert 100_000 < saved(held) < 130_000
    assert saved(page) < -2 * len(page["content"][0]["text"])
    assert 21_000 < saved(found) == saved(next_session) < 24_000
    assert -1500 < saved(again) < 0
    assert saved(plain) == 0
