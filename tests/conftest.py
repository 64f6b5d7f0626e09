"""Fixtures for every test. docs/development.md shows how they fit together."""

import shutil
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.quick.server import CHEAP_PASSWORDS, QuickServer, migrated_env, overriding
from tests.support.server import Server
from tests.support.servers.idp import IdentityProvider
from tests.support.servers.sdk_upstream import (
    sample_server,
    serve_everything,
    serve_sdk,
)
from tests.support.servers.services import (
    Postgres,
    Redis,
)
from tests.support.servers.upstream import ScriptedUpstream

_live_servers = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Show what the servers last printed beside a failure."""
    report = yield
    if report.failed:
        report.sections += [
            (f"Output of {server.url}", server.output[-3000:]) for server in _live_servers
        ]
    return report


@cache
def _migrated_database(base):
    """Copied for each embedded server, because migrating is half of a first start."""
    server = QuickServer(base / "migrated")
    server.run("migrate")
    return server.data_dir / "gateway.sqlite3"


@contextmanager
def _server_factory(tmp_path_factory):
    with ExitStack() as stack:

        def start(*arguments, env=None, real=False, **options):
            # Upstreams outlive their tests, and by then their ports may be someone else's.
            options["env"] = {"CONTEXTGW_CATALOG_CHECK_SECONDS": "0", **(env or {})}
            server_class = Server if real else QuickServer
            server = server_class(tmp_path_factory.mktemp("data"), *arguments, **options)
            if not options["env"].keys() & {"CONTEXTGW_DATABASE_URL", "CONTEXTGW_DATA_DIR"}:
                shutil.copy(_migrated_database(tmp_path_factory.getbasetemp()), server.data_dir)
            _live_servers.append(server)
            stack.callback(_live_servers.remove, server)
            return stack.enter_context(server)

        yield start


@contextmanager
def _upstream_factory():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(ScriptedUpstream(*args, **options))


@pytest.fixture
def start_server(tmp_path_factory):
    """`start_server(*arguments, env={...}, jobs=False)`: a `QuickServer` for this test alone.

    With `real=True` it is a `Server`: the installed program, with nothing overridden.
    """
    with _server_factory(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_server(tmp_path_factory):
    with _server_factory(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def start_session_server(tmp_path_factory):
    with _server_factory(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def server(start_session_server):
    """The shared server: embedded, default settings, jobs on."""
    return start_session_server(jobs=True)


@pytest.fixture(scope="session")
def daphne_server(start_session_server):
    return start_session_server("--server", "daphne")


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="session")
def redis():
    with Redis() as service:
        yield service


@pytest.fixture(scope="session")
def replicas(postgres, redis, tmp_path_factory):
    """Two servers of one deployment on PostgreSQL and Redis. The first runs jobs.

    They are the installed program with its own lease, since freshness is tested on them.
    """
    env = migrated_env(postgres, redis) | overriding(CHEAP_PASSWORDS)
    # Replicas share their files, as they would on a volume or in a bucket.
    env["CONTEXTGW_DATA_DIR"] = tmp_path_factory.mktemp("volume")
    with _server_factory(tmp_path_factory) as start:
        yield start(env=env, jobs=True, real=True), start("--no-migrate", env=env, real=True)


@pytest.fixture(scope="session")
def idp():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="session")
def signin_replicas(idp, postgres, redis, start_session_server):
    """Two servers of a deployment that signs people in through `idp`. The first is public."""
    env = migrated_env(postgres, redis) | idp.env() | {"CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1"}
    first = start_session_server(env=env)
    idp.redirect_uris.add(f"{first.url}/oauth/callback")
    shared = {"CONTEXTGW_PUBLIC_URL": first.url, "CONTEXTGW_DATA_DIR": first.data_dir}
    return first, start_session_server("--no-migrate", env=env | shared)


@pytest.fixture(scope="session")
def admin(server):
    """The shared server's control plane, as the tenant `default`."""
    return server.admin


@pytest.fixture(scope="session")
def stranger(server):
    """The shared server's control plane, as another tenant."""
    return server.create_tenant("stranger")


@pytest.fixture
def gateway(admin):
    """A new, empty Gateway on the shared server."""
    return admin.create_gateway()


@pytest.fixture
def start_upstream():
    """`start_upstream(version, sse=False, tls=None)`: a `ScriptedUpstream` for this test."""
    with _upstream_factory() as start:
        yield start


@pytest.fixture(scope="module")
def start_module_upstream():
    with _upstream_factory() as start:
        yield start


@pytest.fixture
def upstream(start_upstream):
    """A modern `ScriptedUpstream`, not yet added to any Gateway."""
    return start_upstream()


@pytest.fixture(scope="session")
def sdk_upstream():
    """An official-SDK server with the tools `echo`, `add`, `count` and `fail`."""
    with serve_sdk(sample_server()) as running:
        yield running


@pytest.fixture(scope="session")
def everything_upstream():
    with serve_everything() as running:
        yield running
