"""A database that freezes or restarts. `make drills` stages the same under load."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.drills.usage import family, send, usage
from tests.support.clients.http import http
from tests.support.clients.repos import watch
from tests.support.processes import eventually
from tests.support.server import production_env
from tests.support.servers.git import GitRepo
from tests.support.servers.services import Postgres

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

REQUESTS = 40


@pytest.fixture(scope="module")
def database():
    with Postgres() as own:
        yield own


@pytest.fixture(scope="module")
def replica(database, redis, start_module_server, tmp_path_factory):
    roots = {"CONTEXTGW_REPO_ROOTS": tmp_path_factory.getbasetemp()}
    return start_module_server(env=production_env(database, redis) | roots, jobs=True)


def test_requests_to_a_frozen_database_are_refused_and_hold_no_threads(replica, database):
    before, frozen = usage(replica).threads, family(database.process.pid)
    send(frozen, signal.SIGSTOP)
    try:
        eventually(lambda: not replica.is_ready())
        with ThreadPoolExecutor(REQUESTS) as pool:
            answers = pool.map(replica.admin.get, ["/gateways"] * REQUESTS)
            assert {answer.status_code for answer in answers} == {503}
        assert usage(replica).threads < before + 5
        assert http.get(f"{replica.url}/health/live").status_code == 200
    finally:
        send(frozen, signal.SIGCONT)


def test_requests_and_jobs_go_on_when_the_database_is_back(replica, database, tmp_path):
    source = GitRepo(tmp_path / "repo", {"a": ""})
    repo = watch(replica.admin, source)
    repo.finished(1)
    with ThreadPoolExecutor(REQUESTS) as pool:  # fills the pool with connections that will die
        list(pool.map(replica.admin.get, ["/gateways"] * REQUESTS))

    database.stop()
    eventually(lambda: "No jobs run until" in replica.output and not replica.is_ready())
    database.start()
    eventually(replica.is_ready)

    assert repo.gather()["status"] == "PUBLISHED"
