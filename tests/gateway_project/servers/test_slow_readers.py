"""Clients that stop reading cannot use up a worker's memory, and slow ones get their answers."""

import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from gateways.core.fairness import Requester
from gateways.core.inbound import client_socket, response_budget
from tests.support.clients.admin import PREFIX
from tests.support.clients.agent import messages, text
from tests.support.processes import eventually
from tests.support.servers.upstream import text_result

MIB = 2**20
JSON, EVENTS = "application/json", "text/event-stream"
SMALL_LIMITS = {
    "gateways.core.inbound.client_socket:STALL_SECONDS": 3,
    "gateways.core.inbound.response_budget:CONGESTED_BYTES": 30 * 2**20,
    "gateways.core.inbound.response_budget:CONGESTED_STALL_SECONDS": 0.5,
}


def add_big_tool(gateway, upstream):
    upstream.add_tool("big", lambda request: text_result("x" * request.arguments["mib"] * MIB))
    gateway.add(upstream, toolPolicies={"big": {"compression": {"capture": "NEVER"}}})


def begin(stack, agent, accept):
    """Ask for 12 MiB, of which a caller may leave two unread, and read only the head."""
    message = agent.message("tools/call", {"name": "up__big", "arguments": {"mib": 12}})
    headers = agent.headers(message, {"Accept": accept})
    return read_head(stack, "POST", agent.url, headers, json.dumps(message))


def read_head(stack, method, address, headers, body=None):
    url = urlsplit(address)
    connection = HTTPConnection(url.hostname, url.port, timeout=30)
    stack.callback(connection.close)
    connection.connect()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
    connection.request(method, url.path, body, headers)
    return connection.getresponse()


def is_reset(response):
    poll = select.poll()
    poll.register(response, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


def read_slowly(response, until):
    size = 0
    while not until():
        size += len(response.read(16 * 1024))
        time.sleep(0.05)
    return size + len(response.read())


@pytest.mark.parametrize("name", ["uvicorn", "daphne"])
def test_stalled_readers_are_cut_off_and_a_slow_one_is_not(name, start_server, upstream):
    server = start_server("--server", name, overrides=SMALL_LIMITS)
    gateway = server.admin.create_gateway()
    add_big_tool(gateway, upstream)
    greedy, patient = gateway.agent(), gateway.agent(token=gateway.create_key()["token"])
    for number in range(40):
        upstream.add_tool(f"wordy{number}", description="x" * 200_000)
    listing = f"{server.admin.url}{PREFIX}{gateway.add(upstream, 'wordy').path}/tools"
    admin_token = f"Bearer {server.admin.token}"
    stalled, given_up_at = [], time.monotonic() + 30

    def all_are_reset():
        return (len(stalled) == 4 and all(map(is_reset, stalled))) or time.monotonic() > given_up_at

    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        slow = thread.submit(read_slowly, begin(stack, patient, JSON), all_are_reset)
        stalled += [begin(stack, greedy, accept) for accept in (JSON, EVENTS, JSON)]
        stalled.append(read_head(stack, "GET", listing, {"Authorization": admin_token}))
        assert text(greedy.call("up__echo")) == "{}"
        assert any(map(is_reset, stalled[:3]))

        assert slow.result() > 12 * MIB
        assert all(map(is_reset, stalled))
    assert len(text(greedy.call("up__big", mib=3))) == 3 * MIB
    assert server.output.count("too many unread responses") == 1
    assert "Traceback" not in server.output


def test_revoking_a_key_ends_its_unread_responses(gateway, upstream):
    add_big_tool(gateway, upstream)
    key = gateway.create_key()

    with ExitStack() as stack:
        kept = begin(stack, gateway.agent(), JSON)
        agent = gateway.agent(token=key["token"])
        unread = [begin(stack, agent, accept) for accept in (JSON, EVENTS)]
        gateway.admin.delete(f"/v1/api-keys/{key['keyId']}").raise_for_status()

        eventually(lambda: all(map(is_reset, unread)))
        assert len(kept.read()) > 12 * MIB


def test_a_batchs_answers_are_bounded_together(gateway, upstream):
    add_big_tool(gateway, upstream)
    agent = gateway.agent("2025-03-26")
    params = {"name": "up__big", "arguments": {"mib": 22}}

    answers = agent.post([agent.message("tools/call", params) for _ in range(3)]).json()

    (refusal,) = [answer["error"]["data"] for answer in answers if "error" in answer]
    assert (refusal["reason"], refusal["completion"]) == ("batch_too_large", "dispatched")
    assert len(answers) == 3


def test_a_long_event_stream_arrives_whole(gateway, upstream):
    add_big_tool(gateway, upstream)
    agent = gateway.agent()
    message = agent.message("tools/call", {"name": "up__big", "arguments": {"mib": 3}})

    (answer,) = messages(agent.post(message, {"Accept": EVENTS}))

    assert text(answer["result"]) == "x" * 3 * MIB


class Client(client_socket.ClientSocket):
    def __init__(self, raw):
        super().__init__(raw)
        self.unread = 0

    def buffered(self):
        return self.unread

    def abort(self):
        self.unread = 0


@pytest.fixture
def leave_unread():
    budget = response_budget.ResponseBudget()
    with ExitStack() as stack:

        def leave(tenant, caller, mib):
            client = Client(stack.enter_context(socket.socket()))
            stack.enter_context(budget.holding(client, Requester(tenant, caller), mib * MIB))
            client.unread = mib * MIB
            client.has_progressed(time.monotonic())
            return client

        yield leave


def test_a_caller_over_its_limit_loses_a_stalled_connection_not_a_live_one(leave_unread):
    live, stalled = leave_unread("a", "ann", 200), leave_unread("a", "ann", 200)
    live.unread -= 1

    latest = leave_unread("a", "ann", 200)

    assert [one.closed for one in (live, stalled, latest)] == [False, True, False]


def test_a_tenants_keys_share_its_limit_and_a_full_worker_takes_from_the_largest(leave_unread):
    modest = leave_unread("b", "bob", 120)
    crowd = [leave_unread("a", f"key {number}", 30) for number in range(30)]
    assert sum(not one.closed for one in crowd) == 21

    newcomer = leave_unread("c", "cy", 40)

    assert sum(not one.closed for one in crowd) == 20
    assert not (modest.closed or newcomer.closed)
