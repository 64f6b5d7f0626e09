from tests.support.clients.admin import Gateway
from tests.support.clients.http import expect


def test_a_gateway_made_in_the_console_holds_a_typed_tools_big_result(console, admin, upstream):
    rows = {"rows": [{"id": number, "note": "x" * 100} for number in range(3000)]}
    result = {"content": [], "structuredContent": rows}
    upstream.add_tool("typed", lambda request: result, outputSchema={"type": "object"})
    gateway_id = console.submit("gateways/new/", name="Typed").url.path.split("/")[3]
    stored = expect(admin.get(f"/gateways/{gateway_id}"), 200)
    gateway = Gateway(admin, "/gateways", gateway_id, stored)
    gateway.add(upstream)

    answer = gateway.agent().call("up__typed")["structuredContent"]

    assert "handle" in answer and "rows" not in answer
    assert gateway["widenOutputSchemas"] and not admin.create_gateway()["widenOutputSchemas"]
