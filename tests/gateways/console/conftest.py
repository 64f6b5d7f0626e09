import pytest

from tests.support.clients.console import Console


@pytest.fixture(scope="session")
def console(server):
    """The operator, on the shared server. Tests that switch tenants use a login of their own."""
    return Console.of_operator(server)
