"""Several servers on one PostgreSQL and Redis."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.clients.agent import text
from tests.support.clients.http import check_documented, expect, http, problem
from tests.support.processes import eventually, is_listening
from tests.support.protocol import LEGACY
from tests.support.server import production_env
from tests.support.servers.services import Postgres


@contextmanager
def load_from(agent, callers=2):
    """Keep calling `up__echo` throughout; every call must succeed."""
    stop = threading.Event()

    def keep_calling():
        calls = 0
        while not stop.is_set():
            assert text(agent.call("up__echo")) == "{}"
            calls += 1
        return calls

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            yield
        finally:
            stop.set()
    assert all(caller.result() for caller in running)


@pytest.fixture
def gateway(replicas, upstream):
    gateway = replicas[0].admin.create_gateway()
    gateway.add(upstream)
    return gateway


@pytest.mark.timeout(600)
def test_a_key_revoked_on_one_replica_is_refused_by_the_other_at_once(replicas, gateway):
    first, second = replicas
    with ThreadPoolExecutor(10) as pool:
        keys = list(pool.map(lambda _: gateway.create_key(), range(200)))

    def revoke(key):
        agent = gateway.agent(token=key["token"], server=second)
        before = agent.status()
        expect(first.admin.delete(f"/v1/api-keys/{key['keyId']}"), 204)
        return before, agent.status()

    with load_from(gateway.agent(server=second)), ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(revoke, keys))

    assert outcomes == [(200, 401)] * 200


def test_a_changed_upstream_shows_on_the_other_replica_at_once(replicas, gateway, start_upstream):
    agent = gateway.agent(server=replicas[1])
    with load_from(agent):
        added = gateway.add(start_upstream(), "new")

        for enabled in (False, True) * 3:
            assert ("new__echo" in agent.tools()) != enabled
            added.change(enabled=enabled)


def test_a_session_opened_on_one_replica_works_on_the_other(replicas, gateway):
    agent = gateway.agent(LEGACY)
    agent.initialize()

    agent.url = gateway.endpoint(replicas[1])

    assert agent.session_id and text(agent.call("up__echo")) == "{}"


def test_several_workers_share_one_port(replicas, gateway, start_server):
    server = start_server("--workers", "2", env=replicas[0].env)
    agent = gateway.agent(LEGACY, server=server)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: text(agent.call("up__echo")), range(40))) == {"{}"}
    server.process.kill()

    eventually(lambda: not is_listening(server.port))  # so the other worker ended too


def test_calls_run_no_sql_of_their_own(replicas, postgres, gateway, start_server):
    logged = replicas[0].env | {"PGOPTIONS": "-c log_statement=all"}
    server = start_server("--no-migrate", env=logged)
    agent = gateway.agent(server=server)
    strangers = [gateway.agent(server=server, token=f"iris_{n:032x}.guess") for n in range(200)]
    text(agent.call("up__echo"))
    assert [stranger.status() for stranger in strangers[:2]] == [401, 401]
    already_logged, began = len(postgres.process.output), time.monotonic()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: text(agent.call("up__echo")), range(1000))) == {"{}"}
        assert set(pool.map(lambda stranger: stranger.status(), strangers)) == {401}

    log, seconds = postgres.process.output[already_logged:], time.monotonic() - began
    statements = re.findall(r"LOG: +(?:statement|execute [^:]*): (.*)", log)
    lease_reads = [sql for sql in statements if "gateways_generation" in sql]
    assert 0 < len(lease_reads) <= 20 * seconds + 2
    assert [sql for sql in statements if sql.startswith("SELECT")] == lease_reads
    batches = statements.count("BEGIN")  # of the call log, each with its totals
    assert 0 < batches <= 2 * seconds + 2
    assert len(statements) - len(lease_reads) <= 12 * (batches + 1)


def test_a_database_outage_is_a_503_that_ends_by_itself(redis, start_server, upstream):
    with Postgres() as postgres:
        server = start_server(env=production_env(postgres, redis))
        gateway = server.admin.create_gateway()
        gateway.add(upstream)
        agent = gateway.agent()
        text(agent.call("up__echo"))
        check_documented(server.admin.get("/gateways"))  # reads the OpenAPI document while it can

        postgres.stop()

        eventually(lambda: agent.status() != 200)
        problem(agent.post(agent.message("tools/list")), 503, "service-unavailable")
        with ThreadPoolExecutor(2) as pool:
            listing = pool.submit(server.admin.get, "/gateways")
            readiness = http.get(f"{server.url}/health/readiness")
        problem(listing.result(), 503, "service-unavailable")
        assert readiness.status_code == 503
        assert not re.search("postgres|database", readiness.text, re.IGNORECASE)
        assert expect(http.get(f"{server.url}/health/liveness"), 200) == {"status": "UP"}

        postgres.start()

        eventually(lambda: server.is_ready() and agent.status() == 200)
        assert text(agent.call("up__echo")) == "{}"
        assert gateway.change(name="Back")["name"] == "Back"
        server.stop()
