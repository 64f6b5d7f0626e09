from tests.support.clients.console import words


def test_why_the_first_discovery_failed_is_shown_until_one_works(console, gateway, upstream):
    upstream.intercept = lambda request: request.send(401)
    added = gateway.create_upstream(name="wiki", kind="MCP", mcp={"endpoint": upstream.url})
    cause = added["initialCatalogFailure"]["detail"]
    pages = [f"gateways/{gateway.id}/usage/", f"upstreams/{added.id}/"]

    assert "needs OAuth" in cause
    assert added.reload()["checkError"] == cause
    assert all(cause in words(console.get(page)) for page in pages)

    upstream.intercept = None
    added.refresh()
    assert not any(cause in words(console.get(page)) for page in pages)
