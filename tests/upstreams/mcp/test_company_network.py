"""TLS settings, a company's own certificate authority, and its proxy."""

import pytest

from tests.support.clients.agent import failure, text
from tests.support.clients.http import blamed, problem
from tests.support.network import STUB_RESOLVER, Authority, Proxy

COMPANY, PRIVATE = Authority(), Authority()


@pytest.fixture(scope="module")
def proxy():
    with Proxy() as running:
        yield running


@pytest.fixture(scope="module")
def office(start_module_server, proxy, tmp_path_factory):
    bundle = tmp_path_factory.mktemp("company") / "roots.pem"
    bundle.write_text(COMPANY.pem)
    env = {
        "CONTEXTGW_CA_BUNDLE": bundle,
        "HTTPS_PROXY": proxy.origin.replace("//", "//staff:s%40cret@"),
        "NO_PROXY": "other.test, .direct.loopback.test",
    }
    return start_module_server(env=env | STUB_RESOLVER)


@pytest.fixture
def gateway(office, proxy):
    proxy.requests.clear()
    return office.admin.create_gateway()


def at(host, upstream):
    return {"endpoint": upstream.url.replace("127.0.0.1", host)}


def discovery_failure(gateway, mcp):
    return gateway.create_upstream(name="bad", kind="MCP", mcp=mcp)["initialCatalogFailure"]


def test_the_company_authority_is_trusted_and_loopback_skips_the_proxy(
    gateway, start_upstream, proxy
):
    gateway.add(start_upstream(tls=COMPANY.server_context()))

    assert text(gateway.agent().call("up__echo")) == "{}"
    assert proxy.requests == []


@pytest.mark.parametrize(("authority", "name"), [(PRIVATE, "127.0.0.1"), (COMPANY, "other.test")])
def test_a_certificate_that_does_not_check_out_is_refused(gateway, start_upstream, authority, name):
    upstream = start_upstream(tls=authority.server_context(name))

    reported = discovery_failure(gateway, {"endpoint": upstream.url})

    assert reported["status"] == 424 and "certificate" in reported["detail"].lower()
    assert upstream.requests == []


def test_an_upstreams_own_authority_is_trusted_for_it_alone(gateway, start_upstream):
    upstream = start_upstream(tls=PRIVATE.server_context())

    gateway.add(upstream, mcp={"tls": {"caCertificate": PRIVATE.pem}})

    assert text(gateway.agent().call("up__echo")) == "{}"
    assert discovery_failure(gateway, {"endpoint": upstream.url})["status"] == 424


def test_a_client_certificate_is_presented_and_its_key_is_secret(office, gateway, start_upstream):
    upstream = start_upstream(tls=COMPANY.server_context(clients_from=PRIVATE))
    certificate, key = PRIVATE.client_identity()
    assert discovery_failure(gateway, {"endpoint": upstream.url})["status"] == 424

    added = gateway.add(upstream, mcp={"tls": {"clientCertificate": certificate, "clientKey": key}})
    added.change(name="Echoed back", mcp=added["mcp"])

    assert text(gateway.agent().call("up__echo")) == "{}"
    assert "clientKey" not in added["mcp"]["tls"]
    assert not office.has_written(key.splitlines()[1])
    assert blamed(added.try_change(mcp={"endpoint": upstream.url + "2"}))


def test_bad_tls_settings_are_named(gateway, upstream):
    added = gateway.add(upstream)
    certificate, _ = PRIVATE.client_identity()
    _, other_key = PRIVATE.client_identity()

    for tls in (
        {"caCertificate": "not PEM é"},
        {"clientCertificate": certificate},
        {"clientKey": other_key},
        {"clientCertificate": certificate, "clientKey": other_key},
    ):
        response = added.try_change(mcp={"tls": tls})

        assert all(pointer.startswith("/mcp/tls") for pointer in blamed(response))
        assert other_key.splitlines()[1] not in response.text


def test_a_host_only_the_proxy_knows_is_reached_through_it(gateway, start_upstream, proxy):
    upstream = start_upstream(tls=COMPANY.server_context("wiki.company.test"))
    secret = {"authentication": {"methods": [{"bearer": {"value": "hunter2"}}]}}

    gateway.add(upstream, mcp=at("wiki.company.test", upstream) | secret)

    assert text(gateway.agent().call("up__echo")) == "{}"
    assert proxy.hosts() == {"wiki.company.test"}
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic c3RhZmY6c0BjcmV0"
    assert not any("hunter2" in str(request.headers) for request in proxy.requests)
    assert upstream.received()[0].headers["Proxy-Authorization"] is None


def test_a_host_in_no_proxy_is_reached_directly(gateway, start_upstream, proxy):
    upstream = start_upstream(tls=COMPANY.server_context("wiki.direct.loopback.test"))

    gateway.add(upstream, mcp=at("wiki.direct.loopback.test", upstream))

    assert text(gateway.agent().call("up__echo")) == "{}"
    assert proxy.requests == []


def test_a_refusing_proxy_dispatches_nothing(gateway, start_upstream, proxy, monkeypatch):
    upstream = start_upstream(tls=COMPANY.server_context("wiki.company.test"))
    added = gateway.add(upstream, mcp=at("wiki.company.test", upstream))
    monkeypatch.setattr(proxy, "handle", lambda request: request.send(407))

    result = gateway.agent().call("up__echo")
    refresh = gateway.admin.post(f"{added.path}/refresh")

    assert failure(result) == ("upstream_unavailable", "not_dispatched")
    assert "cret" not in str(problem(refresh, 424, "resource-unavailable")) + str(result)


def test_another_tenant_cannot_reach_inside_by_name(office, start_upstream, proxy):
    gateway = office.create_tenant("guest").create_gateway()
    proxy.requests.clear()

    for host in ("a.direct.loopback.test", "proxied.loopback.test", "2130706433", "127.1"):
        upstream = start_upstream(tls=COMPANY.server_context("*.loopback.test"))
        body = {"name": host, "kind": "MCP", "mcp": at(host, upstream)}

        response = gateway.admin.post(f"{gateway.path}/upstreams", body)

        assert blamed(response) == {"/mcp/endpoint"}, host
    assert proxy.requests == []
