import html
import json
import re

from tests.support.clients.admin import grant
from tests.support.clients.console import faults, words
from tests.support.processes import eventually
from tests.support.servers.upstream import data_result, text_result

SCHEMA = {
    "type": "object",
    "properties": {
        "a/b": {"type": "string"},
        "count": {"type": ["integer", "null"]},
        "ratio": {"type": "number"},
        "open": {"type": "boolean"},
        "state": {"anyOf": [{"$ref": "#/$defs/State"}, {"type": "null"}]},
        "labels": {"type": "array", "items": {"type": "string"}},
        "filter": {"type": "object"},
        "unused": True,
    },
    "required": ["a/b"],
    "$defs": {"State": {"enum": ["new", 7]}},
}


def playground(gateway, query=""):
    return f"gateways/{gateway.id}/playground/?{query}"


def test_a_form_made_from_the_schema_sends_typed_arguments(console, gateway, upstream):
    upstream.add_tool("find", lambda request: text_result("found"), inputSchema=SCHEMA)
    gateway.add(upstream)
    path = playground(gateway, "tool=up__find")

    assert list(faults(console.submit(path, a1="many", a6="{"))) == ["a0", "a1", "a6"]
    assert upstream.received() == []
    typed = [" x ", "0", "0.5", "1", "1", "bug\r\nui", '{"deep": [1]}']
    response = console.submit(path, **{f"a{n}": value for n, value in enumerate(typed)})

    assert "found" in words(response)
    assert upstream.received()[0].arguments == {
        "a/b": " x ",
        "count": 0,
        "ratio": 0.5,
        "open": False,
        "state": 7,
        "labels": ["bug", "ui"],
        "filter": {"deep": [1]},
    }
    eventually(lambda: "admin (playground)" in console.get("calls/", gateway=gateway.id).text)


def test_a_tool_is_searched_for_and_its_big_result_paged_and_queried(console, admin, upstream):
    rows = [{"id": number, "padding": "x" * 200} for number in range(1000)]
    upstream.add_tool("list_invoices", lambda request: data_result({"rows": rows}))
    gateway = admin.create_gateway(toolExposureMode="SEARCH")
    gateway.add(upstream)

    def press(page, label):
        form = (
            rf'action="([^"]*)">(?:<input[^>]*>)*?<input[^>]*"json" value="([^"]*)"><[^>]*>{label}'
        )
        address, arguments = map(html.unescape, re.search(form, page.text).groups())
        return console.submit(address.removeprefix("/admin/"), json=arguments), arguments

    found = words(console.get(playground(gateway, "q=invoice")))
    assert "up__list_invoices" in found
    assert "run_tool" not in found
    held = console.submit(playground(gateway, "tool=up__list_invoices"))
    assert "Held as a handle" in words(held)
    first, arguments = press(held, "First page")
    assert '"id": 10,' in words(press(first, "Next page")[0])

    query = json.loads(arguments) | {"jsonpath": "$.rows[777].id"}
    answer = console.submit(
        playground(gateway, "tool=query_results&json=1"), json=json.dumps(query)
    )
    assert "Result OK" in words(answer)
    assert "[ 777 ]" in words(answer)


def test_it_shows_only_the_tools_of_a_chosen_key(console, admin, gateway, sdk_upstream):
    gateway.add(sdk_upstream)
    key = admin.create_key(grant(gateway, tools={"readOnly": True}))["keyId"]
    assert f"key={key}" in console.get(f"keys/{key}/").text

    listed = words(console.get(playground(gateway, f"key={key}")))

    assert "up__add" in listed
    assert "up__echo" not in listed


def test_a_suspended_gateway_refuses_it_as_it_does_agents(console, gateway, upstream):
    upstream.add_tool("ping")
    gateway.add(upstream)
    gateway.change(suspended=True)

    assert "suspended" in words(console.submit(playground(gateway, "tool=up__ping")))
    assert upstream.received() == []


def test_an_upstreams_text_stays_text_on_every_page(console, gateway, upstream):
    markup = "<img src=x>"
    schema = {"type": "object", "properties": {markup: {"description": markup, "enum": [markup]}}}
    result = b'{"content":[{"type":"text","text":"<img src=x>\\ud800"}],"n":1e999}'
    upstream.add_tool(
        markup, lambda request: request.reply_raw(result), description=markup, inputSchema=schema
    )
    gateway.change(name=markup, description=markup)
    added = gateway.add(upstream, markup)
    (name,) = (name for name in gateway.agent().tools() if "___img" in name)

    pages = [
        console.submit(playground(gateway, f"tool={name}")),
        console.get(f"upstreams/{added.id}/"),
        console.get(f"upstreams/{added.id}/tool/", name=markup),
        console.get(f"upstreams/{added.id}/delete/"),
        console.get(f"gateways/{gateway.id}/usage/"),
        console.get("keys/new/"),
        *(console.get(path, q=markup) for path in ("gateways/", "upstreams/", "audit/", "calls/")),
    ]

    for page in pages:
        assert html.escape(markup) in page.text, page.url
        assert markup not in page.text, page.url
