import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateways.core.errors import ToolFailure
from gateways.models import Gateway, Tenant
from tests.support.clients.agent import failure, messages, text
from tests.support.processes import eventually
from tests.support.servers.sdk_upstream import serve_everything
from tests.support.servers.sockets import LoopbackServer
from tests.support.servers.upstream import text_result
from upstreams.mcp.sessions.client import Client
from upstreams.models import Upstream

SSE = {"transport": "sse"}


class OldServer(LoopbackServer):
    """Lists `echo`, which answers, and `cut`, which drops the event stream."""

    def __init__(self, announce="/messages?session={}"):
        super().__init__()
        self.url = f"{self.origin}/sse"
        self.announce = announce
        self.streams = {}
        self.calls = []

    def handle(self, request):
        if request.verb == "GET":
            self.streams[session := secrets.token_hex(4)] = request
            request.write(
                f": hi\r\nevent: endpoint\r\ndata: {self.announce.format(session)}\r\n\r\n".encode()
            )
            request.hang()
        elif stream := self.streams.get(request.path.rpartition("=")[2]):
            request.send(202, b"Accepted")
            self.answer(json.loads(request.body), stream)
        else:
            request.send(404)

    def answer(self, message, stream):
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "cut")]
        results = {
            "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}},
            "tools/list": {"tools": tools},
            "tools/call": text_result("heard"),
        }
        if message["method"] == "tools/call":
            self.calls.append(message["params"]["name"])
            if self.calls[-1] == "cut":
                return stream.drop()
        if message["method"] in results:
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
            stream.write(f"event: message\ndata: {json.dumps(answer)}\n\n".encode())
        return None


@pytest.fixture
def old():
    with OldServer() as running:
        yield running


def test_the_reference_server_works_over_sse_for_many_callers_at_once(gateway):
    with serve_everything("sse") as everything:
        gateway.add(everything, mcp=SSE)
        agent = gateway.agent()

        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda n: agent.call("up__echo", message=str(n)), range(40)))
        call = {
            "name": "up__trigger-long-running-operation",
            "arguments": {"duration": 0.1, "steps": 2},
            "_meta": {"progressToken": "mine"},
        }
        *progress, answer = messages(agent.post(agent.message("tools/call", call)))

    assert list(map(text, results)) == [f"Echo: {n}" for n in range(40)]
    assert [each["params"]["progressToken"] for each in progress] == ["mine", "mine"]
    assert "completed" in text(answer["result"])


def test_the_stream_and_the_messages_carry_the_upstreams_credential(gateway, old):
    gateway.add(old, mcp=SSE | {"authentication": {"methods": [{"bearer": {"value": "s3"}}]}})

    assert text(gateway.agent().call("up__echo")) == "heard"
    assert {(each.verb, each.headers["Authorization"]) for each in old.requests} == {
        ("GET", "Bearer s3"),
        ("POST", "Bearer s3"),
    }


def test_a_cut_stream_fails_its_call_without_a_resend_and_is_opened_again(gateway, old):
    gateway.add(old, mcp=SSE)
    agent = gateway.agent()

    assert failure(agent.call("up__cut")) == ("connection_lost", "unknown")
    assert text(agent.call("up__echo")) == "heard"
    assert old.calls == ["cut", "echo"]


def test_a_forgotten_session_is_replaced_and_its_stream_closed(gateway, old):
    gateway.add(old, mcp=SSE)
    agent = gateway.agent()
    agent.call("up__echo")
    _, forgotten = old.streams.popitem()

    assert text(agent.call("up__echo")) == "heard"
    assert old.calls == ["echo", "echo"]
    eventually(lambda: not forgotten.streaming)


def test_messages_go_to_no_other_origin_than_the_endpoints(gateway, old):
    with LoopbackServer(lambda request: request.send(202)) as elsewhere:
        old.announce = f"{elsewhere.origin}/messages"
        added = gateway.create_upstream(name="up", kind="MCP", mcp=SSE | {"endpoint": old.url})

    assert "not on the endpoint's origin" in added["initialCatalogFailure"]["detail"]
    assert elsewhere.requests == []


async def test_the_outbound_guard_checks_the_streams_connection(old):
    settings = SSE | {"endpoint": old.url, "authentication": {"methods": []}}
    client = Client(
        Upstream(kind="MCP", gateway=Gateway(tenant=Tenant(name="guest")), settings=settings)
    )

    with pytest.raises(ToolFailure) as refusal:
        await client.connect()
    await client.close()

    assert "private addresses are refused" in refusal.value.cause
    assert old.requests == []
