"""The address rules are checked as text. Connections go only to this test's loopback servers."""

import socket
from ipaddress import ip_network

import aiohttp
import pytest
from aiohttp.abc import AbstractResolver
from yarl import URL

from gateways.core.outbound.guard import AddressRefused, check_address
from gateways.core.outbound.http import HttpClient
from gateways.core.outbound.proxy import proxy_for
from gateways.models import Tenant
from tests.support.servers.sockets import LoopbackServer

OPERATOR, CUSTOMER = Tenant(name="default"), Tenant(name="customer")


def allowed(address, tenant):
    try:
        check_address(address, tenant)
    except AddressRefused:
        return False
    return True


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "2002:a9fe:a9fe::",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "100.100.100.200",
        "168.63.129.16",
        "224.0.0.1",
    ],
)
def test_metadata_and_link_local_addresses_are_refused_to_everyone(address, settings):
    settings.OUTBOUND_ALLOW = [ip_network("0.0.0.0/0"), ip_network("::/0")]

    assert (allowed(address, OPERATOR), allowed(address, CUSTOMER)) == (False, False)


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "10.1.2.3", "100.64.0.1", "fd12::1"],
)
def test_private_addresses_are_the_operators_alone(address):
    assert (allowed(address, OPERATOR), allowed(address, CUSTOMER)) == (True, False)


def test_other_tenants_reach_public_addresses_and_the_allowed_ranges(settings):
    settings.OUTBOUND_ALLOW = [ip_network("10.1.0.0/16")]

    verdicts = [allowed(address, CUSTOMER) for address in ("1.1.1.1", "10.1.2.3", "10.2.0.1")]

    assert verdicts == [True, True, False]


class StubResolver(AbstractResolver):
    address = "127.0.0.1"

    async def resolve(self, host, port=0, family=socket.AF_INET):
        entry = {"family": socket.AF_INET, "proto": 0, "flags": 0}
        return [{"hostname": host, "host": self.address, "port": port, **entry}]

    async def close(self):
        pass


@pytest.fixture
def site():
    with LoopbackServer(lambda request: request.send(headers={"Connection": "close"})) as server:
        yield server


@pytest.mark.parametrize("host", ["127.0.0.1", "inside.test"])
async def test_a_refused_address_gets_no_connection_whether_literal_or_resolved(site, host):
    async with HttpClient(f"http://{host}:{site.port}", CUSTOMER, resolver=StubResolver()) as http:
        with pytest.raises(aiohttp.ClientConnectorError) as refusal:
            await http.request("GET")

    assert isinstance(refusal.value.os_error, AddressRefused)
    assert site.requests == []


async def test_the_address_is_checked_again_at_each_connect(site, settings):
    url = f"http://inside.test:{site.port}"
    async with HttpClient(url, CUSTOMER, resolver=StubResolver()) as http:
        settings.OUTBOUND_ALLOW = [ip_network("127.0.0.1/32")]
        async with http.request("GET") as response:
            assert response.status == 200

        settings.OUTBOUND_ALLOW = []
        with pytest.raises(aiohttp.ClientConnectorError):
            await http.request("GET")

    assert len(site.requests) == 1


async def test_a_redirect_is_not_followed(site):
    with LoopbackServer(
        lambda request: request.send(307, headers={"Location": site.origin})
    ) as hop:
        async with HttpClient(hop.origin, OPERATOR) as http, http.request("GET") as response:
            assert response.status == 307

    assert site.requests == []


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://mcp.example.test", True),
        ("http://mcp.example.test", False),
        ("https://wiki.corp.test", False),
        ("https://10.1.2.3", False),
        ("https://10.2.2.3", True),
        ("https://localhost:8443", False),
    ],
)
def test_the_proxy_variables_choose_the_route(url, proxied, monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, 10.1.0.0/16")

    assert proxy_for(URL(url)) == (URL("http://proxy.test:3128") if proxied else None)


async def test_clients_share_connections_within_a_tenant_alone():
    with LoopbackServer(lambda request: request.send()) as site:
        async with HttpClient(f"{site.origin}/b", OPERATOR) as staying:
            async with HttpClient(f"{site.origin}/a", OPERATOR) as leaving:
                await (await leaving.request("GET")).read()
            async with HttpClient(site.origin, CUSTOMER) as other:
                with pytest.raises(aiohttp.ClientConnectorError):
                    await other.request("GET")
            await (await staying.request("GET")).read()
            with pytest.raises(RuntimeError):
                leaving.request("GET")

        first, second = site.requests
        assert (first.path, second.path) == ("/a", "/b")
        assert first.socket is second.socket
