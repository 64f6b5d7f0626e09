import pytest

from tests.support.clients.console import Console
from tests.support.servers.protected import serve_protected


@pytest.fixture(scope="session")
def notes():
    with serve_protected() as accounts:
        yield accounts


@pytest.fixture(scope="session")
def operator(signin_replicas):
    return Console.of_operator(signin_replicas[0])
