import json

from playwright.sync_api import expect

from tests.support.clients.agent import Agent, text
from tests.support.clients.browser import chromium, log_in
from tests.support.clients.console import operator_password
from tests.support.processes import free_port
from tests.support.protocol import MODERN


def test_from_nothing_to_a_connected_agent(start_server, sdk_upstream):
    server = start_server()
    with chromium() as browser:
        clipboard = ["clipboard-read", "clipboard-write"]
        page = log_in(browser, server, "admin", operator_password(server), permissions=clipboard)
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", errors.append)

        def press(name, role="button"):
            page.get_by_role(role, name=name, exact=True).first.click()

        press("New Gateway", "link")
        page.get_by_label("Name").fill("Engineering")
        press("Create Gateway")

        page.get_by_label("Name", exact=True).fill("Sample")
        page.get_by_label("Transport").select_option("stdio")
        expect(page.get_by_text("Private certificates")).to_be_hidden()
        page.get_by_label("Transport").select_option("streamable-http")
        expect(page.get_by_text("Private certificates")).to_be_visible()
        page.get_by_label("Server URL").fill(f"http://127.0.0.1:{free_port()}/mcp")
        press("Add a credential")
        page.get_by_label("Token", exact=True).fill("upstream-secret")
        press("Add and discover tools")
        expect(page.get_by_role("alert")).to_contain_text("Discovery failed")
        expect(page.get_by_role("alert")).to_contain_text("the connection was refused")

        page.get_by_label("Server URL").fill(sdk_upstream.url)
        press("Remove")
        press("Save")
        expect(page.get_by_text("Add two integers.")).to_be_visible()

        press("Connect an agent", "link")
        page.get_by_label("Name the agent's key").fill("laptop")
        press("Mint a key")
        page.get_by_label("Cursor").check()
        page.locator(".code-block:visible").get_by_role("button", name="Copy").click()
        copied = json.loads(page.evaluate("navigator.clipboard.readText()"))
        page.reload()
        expect(page.locator("[data-shown-once]")).to_have_count(0)

        (configured,) = copied["mcpServers"].values()
        token = configured["headers"]["Authorization"].removeprefix("Bearer ")
        agent = Agent(configured["url"], token, MODERN)
        assert text(agent.call("sample__echo", text="connected")) == "connected"

        while not page.locator("canvas").count():
            page.goto("/admin/")
        assert page.evaluate("Chart.getChart(document.querySelector('canvas')).data.labels.length")

        page.set_viewport_size({"width": 390, "height": 800})
        page.goto("/admin/gateways/")
        press("Engineering", "link")
        for part in page.locator(".tabs a, td").all():
            box = part.bounding_box()
            assert box["x"] + box["width"] <= 390, f"{part.inner_text()} is off a phone's screen"

    assert errors == []
    assert all(address.startswith((server.url, "data:")) for address in requested)
    assert len(server.admin.get("/v1/api-keys").json()["apiKeys"]) == 1
