import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients.agent import failure, messages, meta
from tests.support.clients.http import blamed
from tests.support.processes import eventually, is_running
from tests.support.servers.stdio import add_stdio, scripted, set_entry


def data(agent, tool, **arguments):
    result = agent.call(tool, arguments)
    assert not result.get("isError"), result
    return result["structuredContent"]


def pid_of(agent, namespace="up"):
    return data(agent, f"{namespace}__about")["pid"]


@pytest.fixture(scope="module")
def agent(server):
    gateway = server.admin.create_gateway(compression="DISABLED")
    add_stdio(server, gateway, scripted(env={"TOKEN": "hunter2-hunter2", "PORT": 8080}))
    return gateway.agent()


@pytest.fixture(scope="module")
def frugal(start_module_server):
    """A server that runs two processes at most."""
    env = {"CONTEXTGW_STDIO_MAX_PROCESSES": 2, "OPERATORS_TOKEN": "from-the-environment"}
    return start_module_server(env=env)


@pytest.mark.parametrize("manner", ["modern", "legacy", "exit"])
def test_a_server_of_either_era_is_served_however_it_takes_the_probe(server, gateway, manner):
    upstream = add_stdio(server, gateway, scripted(manner))

    assert "echo" in upstream.tools()
    assert data(gateway.agent("2025-11-25"), "up__echo", word="zażółć") == {"word": "zażółć"}
    first = data(gateway.agent(), "up__received")["messages"][0]
    assert first["method"] == ("server/discover" if manner == "modern" else "initialize")


def test_stdio_works_on_daphne(daphne_server):
    gateway = daphne_server.admin.create_gateway()
    add_stdio(daphne_server, gateway, scripted())

    assert data(gateway.agent(), "up__echo", n=1) == {"n": 1}


def test_a_server_gets_its_own_variables_and_none_of_the_gateways(server, agent):
    about = data(agent, "up__about")

    usual = {
        "HOME",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TMPDIR",
        "TZ",
        "USER",
    }
    own = {name: value for name, value in about["env"].items() if name not in usual}
    assert own == {"TOKEN": "hunter2-hunter2", "PORT": "8080"}
    assert about["cwd"] == str(server.data_dir / "stdio")


def test_an_entry_may_name_a_variable_of_the_gateways(frugal):
    gateway = frugal.admin.create_gateway()
    add_stdio(frugal, gateway, scripted(env={"A": "${OPERATORS_TOKEN}", "B": "${UNSET:-plain}"}))

    env = data(gateway.agent(), "up__about")["env"]

    assert (env["A"], env["B"]) == ("from-the-environment", "plain")


def test_line_breaks_between_arguments_do_not_split_the_message(agent):
    message = agent.message("tools/call", {"name": "up__echo", "arguments": {"a": ["x\ny", 2]}})
    body = json.dumps(message, indent=2).replace("\n", "\r\n").encode()

    [answer] = messages(agent.post(body, agent.headers(message)))

    assert answer["result"]["structuredContent"] == {"a": ["x\ny", 2]}


def test_stray_output_is_skipped(agent):
    assert data(agent, "up__babble") == {"heard": True}


def test_large_messages_pass_whole_in_both_directions(agent):
    assert data(agent, "up__big", size=1_000_000) == {"text": "é" * 1_000_000}
    assert data(agent, "up__echo", text="x" * 3_000_000) == {"text": "x" * 3_000_000}


def test_a_malformed_answer_fails_its_call_and_keeps_the_process(agent):
    pid = pid_of(agent)

    assert failure(agent.call("up__malformed")) == ("unsupported_upstream_result", "unknown")
    assert pid_of(agent) == pid


def test_a_line_that_never_ends_is_cut_off(agent):
    result = agent.call("up__flood", line="x" * 100)

    assert failure(result) == ("unsupported_upstream_result", "unknown")
    assert data(agent, "up__echo", n=1) == {"n": 1}


def test_callers_who_share_a_process_each_get_their_own_progress(agent):
    def labels(label):
        call = {"name": "up__count", "arguments": {"to": 5, "label": label}}
        message = agent.message("tools/call", call | {"_meta": {"progressToken": "same"}})
        return [
            each["params"]["message"] for each in messages(agent.post(message)) if "method" in each
        ]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(labels, "abc")) == [[label] * 5 for label in "abc"]


def test_a_crash_fails_the_call_once_and_the_next_call_gets_a_new_process(server, agent):
    pid = pid_of(agent)

    assert failure(agent.call("up__crash")) == ("connection_lost", "unknown")

    assert pid_of(agent) != pid
    assert "exited with status 3" in server.output
    assert "Dying with [redacted]" in server.output
    assert "hunter2" not in server.output


def test_a_crashed_server_takes_its_helpers_with_it(agent):
    _, helper = data(agent, "up__dig_in")["pids"]

    assert failure(agent.call("up__crash")) == ("connection_lost", "unknown")

    eventually(lambda: not is_running(helper))


def test_a_call_that_times_out_is_cancelled_at_the_server(server, gateway, tmp_path):
    add_stdio(server, gateway, scripted(), timeoutSeconds=1)
    agent = gateway.agent()
    eventually(lambda: not agent.call("up__echo").get("isError"))

    assert failure(agent.call("up__wait", until=str(tmp_path / "never"))) == ("timeout", "unknown")

    seen = data(agent, "up__received")["messages"]
    [waited] = [each["id"] for each in seen if each.get("params", {}).get("name") == "wait"]
    assert {"requestId": waited} in [each.get("params") for each in seen]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "no-such-program"}, "No such file or directory: no-such-program"),
        (scripted(cwd="/no/such/folder"), "No such file or directory: /no/such/folder"),
        (
            {"command": sys.executable, "args": ["-c", "exit('API_KEY is missing')"]},
            "exited with status 1. Its last output: API_KEY is missing",
        ),
    ],
)
def test_the_administrator_learns_why_a_server_does_not_start(server, gateway, entry, cause):
    assert cause in add_stdio(server, gateway, entry)["initialCatalogFailure"]["detail"]


