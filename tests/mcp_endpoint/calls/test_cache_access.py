from tests.support.clients.admin import grant
from tests.support.clients.agent import meta, text
from tests.support.servers.upstream import text_result

CACHED = {"whoami": {"cache": {"ttlSeconds": 60}}}


def test_a_cached_answer_reaches_nobody_who_could_not_have_fetched_it(admin, upstream):
    upstream.add_tool("whoami", lambda request: text_result(request.headers["Authorization"][-1]))
    first, second = admin.create_gateway(), admin.create_gateway()
    for gateway, secret in ((first, "secret-1"), (second, "secret-2")):
        authentication = {"methods": [{"bearer": {"value": secret}}]}
        gateway.add(upstream, mcp={"authentication": authentication}, toolPolicies=CACHED)
    narrowed = admin.create_key(grant(first, tools={"deny": ["up__whoami"]}))["token"]
    call = {"name": "up__whoami"}

    first.agent().call("up__whoami")
    assert meta(first.agent().call("up__whoami"), "invocation")["cache"]["status"] == "hit"

    assert text(second.agent().call("up__whoami")) == "2"
    assert first.agent(token=narrowed).error("tools/call", call)["data"]["reason"] == "unknown_tool"
    outsider = first.agent(token=second.token)
    assert outsider.post(outsider.message("tools/call", call)).status_code == 403
