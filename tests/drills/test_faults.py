"""One fault after another, each under the mixed load."""

import signal
import time
from contextlib import contextmanager

import psycopg
import pytest
from redis import Redis

from tests.drills.actors import cast
from tests.drills.storm import storm
from tests.drills.traffic import Traffic
from tests.drills.usage import child_running, family, send, usage
from tests.support.processes import eventually, is_running

pytestmark = pytest.mark.timeout(240)

RECOVERY_SECONDS = 5
OUTAGE_SECONDS = 4
FREEZE_SECONDS = 12  # longer than each timeout on the way to Redis and PostgreSQL
CALM_SECONDS = 2

UPSTREAM_USERS = ("Payer", "Echoer", "CacheUser", "HandleUser", "BigReader")
NO_STORE = {"handle_not_created/dispatched", "gateway_unavailable/not_dispatched"}


class Drill:
    def __init__(self, deployment, report):
        self.deployment, self.report = deployment, report
        self.traffic = Traffic(cast(deployment))

    @contextmanager
    def fault(self, may_fail=(), who=None, must_fail=()):
        """The block stages a fault and ends it. Only `who` may fail, and only as in `may_fail`."""
        with self.traffic as traffic:
            self.wait_until_well(time.monotonic())
            began = time.monotonic()
            yield
            ended = time.monotonic()
            self.wait_until_well(ended)
            time.sleep(CALM_SECONDS)
            recovered = self.wait_until_well(ended)
        slowest = max(recovered, key=recovered.get)
        seconds = recovered[slowest] - ended
        outcomes = ", ".join(f"{count} {name}" for name, count in traffic.outcomes().most_common())
        calls = max(when for name, when in recovered.items() if name != "Pusher") - ended
        gathers = recovered["Pusher"] - ended
        self.report(f"requests well after {calls:.1f} s, gathers after {gathers:.1f} s; {outcomes}")
        for actor in traffic.actors:
            actor.audit()
        unexpected = {
            (step.actor, step.outcome)
            for step in traffic.steps
            if step.outcome != "ok"
            and (
                step.outcome not in may_fail
                or step.ended < began
                or (who and step.actor not in who)
            )
        }
        assert not unexpected
        assert set(must_fail) <= traffic.outcomes().keys(), "the fault was not felt"
        assert seconds < RECOVERY_SECONDS, f"{slowest} took {seconds:.1f} s: {traffic.slow(ended)}"

    def wait_until_well(self, moment):
        def is_well():
            assert not self.traffic.broken_promises, "\n".join(self.traffic.broken_promises[:3])
            return self.traffic.well_since(moment)

        return eventually(is_well, timeout=70)

    def wait_for_a_gather(self):
        """So that the fault lands in the middle of one."""
        with psycopg.connect(self.deployment.env["CONTEXTGW_DATABASE_URL"], autocommit=True) as db:
            running = "SELECT 1 FROM repocontext_gather WHERE status = 'RUNNING'"
            eventually(lambda: db.execute(running).fetchone())


@pytest.fixture
def drill(deployment, report):
    return Drill(deployment, report)


def kill_for_a_while(service):
    send([service.process.pid], signal.SIGSTOP)  # so that it starts no more children
    send(family(service.process.pid), signal.SIGKILL)
    service.process.kill()
    time.sleep(OUTAGE_SECONDS)
    service.start()


def test_kill_a_replica(drill, deployment):
    with drill.fault({"HTTP 502"}):
        drill.wait_for_a_gather()
        replica = deployment.replicas[0]
        orphans = family(replica.process.pid)
        replica.process.kill()
        time.sleep(OUTAGE_SECONDS)
        replica.start()
    assert not any(map(is_running, orphans)), "the dead replica left processes behind"


def test_kill_the_job_workers(drill, deployment):
    """The fault ends with the kill: starting new ones is part of the recovery."""
    workers = [child_running(replica.process.pid, "jobs") for replica in deployment.replicas]
    with drill.fault():
        drill.wait_for_a_gather()
        send([pid for worker in workers for pid in family(worker)], signal.SIGKILL)
        deployment.job_workers_killed_at = time.monotonic()


def test_kill_redis(drill, deployment):
    lost_with_redis = {"unknown_handle/not_dispatched"}
    with drill.fault(NO_STORE | lost_with_redis, ["HandleUser"], ["handle_not_created/dispatched"]):
        kill_for_a_while(deployment.redis)


def test_kill_postgresql(drill, deployment):
    with drill.fault({"HTTP 503"}, must_fail=["HTTP 503"]):
        drill.wait_for_a_gather()
        kill_for_a_while(deployment.postgres)


def test_kill_the_upstream(drill, deployment):
    away, cut_off = "upstream_unavailable/not_dispatched", "connection_lost/unknown"
    with drill.fault({away, cut_off}, UPSTREAM_USERS, [away, cut_off]):
        paid = deployment.upstream.payments()
        eventually(lambda: deployment.upstream.payments() != paid)  # so that one is in flight
        kill_for_a_while(deployment.upstream)


def freeze(drill, service):
    """Impatient clients keep arriving meanwhile, and must leave nothing behind in a replica."""
    replica = drill.deployment.replicas[1]
    before = usage(replica)
    send([service.process.pid], signal.SIGSTOP)
    frozen = family(service.process.pid)
    try:
        send(frozen, signal.SIGSTOP)
        sent, peak = storm(replica, drill.traffic.actors, FREEZE_SECONDS)
    finally:
        send(frozen, signal.SIGCONT)
    drill.report(f"{sent} impatient requests took a replica from {before} to {peak}")
    return before, peak


def assert_nothing_piled_up(before, peak):
    assert peak.threads <= before.threads + 40  # what its fixed pools have room to add
    assert peak.memory_mib <= before.memory_mib + 40


def test_freeze_redis(drill, deployment):
    with drill.fault(NO_STORE, ["HandleUser"], ["handle_not_created/dispatched"]):
        before, peak = freeze(drill, deployment.redis)
    assert_nothing_piled_up(before, peak)


def test_freeze_postgresql(drill, deployment):
    with drill.fault({"HTTP 503"}, must_fail=["HTTP 503"]):
        before, peak = freeze(drill, deployment.postgres)
    assert_nothing_piled_up(before, peak)


def test_fill_redis(drill, deployment):
    full = {"handle_storage_full/dispatched"}
    with Redis.from_url(deployment.redis.url()) as redis, drill.fault(full, ["HandleUser"], full):
        limit = redis.info("memory")["used_memory"] + 32 * 2**20
        redis.config_set("maxmemory", limit)
        try:
            redis.setrange("someone else's", 64 * 2**20, "!")
            time.sleep(OUTAGE_SECONDS)
        finally:
            redis.delete("someone else's")
    with Redis.from_url(deployment.redis.url()) as redis:
        redis.config_set("maxmemory", 0)


def test_rolling_restart(drill, deployment):
    with drill.fault():
        for replica in deployment.replicas:
            replica.process.popen.terminate()
            assert replica.process.popen.wait(40) == 0
            replica.start()

    traces = {trace for actor in drill.traffic.actors for trace in getattr(actor, "traces", ())}
    with psycopg.connect(deployment.env["CONTEXTGW_DATABASE_URL"], autocommit=True) as database:
        logged = "SELECT count(*) FROM mcp_endpoint_loggedcall WHERE trace_id = ANY(%s)"
        eventually(lambda: database.execute(logged, [list(traces)]).fetchone() == (len(traces),))
