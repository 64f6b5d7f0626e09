import pytest

from tests.support.clients.people import Visitor
from tests.support.servers.upstream import text_result


@pytest.fixture(scope="module")
def echo_server(start_module_upstream):
    upstream = start_module_upstream()
    upstream.add_tool("echo", text_result("heard"), annotations={"readOnlyHint": True})
    upstream.add_tool("erase", text_result("erased"))
    return upstream


@pytest.fixture(scope="session")
def company(signin_replicas):
    """The control plane of the tenant `default`, on a deployment with sign-in."""
    return signin_replicas[0].admin


@pytest.fixture(scope="session")
def subsidiary(signin_replicas):
    return signin_replicas[0].create_tenant("subsidiary")


@pytest.fixture(scope="module")
def open_gateway(echo_server):
    def create(admin, **members):
        gateway = admin.create_gateway(compression="DISABLED", **members)
        gateway.add(echo_server)
        return gateway

    return create


@pytest.fixture(scope="module")
def office(company, open_gateway):
    return open_gateway(company, name="Office")


@pytest.fixture(scope="module")
def branch(subsidiary, open_gateway):
    """A Gateway of another tenant."""
    return open_gateway(subsidiary, name="Branch")


@pytest.fixture
def visit(signin_replicas, idp):
    """`visit(*groups)`: the browser of a new account at the identity provider."""
    return lambda *groups: Visitor(signin_replicas[0], idp, idp.add_user(*groups))