def test_an_edited_or_removed_entry_applies_without_a_restart(server, gateway):
    name = add_stdio(server, gateway, scripted(env={"V": "1"}))["mcp"]["server"]
    agent = gateway.agent()
    first = pid_of(agent)

    set_entry(server, name, scripted(env={"V": "2"}))
    eventually(lambda: data(agent, "up__about")["env"]["V"] == "2")
    second = pid_of(agent)
    set_entry(server, name, None)
    eventually(lambda: not is_running(first) and not is_running(second))

    result = agent.call("up__echo")
    assert failure(result) == ("upstream_unavailable", "not_dispatched")
    assert "CONTEXTGW" not in json.dumps(result["content"])
    assert meta(result, "failure")["stage"] == "initialize"


def test_two_upstreams_of_one_entry_share_no_process(server, gateway):
    mcp = add_stdio(server, gateway, scripted(), "one")["mcp"]
    gateway.create_upstream(name="two", kind="MCP", mcp=mcp)

    assert pid_of(gateway.agent(), "one") != pid_of(gateway.agent(), "two")


@pytest.mark.parametrize(
    ("mcp", "place"),
    [
        ({"server": "true"}, "/mcp/server"),
        ({}, "/mcp/server"),
        ({"server": "known", "endpoint": "http://127.0.0.1:1/"}, "/mcp/endpoint"),
        ({"server": "known", "transport": "sse", "endpoint": "http://127.0.0.1:1/"}, "/mcp/server"),
    ],
)
def test_the_api_takes_only_the_name_of_an_entry(server, gateway, mcp, place):
    set_entry(server, "known", scripted())
    body = {"name": "up", "kind": "MCP", "mcp": {"transport": "stdio"} | mcp}

    assert place in blamed(server.admin.post(f"{gateway.path}/upstreams", body))


def test_the_api_takes_no_command(server, gateway):
    body = {"name": "up", "kind": "MCP", "mcp": {"transport": "stdio", "command": "true"}}

    refused = server.admin.post(f"{gateway.path}/upstreams", body)

    assert blamed(refused, "unknown-request-member") == {"/mcp/command"}


def test_another_tenant_cannot_use_stdio_or_learn_its_entries(server, stranger):
    set_entry(server, "known", scripted())
    path = f"{stranger.create_gateway().path}/upstreams"

    known, unknown = (
        stranger.post(
            path, {"name": "up", "kind": "MCP", "mcp": {"transport": "stdio", "server": name}}
        )
        for name in ("known", "unknown")
    )

    assert "/mcp/transport" in blamed(known)
    assert known.json() == unknown.json()


def test_an_upstream_moves_between_http_and_stdio(server, gateway, upstream):
    set_entry(server, "known", scripted())
    added = gateway.add(
        upstream, mcp={"authentication": {"methods": [{"bearer": {"value": "s3"}}]}}
    )

    added.change(mcp={"transport": "stdio", "server": "known"})
    assert added["mcp"] == {"transport": "stdio", "server": "known", "sessions": "PER_CALLER"}
    pid = pid_of(gateway.agent())

    added.change(mcp={"transport": "streamable-http", "endpoint": upstream.url})
    assert data(gateway.agent(), "up__echo", n=1) == {"n": 1}
    assert upstream.received()[-1].headers["Authorization"] is None
    eventually(lambda: not is_running(pid))


def test_processes_do_not_pile_up_and_a_busy_one_is_never_stopped_for_room(frugal, tmp_path):
    gateway = frugal.admin.create_gateway()
    for name in "abc":
        add_stdio(frugal, gateway, scripted(), name)
    agent, release = gateway.agent(), tmp_path / "release"

    with ThreadPoolExecutor() as pool:
        first = pool.submit(data, agent, "a__wait", until=str(release))
        eventually(lambda: list(tmp_path.glob("*.waiting")))
        idle = pid_of(agent, "b")
        second = pool.submit(data, agent, "c__wait", until=str(release))
        eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 2)
        assert not is_running(idle)

        refused = agent.call("b__echo")
        release.touch()

    assert failure(refused) == ("upstream_unavailable", "not_dispatched")
    assert first.result() == second.result() == {}


@pytest.mark.parametrize("how", ["deleted", "disabled", "suspended"])
def test_a_server_that_no_call_can_reach_is_stopped_at_once(server, agent, gateway, how):
    upstream = add_stdio(server, gateway, scripted())
    pid, bystander = pid_of(gateway.agent()), pid_of(agent)

    if how == "deleted":
        upstream.remove()
    elif how == "disabled":
        upstream.change(enabled=False)
    else:
        gateway.change(suspended=True)

    assert pid_of(agent) == bystander
    eventually(lambda: not is_running(pid))
    assert pid_of(agent) == bystander


def test_an_idle_server_is_stopped_and_no_orphan_outlives_a_killed_gateway(start_server):
    server = start_server(env={"CONTEXTGW_STDIO_IDLE_SECONDS": 1})
    gateway = server.admin.create_gateway()
    add_stdio(server, gateway, scripted())
    agent = gateway.agent()

    idle = pid_of(agent)
    eventually(lambda: not is_running(idle))

    pids = data(agent, "up__dig_in")["pids"]
    os.kill(server.process.pid, signal.SIGKILL)
    assert all(map(is_running, pids))
    eventually(lambda: not any(map(is_running, pids)))
