"""Hot views on real Redis and PostgreSQL, with two servers and no worker but the tests' own."""

import json
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest
from redis import Redis as RedisClient

from tests.repocontext.hotviews.staged_workers import StagedWorkers
from tests.repocontext.samples import AUTHORITY, health_in, port_in, service
from tests.support.clients.agent import failure, text
from tests.support.clients.repos import repo_gateway, watch
from tests.support.processes import PATIENCE, Process, clean_env
from tests.support.quick.server import CHEAP_PASSWORDS, migrated_env, overriding
from tests.support.servers.git import GitRepo, smart_http
from tests.support.servers.services import Redis
from tests.support.servers.sockets import LoopbackServer

GATHERS = int(os.environ.get("FRESHNESS_GATHERS", 3))


class Deployment:
    def __init__(self, start_server, postgres, redis, folder):
        AUTHORITY.cert_pem.write_to_path(folder / "ca.pem")
        self.env = migrated_env(postgres, redis) | {
            "CONTEXTGW_DATA_DIR": folder,
            "CONTEXTGW_REPO_ROOTS": folder.parent,
            "CONTEXTGW_CA_BUNDLE": folder / "ca.pem",
            **overriding(CHEAP_PASSWORDS),  # and so the product's own lease
        }
        self.workers = StagedWorkers(clean_env(**self.env))
        self.servers = [start_server(env=self.env), start_server("--no-migrate", env=self.env)]
        self.admin = self.servers[0].admin
        self.redis_server, self.redis = redis, RedisClient.from_url(self.env["CONTEXTGW_REDIS_URL"])
        self.gateway = repo_gateway(self.admin)
        self.agents = [self.gateway.agent(server=server) for server in self.servers]
        for agent in self.agents:
            agent.tools()

    def read(self, repo, server=0):
        return json.loads(text(self.agents[server].call("repos__get_repo_context", repo=repo.slug)))

    def seen(self, repo):
        """The port and the source that each server gives, in turn."""
        return [(port_in(reply), reply["source"]) for reply in (self.read(repo, n) for n in (0, 1))]

    def sql(self, statement, *values):
        with psycopg.connect(self.env["CONTEXTGW_DATABASE_URL"], autocommit=True) as connection:
            connection.execute(statement, values)

    def start(self, role, repo, *staging):
        # As if the seconds had passed after which a silent claim may be taken over.
        self.sql("UPDATE repocontext_repo SET heartbeat_at = NULL WHERE id = %s", repo.id)
        return self.workers.run(role, repo.id, *staging)

    def work(self, repo):
        self.start("gather", repo)

    def jobs(self):
        return self.servers[0].spawn("jobs")


def key(repo):
    return f"contextgw:hot-views:{repo.id}"


def push(repo, port):
    repo.git.commit(service(port))
    return repo.queue()


def status(repo, number):
    return repo.gather_record(number)["status"]


@pytest.fixture(scope="module")
def site(start_module_server, postgres, tmp_path_factory):
    with Redis() as redis:
        site = Deployment(start_module_server, postgres, redis, tmp_path_factory.mktemp("volume"))
        with closing(site.workers):
            yield site


@pytest.fixture(scope="module")
def shared_repo(site, tmp_path_factory):
    git = GitRepo(tmp_path_factory.mktemp("protocol") / "repo", service(port=1))
    repo = watch(site.admin, git)
    repo.git = git
    site.work(repo)
    return repo


@pytest.fixture
def repo(site, shared_repo):
    """Published and hot, at the port `repo.port`."""
    shared_repo.port = port_in(site.read(shared_repo))
    assert site.seen(shared_repo) == [(shared_repo.port, "hot")] * 2
    return shared_repo


def test_an_entry_never_expires_and_after_a_flush_the_cold_answer_is_the_same(site, repo):
    hot = site.read(repo)
    assert site.redis.ttl(key(repo)) == -1

    site.redis.flushdb()

    assert site.read(repo) == hot | {"source": "cold"}
    assert site.read(repo, 1) == hot
    assert site.redis.ttl(key(repo)) == -1


def test_with_hot_views_off_the_answers_are_the_same_and_redis_is_left_alone(
    site, repo, start_server
):
    hot = site.read(repo)
    plain = start_server("--no-migrate", env=site.env | {"CONTEXTGW_HOT_VIEWS": "off"})
    agent = site.gateway.agent(server=plain)
    site.redis.flushdb()

    answers = [
        json.loads(text(agent.call("repos__get_repo_context", repo=repo.slug))) for _ in range(2)
    ]

    assert answers == [hot | {"source": "cold"}] * 2
    assert not site.redis.exists(key(repo))


