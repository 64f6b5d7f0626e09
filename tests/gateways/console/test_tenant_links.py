"""A page's links and forms act on the tenant that it shows, whatever another tab has opened."""

import html
import re
from types import SimpleNamespace
from urllib.parse import urljoin

import pytest

from tests.support.clients.admin import Admin
from tests.support.clients.browser import chromium, log_in
from tests.support.clients.console import Console, FormValues, operator_password, secret, words
from tests.support.clients.people import apply
from tests.support.processes import eventually

OURS, THEIRS = "first-tab", "second-tab"


@pytest.fixture(scope="module")
def tabs(server):
    """Two tenants, each with a Gateway of its own name, and an operator who can open either."""
    operator, gateways = Console.of_operator(server), {}
    for name in (OURS, THEIRS):
        admin = Admin(server.url, secret(operator.submit("tenants/new/", name=name)))
        gateways[name] = gateway = admin.create_gateway(name, toolExposureMode="SEARCH")
        gateway.agent().call("search_tools", query="any")
        apply(gateway, SimpleNamespace(issuer="https://idp.example"), subject=name)
        eventually(lambda gateway=gateway: gateway.admin.items(f"{gateway.path}/calls"))

    def open_tenant(name):
        return operator.get(f"gateways/{gateways[name].id}/")

    return SimpleNamespace(operator=operator, gateways=gateways, open_tenant=open_tenant)


def links(page):
    found = re.findall(r'<a [^>]*?href="((?:/admin/|\?)[^"]*)"', page.text)
    return {urljoin(str(page.url), html.unescape(address)) for address in found}


def shown_tenant(page):
    return re.search(r"Tenant</span>([\w-]+)", page.text)[1]


def test_every_link_and_export_stays_in_its_tenant(tabs):
    waiting, routes, exports = links(tabs.open_tenant(OURS)), set(), 0

    while waiting:
        address = waiting.pop()
        route = re.sub(r"=[^&]*|/\d+/", "", address)
        if route in routes:
            continue
        routes.add(route)
        tabs.open_tenant(THEIRS)
        page = tabs.operator.get(address)
        assert page.status_code == 200, address
        if "content-disposition" in page.headers:
            exports += 1
            assert tabs.gateways[OURS].id in page.text or "q=" in address, address
            assert tabs.gateways[THEIRS].id not in page.text, address
        else:
            assert shown_tenant(page) == OURS, address
            waiting |= links(page)

    assert len(routes) > 30 and exports >= 3


def test_a_form_saves_in_its_tenant_and_leads_on_within_it(tabs):
    tabs.open_tenant(OURS)
    key = tabs.gateways[OURS].create_key(name="short-lived")
    opened = tabs.operator.open("tokens/new/")
    revoked = tabs.operator.submit(f"keys/{key['keyId']}/revoke/")
    tabs.open_tenant(THEIRS)

    made = tabs.operator.submit("tokens/new/", opened, name="made")

    assert shown_tenant(made) == shown_tenant(tabs.operator.get(str(revoked.url))) == OURS
    assert Admin(tabs.gateways[OURS].admin.url, secret(made)).items("/gateways")[0]["name"] == OURS


def test_searching_filtering_and_reloading_stay_in_the_tenant(server, tabs):
    with chromium() as browser:
        first = log_in(browser, server, "admin", operator_password(server))
        for path in ("audit/", "calls/"):
            for step in (first.reload, lambda: first.get_by_role("searchbox").press("Enter")):
                first.request.get(f"/admin/gateways/{tabs.gateways[OURS].id}/")
                first.goto(f"/admin/{path}")
                first.request.get(f"/admin/gateways/{tabs.gateways[THEIRS].id}/")
                with first.expect_navigation():
                    step()
                assert OURS in first.get_by_title("Switch tenant").inner_text()


def test_naming_another_tenant_gains_a_user_nothing(server, tabs):
    tabs.open_tenant(OURS)
    user = Console(server).log_in(*tabs.operator.create_user("of-first-tab", "ADMINISTRATOR"))
    opened = FormValues(user.get("gateways/new/").text).values

    assert OURS in words(user.get("audit/", tenant=OURS))
    for tenant in (THEIRS, "missing"):
        assert user.get("audit/export/", tenant=tenant).status_code == 404
        assert user.submit("gateways/new/", opened, name="x", _tenant=tenant).status_code == 404
    assert tabs.operator.get("audit/export/", tenant="missing").status_code == 404
