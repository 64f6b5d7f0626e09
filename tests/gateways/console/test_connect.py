import ast
import html
import re
import shlex

from tests.support.clients.console import secret, words


def test_every_configuration_holds_the_endpoint_and_the_new_key(console, gateway):
    response = console.submit(f"gateways/{gateway.id}/connect/", name="laptop")
    shown = re.findall(r"<pre[^>]*><code[^>]*>(.*?)</code>", response.text, re.DOTALL)
    command, *files = map(html.unescape, shown)

    assert len(files) == 4
    assert shlex.split(command)[-1] == f"Authorization: Bearer {secret(response)}"
    for source in files:
        strings = {node.value for node in ast.walk(ast.parse(source)) if type(node) is ast.Constant}
        assert {gateway["mcpEndpoint"], f"Bearer {secret(response)}"} <= strings


def test_what_would_trip_a_client_is_warned_of_and_fixed_in_one_click(console, gateway, upstream):
    path = f"gateways/{gateway.id}"
    assert "too long" not in words(console.get(f"{path}/connect/"))
    for number in range(130):
        upstream.add_tool(f"{'long_' * 11}{number}")
    gateway.add(upstream)

    warnings = words(console.get(f"{path}/connect/"))
    assert "VS Code stops at 128" in warnings
    assert "too long for Claude Code and Cursor" in warnings

    assert "too long" not in words(console.submit(f"{path}/shorten/"))
    assert max(len(f"mcp__contextgw__{name}") for name in gateway.agent().tools()) == 64
    assert "stops at" not in words(console.submit(f"{path}/search/"))
    assert "search_tools" in gateway.agent().tools()
