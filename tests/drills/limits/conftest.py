import re
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.drills.limits.edges import cap_memory
from tests.drills.limits.waits import CASES, seconds_of
from tests.drills.usage import family, usage
from tests.support.network import Authority
from tests.support.server import Server
from tests.support.servers.idp import IdentityProvider
from tests.support.servers.services import Redis
from tests.support.servers.upstream import ScriptedUpstream


@pytest.fixture(scope="package")
def records():
    with Redis() as redis:
        yield redis


@pytest.fixture(scope="package")
def authority():
    return Authority()


@contextmanager
def capped_server(folder, **options):
    """None of its processes may allocate more than the cap."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    with Server(folder, **options) as server:
        for pid in family(server.process.pid):
            cap_memory(pid)
        yield server


@contextmanager
def surviving(server):
    printed = len(server.output)
    yield server
    assert server.is_ready()
    assert not re.search("Traceback|MemoryError", server.output[printed:]), server.output[printed:]


@pytest.fixture(scope="module")
def capped(request, tmp_path_factory, records, idp, authority, summary):
    """A server with default limits."""
    folder = tmp_path_factory.mktemp("capped")
    (folder / "ca.pem").write_text(authority.pem)
    env = idp.env() | {
        "CONTEXTGW_REPO_ROOTS": tmp_path_factory.getbasetemp(),
        "CONTEXTGW_DATABASES": f"records={records.url()}",
        "CONTEXTGW_CA_BUNDLE": folder / "ca.pem",
        "CONTEXTGW_OUTBOUND_ALLOW": "127.0.0.1",
    }
    with capped_server(folder, env=env, jobs=True) as server:
        idp.redirect_uris.add(f"{server.url}/oauth/callback")
        yield server
        name, peak = request.path.stem.removeprefix("test_"), usage(server).peak_mib
        summary.append(f"limits, {name}: the web worker's peak was {peak:.0f} MiB")


@pytest.fixture(scope="package")
def idp():
    with IdentityProvider() as idp:
        yield idp


@pytest.fixture
def server(capped):
    with surviving(capped):
        yield capped


@contextmanager
def starter(folder):
    with ExitStack() as stack:
        yield lambda name="data", **options: stack.enter_context(
            capped_server(folder / name, **options)
        )


@pytest.fixture
def start_own(tmp_path):
    """For a test that needs empty stores or lower limits."""
    with starter(tmp_path) as start:
        yield start


@pytest.fixture(scope="package")
def waits(tmp_path_factory):
    """The future of each time limit's case. They all wait at once."""
    with (
        starter(tmp_path_factory.mktemp("waits")) as start,
        surviving(start()) as server,
        ThreadPoolExecutor(len(CASES)) as pool,
    ):
        yield {
            name: pool.submit(seconds_of, case, server=server, start_own=start)
            for name, (_, case) in CASES.items()
        }


@pytest.fixture(scope="package", autouse=True)
def begin_waits(request):
    """Their minutes pass while the other limits are tried."""
    if any("waits" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("waits")


@pytest.fixture
def start_upstream():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(ScriptedUpstream())


@pytest.fixture
def upstream(start_upstream):
    return start_upstream()


@pytest.fixture
def gateway(server):
    return server.admin.create_gateway()
