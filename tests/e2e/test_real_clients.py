"""Outside clients calling outside servers through the gateway, on both web servers."""

import json

import pytest

from tests.support.clients.agent import Agent, official_client
from tests.support.outside import python_environment, run
from tests.support.processes import clean_env
from tests.support.protocol import LEGACY, MCP, MODERN, OURS

VENDOR_PROGRAM = """
import json, redis_iris
gateway = redis_iris.ContextGateway.from_env()
print(json.dumps({
    "tools": [tool.name for tool in gateway.tools()],
    "echo": gateway.call("npm__echo", {"message": "hi"}).as_text(),
}))
"""


@pytest.fixture(scope="module", params=["server", "daphne_server"])
def gateway(request, sdk_upstream, everything_upstream):
    gateway = request.getfixturevalue(request.param).admin.create_gateway()
    gateway.add(sdk_upstream, "python")
    gateway.add(everything_upstream, "npm")
    return gateway


@pytest.mark.parametrize(("mode", "version"), [("auto", MODERN), ("legacy", LEGACY)])
async def test_the_official_client_lists_and_calls(gateway, mode, version):
    steps = []

    async def on_progress(progress, total, message):
        steps.append(progress)

    async with official_client(gateway.endpoint(), gateway.token, mode) as client:
        assert client.protocol_version == version
        names = {tool.name for tool in (await client.list_tools()).tools}
        added = await client.call_tool("python__add", {"a": 2, "b": 40})
        echoed = await client.call_tool("npm__echo", {"message": "hi"})
        failed = await client.call_tool("python__fail")
        await client.call_tool("python__count", {"to": 3}, progress_callback=on_progress)

    assert {"python__add", "npm__echo"} <= names
    assert added.structured_content == {"result": 42}
    assert echoed.content[0].text == "Echo: hi"
    assert failed.is_error and "out of paper" in failed.content[0].text
    assert steps == [1, 2, 3]


def test_the_vendors_library_and_command_list_and_call(gateway, tmp_path):
    programs = python_environment("iris", "redis-iris==0.1.0a6")
    env = clean_env(
        HOME=tmp_path,
        IRIS_CONTEXT_GATEWAY_URL=gateway["mcpEndpoint"],
        IRIS_CONTEXT_GATEWAY_API_KEY=gateway.token,
    )
    call = ["context-gateway", "tools", "call", "python__echo", "--arg", "text=marco"]

    seen = json.loads(run(programs / "python", "-c", VENDOR_PROGRAM, env=env))
    printed = run(programs / "iris", "--json", *call, env=env)

    assert {"python__add", "npm__echo"} <= set(seen["tools"])
    assert seen["echo"] == "Echo: hi"
    assert "marco" in json.dumps(json.loads(printed))


def without_metadata(result):
    meta = {k: v for k, v in result.get("_meta", {}).items() if not k.startswith((OURS, MCP))}
    return result | {"_meta": meta}


@pytest.mark.parametrize(
    ("namespace", "tool", "arguments"),
    [
        ("python", "add", {"a": 1, "b": 2}),
        ("python", "add", {"a": "one"}),
        ("python", "fail", {}),
        ("npm", "get-tiny-image", {}),
        ("npm", "get-structured-content", {"location": "Chicago"}),
        ("npm", "get-annotated-message", {"messageType": "error", "includeImage": True}),
        ("npm", "get-resource-links", {"count": 2}),
    ],
)
def test_a_result_equals_a_direct_calls(
    gateway, sdk_upstream, everything_upstream, namespace, tool, arguments
):
    upstream, version = {"python": (sdk_upstream, MODERN), "npm": (everything_upstream, LEGACY)}[
        namespace
    ]

    direct = Agent(upstream.url, None, version).call(tool, arguments)
    relayed = gateway.agent(version).call(f"{namespace}__{tool}", arguments)

    assert without_metadata(relayed) == without_metadata(direct)


def test_every_tool_of_the_reference_server_is_listed(gateway, everything_upstream):
    direct = Agent(everything_upstream.url, None, LEGACY).tools()
    relayed = gateway.agent(LEGACY).tools()

    assert len(direct) >= 13
    for name, tool in direct.items():
        assert relayed[f"npm__{name}"]["inputSchema"] == tool["inputSchema"]
