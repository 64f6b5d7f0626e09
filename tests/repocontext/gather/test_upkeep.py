"""Gathers run in this process: the outbound guard, the lease, the object store and its sweep."""

import os
import shutil
import socket
import time
from datetime import timedelta
from ipaddress import ip_network
from types import SimpleNamespace

import pytest
from django.utils import timezone

from gateways.freshness import LEASE_SECONDS
from gateways.models import Tenant
from repocontext import tasks
from repocontext.actions import create_repo, request_gather
from repocontext.artifacts.blobs import Blobs, mirror_path
from repocontext.gather.worker import run_next
from repocontext.gather_queue import next_scheduled
from repocontext.hotviews.lookup import read_context
from repocontext.models import Repo
from tests.repocontext.samples import AUTHORITY, port_in, service
from tests.support.network import Proxy
from tests.support.servers.git import smart_http
from tests.support.servers.sockets import LoopbackServer

pytestmark = pytest.mark.django_db


def gather(repo):
    queued = request_gather(repo, actor="test")
    run_next(repo.pk)
    queued.refresh_from_db()
    return queued


@pytest.fixture
def hosted(make_repo, tmp_path, settings, monkeypatch):
    """Another tenant's repo at git.invalid, a name that resolves to whatever `answers` holds."""
    answers, resolve = [], socket.getaddrinfo

    def stub(host, *arguments, **options):
        if host == "git.invalid" and not answers:
            raise socket.gaierror
        return resolve(answers[0] if host == "git.invalid" else host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", stub)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings.CA_BUNDLE = tmp_path / "ca.pem"
    AUTHORITY.cert_pem.write_to_path(settings.CA_BUNDLE)
    with LoopbackServer(smart_http(tmp_path), tls=AUTHORITY.server_context("git.invalid")) as host:
        source = f"https://git.invalid:{host.port}/{make_repo(service()).path.name}"
        repo = create_repo(
            Tenant.objects.create(name="other"), actor="test", slug="a", source=source
        )
        yield repo, host, answers


def test_the_address_is_checked_at_each_gather(hosted, settings):
    repo, host, answers = hosted
    assert "could not be resolved" in gather(repo).error

    answers.append("127.0.0.1")
    assert "address is not allowed" in gather(repo).error
    assert host.requests == []

    settings.OUTBOUND_ALLOW = [ip_network("127.0.0.1/32")]
    assert gather(repo).status == "PUBLISHED"


@pytest.mark.parametrize("version", ["2.36.6", "2.4.12", "unknown"])
def test_a_git_too_old_to_be_held_to_the_checked_address_never_connects(
    hosted, settings, tmp_path, monkeypatch, version
):
    repo, host, answers = hosted
    answers.append("127.0.0.1")
    settings.OUTBOUND_ALLOW = [ip_network("127.0.0.1/32")]
    (old := tmp_path / "git").write_text(
        f'#!/bin/sh\n[ "$2" = version ] && echo git version {version} && exit\n'
        f'exec {shutil.which("git")} "$@"\n'
    )
    old.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    assert "need git 2.37 or later" in gather(repo).error
    assert host.requests == []


def test_the_mirror_of_a_repo_that_was_deleted_on_another_host_is_removed(make_repo):
    source = str(make_repo(service()))
    kept, deleted = (
        create_repo(Tenant.operators(), actor="test", slug=slug, source=source, any_folder=True)
        for slug in "ab"
    )
    for repo in (kept, deleted):
        mirror_path(repo.pk).mkdir(parents=True)
    Repo.objects.filter(pk=deleted.pk).delete()

    tasks.remove_deleted_mirrors()

    assert [mirror_path(repo.pk).exists() for repo in (kept, deleted)] == [True, False]


def test_git_goes_through_the_company_proxy(hosted, monkeypatch):
    with Proxy() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.origin)

        assert gather(hosted[0]).status == "PUBLISHED"

    assert proxy.hosts() == {"git.invalid"}


def test_a_folder_that_is_no_longer_allowed_is_not_read(make_repo, settings, tmp_path):
    settings.REPO_ROOTS = [tmp_path]
    repo = create_repo(Tenant.operators(), actor="test", slug="a", source=str(make_repo(service())))
    settings.REPO_ROOTS = []

    assert "CONTEXTGW_REPO_ROOTS" in gather(repo).error


