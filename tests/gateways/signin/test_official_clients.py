"""Given only the endpoint's URL, the official clients sign in through a real browser."""

import asyncio
import json
import subprocess

import httpx2
import pytest

from tests.support.clients.agent import text
from tests.support.clients.browser import chromium
from tests.support.outside import NODE_SOURCES, node_modules


def sign_in_and_allow(address, login, client_name):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(address)
        page.get_by_label("Account").fill(login)
        page.get_by_role("button", name="Next").click()
        page.get_by_role("heading", name=client_name).wait_for()
        page.get_by_role("button", name="Allow").click()
        page.wait_for_url("**/callback?code=*")


async def test_the_python_client_signs_in_and_calls_a_tool(office, idp):
    from mcp import Client
    from mcp.client.oauth import BrowserAuth
    from mcp.client.streamable_http import streamable_http_client

    login, browsing = idp.add_user("Everyone"), []

    async def open_url(address):
        work = asyncio.to_thread(sign_in_and_allow, address, login, "Python client")
        browsing.append(asyncio.create_task(work))

    def new_session(**options):
        return httpx2.AsyncClient(trust_env=False, timeout=60, **options)

    auth = BrowserAuth("Python client", open_url=open_url, http_client_factory=new_session)
    async with (
        new_session(auth=auth) as session,
        Client(streamable_http_client(office["mcpEndpoint"], http_client=session)) as client,
    ):
        result = await client.call_tool("up__echo", {})

    assert result.content[0].text == "heard"
    assert len(await asyncio.gather(*browsing)) == 1


@pytest.mark.parametrize("major", ["1", "2"])
def test_the_typescript_clients_sign_in_refresh_and_call_a_tool(office, idp, major):
    arguments = [node_modules().parent, major, office["mcpEndpoint"], "up__echo"]
    command = ["node", NODE_SOURCES / "sign-in.mjs", *arguments]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            address = client.stdout.readline().strip()
            sign_in_and_allow(address, idp.add_user("Everyone"), f"TypeScript {major}")
            assert text(json.loads(client.stdout.readline())) == "heard"
        finally:
            client.kill()
