import csv
import io
import random
import time

import pytest
from django.utils import timezone
from msgspec.structs import asdict

from mcp_endpoint.calllog import retention
from mcp_endpoint.calllog.entry import CallLogEntry
from mcp_endpoint.calllog.queries import logged_calls, usage
from mcp_endpoint.calllog.totals import DAY, HOUR, MINUTE
from mcp_endpoint.calllog.writer import CallLog
from mcp_endpoint.models import CALLS_PER_BLOCK, CallTotal, LoggedCall, UpstreamActivity
from tests.support.clients.agent import meta
from tests.support.clients.console import Console, words
from tests.support.clients.http import expect
from tests.support.crowd import write
from tests.support.processes import eventually
from tests.support.servers.upstream import text_result


def logged(gateway, count, **wanted):
    def read():
        calls = gateway.admin.items(f"{gateway.path}/calls", **wanted)
        return len(calls) >= count and calls

    return eventually(read)


def spreadsheet(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


@pytest.fixture
def called(gateway, upstream):
    """A Gateway that has had a good call and then a failed one."""
    upstream.add_tool("ask", lambda request: text_result("private answer"))
    upstream.add_tool("drop", lambda request: request.drop())
    gateway.upstream = gateway.add(upstream)
    agent = gateway.agent()
    gateway.trace = meta(agent.call("up__ask", question="private question"), "invocation")[
        "traceId"
    ]
    agent.call("up__drop")
    logged(gateway, 2)
    return gateway


def test_the_log_says_who_called_what_and_holds_no_content(called):
    failed, good = logged(called, 2, limit=1)

    assert (good["tool"], good["outcome"], good["traceId"]) == ("up__ask", "ok", called.trace)
    assert good["keyId"] in called.token
    assert good["durationMs"] >= good["upstreamDurationMs"] > 0
    assert "private" not in str([good, failed])
    for wanted, expected in [
        ({"outcome": "failed"}, [failed]),
        ({"outcome": "connection_lost"}, [failed]),
        ({"tool": "up__ask"}, [good]),
        ({"traceId": called.trace}, [good]),
        ({"keyId": good["keyId"], "upstreamId": called.upstream.id}, [failed, good]),
        ({"since": good["at"]}, [failed, good]),
        ({"since": "2999-01-01T00:00:00Z"}, []),
    ]:
        assert called.admin.items(f"{called.path}/calls", **wanted) == expected
    expect(called.admin.get(f"{called.path}/calls", params={"since": "yesterday"}), 400)


def test_the_dashboard_shows_a_failing_upstream_until_it_answers_again(console, called):
    path = f"gateways/{called.id}/usage/"
    page = words(console.get(path))
    assert "Calls 2 1 succeeded Errors 50.0%" in page
    assert "Failing" in page
    assert logged(called, 2)[0]["error"] in page

    called.agent().call("up__ask")
    eventually(lambda: "Answering" in words(console.get(path)))


def test_calls_stay_in_the_log_when_their_gateway_is_deleted(console, called):
    called.upstream.remove()
    called.remove()
    assert "up__ask A deleted Gateway" in words(console.get("calls/", q=called.trace))


def test_a_callers_text_is_no_formula_in_the_export(console, gateway):
    names = ["=1+1", "@SUM(A1)", " -2", 'a",=1;é']
    for name in names:
        gateway.agent().error("tools/call", {"name": name})
    logged(gateway, len(names))

    rows = spreadsheet(console.get("calls/export/", gateway=gateway.id))

    assert [row["tool"] for row in reversed(rows)] == ["'=1+1", "'@SUM(A1)", "' -2", 'a",=1;é']


def test_the_audit_trail_names_the_door_that_each_change_came_through(
    console, server, admin, gateway
):
    console.submit(f"gateways/{gateway.id}/settings/", description="a private value")
    server.run("token", "create", "audited")

    changed, created = admin.items("/audit", targetId=gateway.id)
    assert (created["actor"], created["action"]) == ("token CONTEXTGW_ADMIN_TOKEN", "created")
    assert (changed["actor"], changed["changed"]) == ("user admin", ["description"])
    assert admin.items("/audit", actor="command line")[0]["targetName"] == "audited"
    exported = console.get("audit/export/", q=gateway.id)
    assert [row["action"] for row in spreadsheet(exported)] == ["changed", "created"]
    assert "private" not in exported.text


def test_calls_are_written_at_shutdown(start_server, sdk_upstream):
    server = start_server()
    gateway = server.admin.create_gateway()
    gateway.add(sdk_upstream)
    gateway.agent().call("up__echo", text="last words")

    server.restart()

    assert len(server.admin.items(f"{gateway.path}/calls")) == 1


def test_replicas_add_to_one_dashboard(replicas, sdk_upstream):
    gateway = replicas[0].admin.create_gateway()
    gateway.add(sdk_upstream)
    for replica in replicas * 3:
        gateway.agent(server=replica).call("up__echo", text="hi")
    console = Console.of_operator(replicas[0])

    eventually(lambda: "Calls 6 " in words(console.get(f"gateways/{gateway.id}/usage/")))
    assert len(spreadsheet(console.get("calls/export/", gateway=gateway.id, q="echo"))) == 6


def entry(at, **members):
    return CallLogEntry(at, "0" * 32, "gw", "key", **members)


def test_totals_agree_with_the_log_however_it_was_batched(db):
    chance, now = random.Random(5), time.time()
    entries = [
        entry(
            now - chance.uniform(0, 3000),
            upstream_id=chance.choice(["", "up"]),
            outcome=chance.choice(["ok", "ok", "timeout"]),
            cache=chance.choice(["", "hit", "miss", "bypass"]),
            duration_us=int(chance.lognormvariate(10, 2)),
            tool=chance.choice(["search_tools", "page_results", "up__list"]),
            saved_bytes=chance.randrange(-300, 1000),
        )
        for _ in range(3000)
    ]
    for start in range(0, len(entries), 700):
        write(entries[start : start + 700])

    durations = sorted(one.duration_us for one in entries)
    by_search = sum(one.saved_bytes for one in entries if one.tool == "search_tools")
    for span, steps in [(MINUTE, 60), (HOUR, 24), (DAY, 30)]:
        whole, series = usage(["gw"], span, steps)
        assert sum(stretch.sums["calls"] for stretch in series) == len(entries)
        assert whole.sums == {
            "calls": len(entries),
            "duration_us": sum(durations),
            "errors": sum(one.outcome != "ok" for one in entries),
            "hits": sum(one.cache == "hit" for one in entries),
            "lookups": sum(one.cache in ("hit", "miss") for one in entries),
            "saved_by_search": by_search,
            "saved_by_handles": sum(one.saved_bytes for one in entries) - by_search,
        }
        for share in (0.5, 0.95):
            exact = durations[int(share * len(durations))]
            assert exact / 1.42 < whole.percentile_us(share) < exact * 1.42


def test_a_gateways_calls_are_listed_in_order_however_far_apart_they_are(db):
    chance = random.Random(3)
    ids = sorted(chance.sample(range(1, 5 * CALLS_PER_BLOCK), 300), reverse=True)
    owners = {pk: chance.choice("abc") for pk in ids}
    row = asdict(entry(timezone.now()))
    LoggedCall.objects.bulk_create(LoggedCall(pk, **row | {"gateway_id": owners[pk]}) for pk in ids)

    for gateways in (["a"], ["a", "c"], ["d"]):
        listed = logged_calls(gateways).values_list("pk", flat=True)
        assert list(listed) == [pk for pk in ids if owners[pk] in gateways]
    assert "call_by_gateway" in logged_calls(["a"], outcome="failed").explain()
    assert "call_by_trace" in logged_calls(["a"], trace_id="1" * 32).explain()


def test_the_calls_of_many_gateways_are_logged_at_once_and_counted_soon(transactional_db):
    log = CallLog()
    for batch in (1, 2):
        for number in range(150):
            log.add(CallLogEntry(time.time(), "0" * 32, f"gw{number}", "key"))
        log.flush(counting=batch == 1)
        assert LoggedCall.objects.count() == 150 * batch

    gateways = [f"gw{number}" for number in range(150)]
    eventually(lambda: usage(gateways, MINUTE, 60)[0].sums["calls"] == 300)


def test_a_late_batch_does_not_hide_a_newer_error(db):
    write([entry(200, upstream_id="up", outcome="timeout", error="newer")])
    write([entry(100, upstream_id="up", outcome="timeout", error="older")])
    write([entry(150, upstream_id="up")])

    activity = UpstreamActivity.objects.get()
    assert (activity.answered_at, activity.failed_at, activity.error) == (150, 200, "newer")


def test_the_log_is_kept_to_its_age_and_its_size(db, settings, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 20)
    now = time.time()
    write([entry(now - days * DAY + 60, tool=str(days)) for days in range(60, 0, -1)])

    retention.prune_calls()
    retention.prune_totals()
    assert LoggedCall.objects.earliest("at").tool == "30"
    assert CallTotal.objects.earliest("start").start > now - 33 * DAY

    settings.CALL_LOG_ROWS = 3
    retention.prune_calls()
    assert list(LoggedCall.objects.order_by("pk").values_list("tool", flat=True)) == ["3", "2", "1"]