@pytest.mark.parametrize("damage", ["another version", "not JSON"])
def test_an_entry_that_this_release_cannot_use_is_evicted_on_read(site, repo, damage):
    good = site.redis.get(key(repo))
    other = good.replace(b'"risk_flags":1', b'"risk_flags":2')
    site.redis.set(key(repo), other if damage == "another version" else b"\xff")

    assert site.seen(repo) == [(repo.port, "cold"), (repo.port, "hot")]
    assert site.redis.get(key(repo)) == good


def test_waiting_gathers_merge_and_keep_the_more_thorough_mode(site, repo):
    (number,) = {repo.queue(), repo.queue(mode="force"), repo.queue(mode="cached_only")}
    site.work(repo)

    assert repo.gather_record(number)["mode"] == "force"


def test_an_older_gather_that_finishes_last_changes_nothing(site, repo):
    older = push(repo, repo.port + 1)
    slow = site.start("gather", repo, "STOP", "after", "repocontext.gather.worker:collect")
    newer = push(repo, repo.port + 2)
    # This worker dies before it can write the older gather off.
    site.start("gather", repo, "KILL", "after", "repocontext.gather.worker:publish")
    assert (status(repo, older), status(repo, newer)) == ("RUNNING", "PUBLISHED")

    site.workers.resume(slow)
    site.work(repo)

    assert status(repo, older) == "SUPERSEDED"
    assert site.seen(repo) == [(repo.port + 2, "hot")] * 2


@pytest.mark.parametrize(
    ("when", "step", "moved"),
    [
        ("after", "repocontext.gather.worker:start_next", False),
        ("after", "repocontext.artifacts.blobs:Blobs.write", False),
        ("after", "repocontext.gather.worker:collect", False),
        ("after", "repocontext.gather.publish:record_outcome", False),  # not yet committed
        ("before", "repocontext.signals:gather_finished.send_robust", True),
        ("after", "repocontext.signals:gather_finished.send_robust", True),
        ("before", "repocontext.gather.publish:mark_finished", True),
    ],
)
def test_after_a_crash_at_any_step_a_later_job_finishes_the_gather(site, repo, when, step, moved):
    before, number = site.read(repo), push(repo, repo.port + 1)

    site.start("gather", repo, "KILL", when, step)

    assert status(repo, number) == "RUNNING"
    if moved:
        assert (repo.context()["commit"], port_in(repo.context())) == (repo.git.head, repo.port + 1)
    else:
        assert repo.context() == before
    site.redis.flushdb()
    site.work(repo)
    assert status(repo, number) == "PUBLISHED"
    assert site.seen(repo) == [(repo.port + 1, "hot")] * 2


def test_a_gather_that_keeps_killing_its_worker_fails(site, repo):
    number = repo.queue()
    site.sql("UPDATE repocontext_gather SET attempts = 3 WHERE status = 'QUEUED'")

    site.work(repo)

    assert "died 3 times" in repo.gather_record(number)["error"]
    assert site.seen(repo) == [(repo.port, "hot")] * 2
    assert health_in(site.read(repo))["reasons"] == ["gather_failed"]


@pytest.mark.parametrize("flushed", [False, True])
def test_a_slow_refill_that_lands_after_a_newer_gather_is_never_served(site, repo, flushed):
    site.redis.flushdb()
    slow = site.start("read", repo, "STOP", "after", "repocontext.hotviews.lookup:render_entry")
    number = push(repo, repo.port + 1)
    site.work(repo)
    if flushed:
        site.redis.flushdb()
    site.workers.resume(slow)

    assert json.loads(site.redis.get(key(repo)))["gather"] == number - flushed
    assert site.seen(repo) == [
        (repo.port + 1, "cold" if flushed else "hot"),
        (repo.port + 1, "hot"),
    ]


def test_redis_can_be_down_during_a_gather_and_come_back_with_old_data(site, repo):
    site.redis.save()
    old = site.redis.get(key(repo))
    site.redis_server.stop()
    try:
        number = push(repo, repo.port + 1)
        site.work(repo)
        assert status(repo, number) == "PUBLISHED"
        assert site.seen(repo) == [(repo.port + 1, "cold")] * 2
    finally:
        site.redis_server.start()

    assert site.redis.get(key(repo)) == old
    assert site.seen(repo) == [(repo.port + 1, "cold"), (repo.port + 1, "hot")]


def test_a_redis_that_hangs_gives_cold_answers(site, repo):
    site.redis_server.process.popen.send_signal(signal.SIGSTOP)
    try:
        assert site.seen(repo) == [(repo.port, "cold")] * 2
    finally:
        site.redis_server.process.popen.send_signal(signal.SIGCONT)


def test_an_artifact_of_another_version_is_not_served_but_gathered_again(site, repo):
    site.sql("""UPDATE repocontext_gather SET manifest = manifest || '{"schema_version": 99}'""")
    site.redis.flushdb()

    refused = site.agents[0].call("repos__get_repo_context", repo=repo.slug)

    assert failure(refused)[0] == "not_gathered"
    site.work(repo)
    assert site.seen(repo) == [(repo.port, "hot")] * 2


