"""Two deployments, embedded and on PostgreSQL, that both know the Redis databases below."""

from contextlib import ExitStack

import pytest
from redis import Redis as Client

from tests.support.clients.surfaces import Surface
from tests.support.quick.server import migrated_env
from tests.support.servers.services import Redis
from tests.support.servers.sockets import LoopbackServer
from tests.upstreams.surfaces.relay import Relay

READ_ONLY = ["on", ">secret", "~*", "+@read", "+select", "+ping"]
USERS = {
    "reader": [
        *READ_ONLY,
        "&__redis__:invalidate",
        "+subscribe",
        "+client|id",
        "+client|tracking",
        "+info",
    ],
    "untracked": READ_ONLY,
    "blind": [*READ_ONLY, "-scan"],
    "unsized": [*READ_ONLY, "-memory"],
}


@pytest.fixture(scope="session")
def source():
    """The user's Redis."""
    users = [word for name, rules in USERS.items() for word in ("--user", name, *rules)]
    with Redis(*users) as service:
        yield service


@pytest.fixture(scope="session")
def relay(source):
    with Relay(source.port) as running:
        yield running
        running.shutdown()


@pytest.fixture(scope="session")
def embedder():
    """An embedding service. Tests set its `handle`."""
    with LoopbackServer(lambda request: request.send(500)) as service:
        yield service


@pytest.fixture(scope="session")
def surface_env(source, relay, embedder):
    def url(login, database=0):
        return source.url(database).replace("//", f"//{login}@")

    databases = {
        "records": url("reader:secret"),  # may not write, so no test passes if we try
        "untracked": url("untracked:secret"),
        "blind": url("blind:secret"),
        "refused": url("reader:wrong"),
        "relayed": relay.url(0),
        "spare": source.url(1),
        "spare-again": source.url(1).replace("127.0.0.1", "localhost"),
    }
    return {
        "CONTEXTGW_DATABASES": ",".join(map("=".join, databases.items())),
        "CONTEXTGW_EMBEDDING_ENDPOINT": f"{embedder.origin}/v1",
        "CONTEXTGW_EMBEDDING_MODEL": "tiny",
        "CONTEXTGW_EMBEDDING_API_KEY": "embedding-key",
    }


@pytest.fixture(scope="session")
def on_sqlite(start_session_server, surface_env):
    limits = {
        "CONTEXTGW_MAX_SURFACE_ITEMS": 700,
        "CONTEXTGW_COMPRESSION_MAX_CAPTURE_BYTES": 1_000_000,
        "CONTEXTGW_MAX_CONCURRENT_PAGED_CAPTURES": 1,
        "CONTEXTGW_PAGED_CAPTURE_WAIT_MS": 100,
    }
    return start_session_server(env=surface_env | limits, jobs=True)


@pytest.fixture(scope="session")
def on_postgresql(start_session_server, surface_env, postgres, redis):
    extra = {
        "CONTEXTGW_MAX_PAGED_CAPTURE_BYTES_IN_FLIGHT": 1_000_000,
        "CONTEXTGW_SURFACE_DATABASE": "records",
    }
    env = surface_env | migrated_env(postgres, redis) | extra
    return start_session_server(env=env, jobs=True)


@pytest.fixture(params=["on_sqlite", "on_postgresql"])
def on_both(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def records(source):
    """A client that writes to the user's Redis, which starts empty."""
    with Client(port=source.port, host="127.0.0.1") as client:
        client.flushall()
        yield client


@pytest.fixture
def surface_on(records):
    """`surface_on(server, *entities)`: a Surface in a new Gateway, removed after the test."""
    with ExitStack() as stack:

        def create(server, *entities, **options):
            surface = Surface(server.admin.create_gateway(), *entities, **options)
            path, delete = surface.upstream.path, server.admin.delete
            stack.callback(
                lambda: delete(path, params={"expectedRevision": surface.upstream["revision"]})
            )
            return surface

        yield create
