"""Stopping without losing a call, and clients that never finish their request."""

import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import psycopg
import pytest

from tests.support.clients.agent import messages, text
from tests.support.processes import eventually, is_listening
from tests.support.quick.server import QuickServer, migrated_env
from tests.support.server import production_env
from tests.support.servers.upstream import text_result

SERVERS = ["uvicorn", "daphne"]
CALLS = 8
SHARED = "gateway_project.servers.shared"
# Short for clients, and long for proxies.
TIMEOUTS = {
    f"{SHARED}:REQUEST_SECONDS": 2,
    f"{SHARED}:SWEEP_SECONDS": 1,
    f"{SHARED}:LINGER_SECONDS": 30,
}


@pytest.mark.parametrize("name", SERVERS)
def test_every_worker_stops_accepting_finishes_its_calls_and_logs_them(
    name, start_server, upstream, postgres, redis
):
    env, release = migrated_env(postgres, redis), threading.Event()
    server = start_server("--server", name, "--workers", 2, env=env, real=True)
    upstream.add_tool("slow", lambda request: text_result(str(release.wait(60))))
    gateway = server.admin.create_gateway()
    gateway.add(upstream)
    agent = gateway.agent()
    listen = agent.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    with ThreadPoolExecutor(CALLS) as pool, agent.stream(listen) as stream:
        calls = [pool.submit(gateway.agent().call, "up__slow") for _ in range(CALLS)]
        upstream.wait_for(count=CALLS)
        server.process.popen.terminate()
        eventually(lambda: not is_listening(server.port), timeout=20)
        *_, farewell = messages(stream)
        release.set()

    assert farewell["id"] == listen["id"]
    assert [text(call.result()) for call in calls] == ["True"] * CALLS
    assert server.process.popen.wait(30) == 0
    assert "Traceback" not in server.output
    with psycopg.connect(env["CONTEXTGW_DATABASE_URL"]) as database:
        logged = database.execute("SELECT outcome FROM mcp_endpoint_loggedcall").fetchall()
    assert logged == [("ok",)] * CALLS


def test_replicas_that_start_together_on_an_empty_database_all_come_up(
    start_server, postgres, redis
):
    env = production_env(postgres, redis)

    with ThreadPoolExecutor(3) as pool:
        replicas = list(pool.map(lambda _: start_server(env=env), range(3)))

    assert sum("(shown once)" in replica.output for replica in replicas) == 1


def test_migrate_may_run_on_each_replica_at_once(postgres, redis, tmp_path):
    server = QuickServer(tmp_path, env=production_env(postgres, redis))

    with ThreadPoolExecutor(2) as pool:
        printed = [done.stdout for done in pool.map(server.run, ["migrate"] * 2)]

    assert sum("Applying gateways" in output for output in printed) == 1


def sent(server, data):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(data)
    return connection


def reply_to(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize("name", SERVERS)
def test_an_idle_connection_is_closed_with_no_further_reply(name, start_server):
    server = start_server(
        "--server", name, overrides=TIMEOUTS | {f"{SHARED}:KEEP_ALIVE_SECONDS": 1}
    )
    request = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"

    replies = reply_to(sent(server, request * 2))

    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200", b"200"]


@pytest.mark.parametrize("name", SERVERS)
def test_a_stalled_request_is_refused_and_an_open_connection_is_served_to_the_end(
    name, start_server
):
    server = start_server("--server", name, overrides=TIMEOUTS)
    gateway = server.admin.create_gateway()
    head = (
        "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Authorization: Bearer {gateway.token}\r\nContent-Length: 9\r\n"
    )
    to_endpoint = head.format(gateway.endpoint().removeprefix(server.url))
    unfinished = [to_endpoint, to_endpoint + "\r\n{", head.format("/v1/api-keys") + "\r\n{"]

    with closing(HTTPConnection("127.0.0.1", server.port)) as kept:
        kept.request("GET", "/health/live")
        kept.getresponse().read()
        for connection in [sent(server, request.encode()) for request in unfinished]:
            assert reply_to(connection).startswith(b"HTTP/1.1 408 ")

        server.process.popen.terminate()
        eventually(lambda: not is_listening(server.port))
        kept.request("GET", "/health/live")
        last = kept.getresponse()

    assert (last.status, last.headers["Connection"]) == (200, "close")


def test_endless_headers_are_refused(server):
    connection = sent(server, b"GET / HTTP/1.1\r\nX-Padding: ".ljust(64 * 1024 + 1, b"x"))

    assert reply_to(connection).startswith(b"HTTP/1.1 431 ")