def test_check_hot_views_finds_and_repairs_drift(site, repo):
    run, good = site.servers[0].run, site.redis.get(key(repo))
    site.redis.set(key(repo), good.replace(b"node:22", b"node:18"))
    site.redis.set("contextgw:hot-views:repo_gone", good)

    found = run("check_hot_views", check=False)
    run("check_hot_views", "--repair")

    assert found.returncode == 1
    assert sorted(found.stdout.splitlines()) == [f"{repo.slug}: differs", "repo_gone: orphaned"]
    assert site.redis.mget(key(repo), "contextgw:hot-views:repo_gone") == [good, None]


@contextmanager
def stalling_repo(site, git):
    """A watched repo whose first fetch hangs, and an event that is set once it does."""
    serve, stalled = smart_http(git.path.parent), threading.Event()

    def stall_once(request):
        if b"command=fetch" not in request.body or stalled.is_set():
            return serve(request)
        stalled.set()
        return request.hang()

    with LoopbackServer(stall_once, tls=AUTHORITY.server_context()) as host:
        yield watch(site.admin, f"{host.origin}/{git.path.name}"), stalled


def test_a_stuck_gather_holds_up_no_other_and_is_run_again_after_its_time_limit(
    site, repo, make_repo
):
    impatient = (
        "import django; django.setup(); from repocontext.gather import processes;"
        "processes.TIME_LIMIT_SECONDS = 3; from gateway_project.cli import main; main()"
    )
    env = clean_env(**site.env, DJANGO_SETTINGS_MODULE="gateway_project.settings")
    with (
        stalling_repo(site, make_repo(service())) as (stuck, stalled),
        Process([sys.executable, "-P", "-c", impatient, "jobs"], env=env) as worker,
    ):
        assert stalled.wait(PATIENCE)
        other = repo.gather()

        retried = stuck.finished(1)
        assert other["status"] == retried["status"] == "PUBLISHED"
        assert other["startedAt"] < retried["startedAt"]
        assert "stopped at its time limit of 3 s" in worker.output
        assert "Traceback" not in worker.output
    stuck.remove()


def test_a_job_worker_killed_in_mid_gather_leaves_nothing_and_the_next_one_completes_it(
    site, make_repo
):
    with stalling_repo(site, make_repo(service())) as (repo, stalled):
        with site.jobs() as doomed:
            assert stalled.wait(PATIENCE)
            doomed.kill()
        assert status(repo, 1) == "RUNNING" and not site.redis.exists(key(repo))
        assert (
            failure(site.agents[0].call("repos__get_repo_context", repo=repo.slug))[0]
            == "not_gathered"
        )

        with site.jobs() as worker:
            assert repo.finished(1)["status"] == "PUBLISHED"
            assert "Traceback" not in worker.output

    assert site.seen(repo) == [(3000, "hot")] * 2
    repo.remove()
    assert not site.redis.exists(key(repo))
    assert (
        failure(site.agents[1].call("repos__get_repo_context", repo=repo.slug))[0] == "unknown_repo"
    )


class TestWithAJobWorker:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def worker(site, shared_repo):
        with site.jobs():
            yield

    @pytest.mark.timeout(120 + 5 * GATHERS)
    @pytest.mark.parametrize("old_entries_return", [False, True])
    def test_no_read_that_begins_after_a_publication_is_older_than_it(
        self, site, repo, old_entries_return
    ):
        """FRESHNESS_GATHERS=200 makes this a longer drill."""
        published, done, old_entries = repo.port, threading.Event(), [site.redis.get(key(repo))]

        def keep_reading(server):
            reads = 0
            while not done.is_set():
                floor = published
                assert port_in(site.read(repo, server)) >= floor
                reads += 1
            return reads

        def keep_restoring():
            while not done.wait(0.005):
                site.redis.set(key(repo), random.choice(old_entries[-3:]))

        with ThreadPoolExecutor() as threads, ExitStack() as stack:
            stack.callback(done.set)
            readers = [threads.submit(keep_reading, server) for server in (0, 1)]
            if old_entries_return:
                threads.submit(keep_restoring)
            for port in range(repo.port + 1, repo.port + 1 + GATHERS):
                number = push(repo, port)
                assert repo.finished(number, interval=0.005)["status"] == "PUBLISHED"
                published = port
                first = site.read(repo, port % 2)
                assert (first["gather"], port_in(first)) == (number, port)
                assert first["source"] == "hot" or old_entries_return
                old_entries.append(site.redis.get(key(repo)) or old_entries[-1])

        assert all(reader.result() > GATHERS for reader in readers)
        assert len(site.admin.items(f"{repo.path}/gathers")) <= 20
        print(f"{GATHERS} gathers, {sum(reader.result() for reader in readers)} reads, none old")