def test_old_gathers_go_and_the_sweep_takes_only_old_blobs_that_nothing_refers_to(
    make_repo, settings, monkeypatch
):
    monkeypatch.setattr("repocontext.gather.publish.KEPT_GATHERS", 2)
    git, settings.HOT_VIEWS = make_repo(service(port=1111)), False
    repo = create_repo(Tenant.operators(), actor="test", slug="a", source=str(git), any_folder=True)
    folder = settings.DATA_DIR / "storage/repocontext" / repo.pk
    for port in (2222, 3333, 4444):
        gather(repo)
        git.commit(service(port))
    Blobs("repo_deleted").write(b"{}")
    for blob in [*folder.iterdir(), *folder.with_name("repo_deleted").iterdir()]:
        os.utime(blob, (time.time() - 90_000,) * 2)
    Blobs(repo.pk).write(b'"young"')

    tasks.delete_unused_files()

    kept = "".join(blob.read_text() for blob in folder.iterdir())
    assert [one.number for one in repo.gathers.order_by("number")] == [2, 3]
    assert [text in kept for text in ("1111/", "2222/", "3333/", "young")] == [
        False,
        True,
        True,
        True,
    ]
    assert not folder.with_name("repo_deleted").exists()
    assert port_in(read_context(repo)) == 3333


def test_a_gather_shows_as_running_until_the_lease_is_over_even_when_a_newer_one_won(
    make_repo, monkeypatch
):
    source = str(make_repo(service()))
    repo = create_repo(Tenant.operators(), actor="test", slug="a", source=source, any_folder=True)
    repo.gathers.update(status="RUNNING", attempts=1)  # and its worker has died
    request_gather(repo, actor="test")
    waits = []

    def statuses():
        return list(repo.gathers.order_by("number").values_list("status", flat=True))

    def wait(seconds):
        waits.append((seconds, statuses(), read_context(repo)["gather"]))

    monkeypatch.setattr("gateways.freshness.time", SimpleNamespace(sleep=wait))
    run_next(repo.pk)
    run_next(repo.pk)

    assert waits == [
        (LEASE_SECONDS, ["RUNNING", "RUNNING"], 2),
        (LEASE_SECONDS, ["RUNNING", "PUBLISHED"], 2),
    ]
    assert statuses() == ["SUPERSEDED", "PUBLISHED"]


def test_a_failing_object_store_fails_the_gather_by_name(make_repo, settings):
    source = str(make_repo(service()))
    repo = create_repo(Tenant.operators(), actor="test", slug="a", source=source, any_folder=True)
    (in_the_way := settings.DATA_DIR / "storage/repocontext" / repo.pk).parent.mkdir(
        parents=True, exist_ok=True
    )
    in_the_way.touch()

    assert "object store" in gather(repo).error
    in_the_way.unlink()
    assert gather(repo).status == "PUBLISHED"


def test_a_blob_cut_short_by_a_crash_is_written_again(settings):
    blobs = Blobs("repo_crashed")
    name = blobs.write(b"[1, 2]")
    (settings.DATA_DIR / f"storage/repocontext/repo_crashed/{name}.json").write_bytes(b"[1")

    assert blobs.read(blobs.write(b"[1, 2]")) == b"[1, 2]"


def test_nightly_gathers_are_spread_over_the_small_hours():
    times = [next_scheduled(Repo(pk=f"repo_{number}")) for number in range(200)]

    assert {moment.hour for moment in times} == {0, 1, 2, 3, 4}
    assert all(0 < (moment - timezone.now()).total_seconds() + 1 <= 86_401 for moment in times)


@pytest.fixture
def local_repo(make_repo):
    source = str(make_repo(service()))
    return create_repo(Tenant.operators(), actor="test", slug="a", source=source, any_folder=True)


def take_over(repo):
    Repo.objects.filter(pk=repo.pk).update(claim="another", heartbeat_at=timezone.now())


@pytest.mark.parametrize("step", ["fetching", "languages", "runtime_trace"])
def test_a_gather_that_lost_its_claim_stops_and_writes_nothing(local_repo, step):
    run_next(local_repo.pk, lambda now: now.startswith(step) and take_over(local_repo))

    local_repo.refresh_from_db()
    assert (local_repo.claim, local_repo.current) == ("another", None)
    assert list(local_repo.gathers.values_list("status", "outcome")) == [("RUNNING", "")]
    assert not local_repo.cached_outputs.exists()


def test_a_sweep_that_lost_its_claim_deletes_nothing(local_repo, monkeypatch):
    blobs = Blobs(local_repo.pk)
    wanted_again = blobs.write(b"{}")
    monkeypatch.setattr(tasks, "UNUSED_FILES_KEPT", timedelta(days=-1))
    monkeypatch.setattr(tasks, "_prune_cache_and_list_blobs", lambda repo: take_over(repo) or set())

    tasks.delete_unused_files()

    assert blobs.read(wanted_again) == b"{}"
