import shutil

import pytest

from tests.repocontext.gather.test_fetching import LOGIN, TOKEN
from tests.repocontext.samples import AUTHORITY, health_in, port_in, service, skill
from tests.support.clients.http import blamed, expect, problem
from tests.support.clients.repos import watch
from tests.support.processes import eventually
from tests.support.servers.git import smart_http
from tests.support.servers.sockets import LoopbackServer


def test_a_new_repo_is_gathered_and_each_gather_shows_the_commit_of_its_time(gathered_repo):
    repo = gathered_repo()
    assert (repo.context()["commit"], repo.context()["source"]) == (repo.git.head, "hot")
    assert repo["webhookUrl"].endswith(f"{repo.path}/webhook")

    repo.git.commit(service(port=4000))
    gather, context = repo.gather(), repo.context()

    assert (gather["number"], gather["status"], gather["commit"]) == (2, "PUBLISHED", repo.git.head)
    assert (context["gather"], port_in(context), context["source"]) == (2, 4000, "hot")
    assert health_in(context)["status"] == "fresh"
    assert "webhookSecret" not in repo.reload()


def test_a_failed_gather_leaves_the_last_good_facts_marked_stale(gathered_repo):
    repo = gathered_repo()
    good, moved = repo.context(), repo.git.path.with_name("moved")
    repo.git.path.rename(moved)

    gather, context = repo.gather(), repo.context()

    assert gather["status"] == "FAILED" and "No git repository" in gather["error"]
    assert context["views"]["risk_flags"] == good["views"]["risk_flags"]
    assert context["views"]["confidence_summary"]["overall"] == "low"
    assert health_in(context) == health_in(good) | {"status": "stale", "reasons": ["gather_failed"]}
    moved.rename(repo.git.path)
    repo.gather()
    assert health_in(repo.context())["status"] == "fresh"


def test_a_cached_only_miss_shows_how_far_the_ref_has_moved(gathered_repo):
    repo = gathered_repo()
    indexed, seen = repo.git.head, repo.git.commit(service(port=1))

    assert "not cached" in repo.gather(mode="cached_only")["error"]

    health = health_in(repo.context())
    assert (health["indexed_commit"], health["seen_commit"]) == (indexed, seen)
    assert health["reasons"] == ["gather_failed", "inputs_changed"]


def test_a_repo_with_no_good_gather_says_why(watcher, make_repo):
    repo = watch(watcher.admin, make_repo())
    repo.finished(1)

    assert (
        "is empty" in problem(repo.admin.get(f"{repo.path}/context"), 409, "not-gathered")["detail"]
    )


def test_changing_what_is_read_queues_a_gather(gathered_repo):
    repo = gathered_repo({"Dockerfile": "ARG V=1\nFROM a:$V AS one\nFROM b", "x/Dockerfile": ""})
    build = {"target": "one", "buildArgs": {"V": "2", "NPM_TOKEN": "hunter2"}}

    repo.change(exclude=["x/"], builds={"Dockerfile": build})

    assert repo.finished(2)["trigger"] == "CHANGE"
    assert repo.context()["views"]["entrypoint"]["images"][0]["final_base_image"] == "a:2"
    assert repo.context()["views"]["confidence_summary"]["overall"] == "high"
    assert repo["builds"]["Dockerfile"]["buildArgs"] == {"V": "2", "NPM_TOKEN": "[redacted]"}
    repo.change(slug="renamed")
    assert len(repo.admin.items(f"{repo.path}/gathers")) == 2
    problem(repo.try_change(expectedRevision="0" * 32), 412, "revision-conflict")


def test_a_schedule_gathers_by_itself(gathered_repo):
    repo = gathered_repo()
    assert repo["nextGatherAt"][11:13] < "05"
    repo.git.commit(service(port=5000))

    repo.change(intervalSeconds=1)

    eventually(lambda: port_in(repo.context()) == 5000)
    assert repo.gather_record(2)["trigger"] == "SCHEDULE"
    assert "nextGatherAt" not in repo.change(intervalSeconds=0)


def test_a_trace_is_taken_in_and_goes_out_of_date_with_the_next_commit(gathered_repo, watcher):
    repo = gathered_repo()
    trace = {"commit": repo.git.head, "scenario": "boot", "executed": ["app --password hunter2"]}
    trace["files"] = [f"/usr/lib/{number:0400}" for number in range(6000)]  # over 2 MiB

    created = expect(repo.admin.post(f"{repo.path}/traces", trace), 201)

    repo.finished(created["gather"]["number"])
    summary = repo.context()["views"]["confidence_summary"]
    assert (summary["probes"]["runtime_trace"]["status"], summary["index_health"]["reasons"]) == (
        "ok",
        [],
    )
    stored = (watcher.data_dir / "storage/repocontext" / repo.id).iterdir()
    assert not any(b"hunter2" in blob.read_bytes() for blob in stored)
    repo.git.commit({"new": ""})
    repo.gather()
    assert health_in(repo.context())["reasons"] == ["trace_outdated"]
    bad = repo.admin.post(f"{repo.path}/traces", {"commit": "HEAD", "files": [1]})
    assert blamed(bad) == {"/commit", "/files"}


def test_deleting_a_repo_removes_its_files_and_its_hot_views(gathered_repo, watcher):
    repo = gathered_repo()
    assert len(list(watcher.data_dir.rglob(repo.id))) == 3

    repo.remove()

    assert list(watcher.data_dir.rglob(repo.id)) == []
    problem(repo.admin.get(repo.path), 404, "repo-not-found")


def test_a_lost_artifact_is_gathered_again(gathered_repo, watcher):
    repo = gathered_repo()
    shutil.rmtree(watcher.data_dir / "storage/repocontext" / repo.id)
    (watcher.data_dir / "hot-views" / repo.id).unlink()

    problem(repo.admin.get(f"{repo.path}/context"), 409, "not-gathered")

    assert repo.finished(2)["trigger"] == "REPAIR"
    assert port_in(repo.context()) == 3000


@pytest.mark.parametrize(
    ("members", "place"),
    [
        ({"slug": "Has Space"}, "/slug"),
        ({"source": "--upload-pack=x"}, "/source"),
        ({"source": "https://me:hunter2@git.invalid/a"}, "/source"),
        ({"source": "/etc"}, "/source"),
        ({"source": "{root}/../outside"}, "/source"),
        ({"source": "{root}/link"}, "/source"),
        ({"source": "{root}/pointer"}, "/source"),
        ({"source": "{root}/guessed"}, "/source"),
        ({"ref": "-x"}, "/ref"),
        ({"exclude": ["a\\"]}, "/exclude"),
        ({"credentialId": "cred_0"}, "/credentialId"),
    ],
)
def test_bad_settings_are_refused_by_name(watcher, members, place):
    root = watcher.env["CONTEXTGW_REPO_ROOTS"]
    if not (root / "link").is_symlink():
        (root / "link").symlink_to(root.parent)
        (root / "guessed.git").symlink_to(root.parent)
        (root / "pointer").write_text("gitdir: ..\n")
    body = {"slug": "bad", "source": "{root}/fine", **members}

    response = watcher.admin.post("/repos", body | {"source": body["source"].format(root=root)})

    assert blamed(response) == {place}
    assert "hunter2" not in response.text


def test_another_tenant_sees_no_repo_and_reaches_neither_this_host_nor_its_network(
    gathered_repo, outsider
):
    repo = gathered_repo()
    calls = [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("GET", "/context"), ("GET", "/gathers/1")]

    for method, route in [*calls, ("POST", "/gathers"), ("POST", "/traces"), ("GET", "/gathers")]:
        problem(outsider.request(method, repo.path + route, {}), 404, "repo-not-found")
    assert outsider.items("/repos") == []
    with LoopbackServer(lambda request: request.send(404)) as private:
        for source in (str(repo.git), f"https://127.0.0.1:{private.port}/a"):
            assert blamed(outsider.post("/repos", {"slug": "a", "source": source})) == {"/source"}
    problem(
        repo.admin.post("/repos", {"slug": repo.slug, "source": repo["source"]}),
        409,
        "slug-conflict",
    )


def test_a_credential_is_write_only_and_goes_to_its_own_host_alone(watcher, make_repo, tmp_path):
    admin, git = watcher.admin, make_repo(service())
    body = {"name": "host", "host": "127.0.0.1", "token": "wrong"}
    credential = expect(admin.post("/repo-credentials", body), 201)
    path, at = f"/repo-credentials/{credential['credentialId']}", credential["revision"]

    with LoopbackServer(smart_http(tmp_path, LOGIN), tls=AUTHORITY.server_context()) as host:
        repo = watch(
            admin, f"{host.origin}/{git.path.name}", credentialId=credential["credentialId"]
        )
        assert "refused the credential" in repo.finished(1)["error"]
        moved = admin.patch(path, {"expectedRevision": at, "host": "localhost"})
        assert blamed(moved) == {"/token"}
        changed = expect(admin.patch(path, {"expectedRevision": at, "token": TOKEN}), 200)
        assert repo.finished(2)["commit"] == git.head
        assert blamed(repo.try_change(source=f"https://localhost:{host.port}/a")) == {
            "/credentialId"
        }

    in_use = admin.delete(path, params={"expectedRevision": changed["revision"]})
    problem(in_use, 409, "credential-in-use")
    kept = b"".join(file.read_bytes() for file in watcher.data_dir.rglob("*") if file.is_file())
    assert TOKEN not in str(changed) + watcher.output and TOKEN.encode() not in kept


def test_changing_the_skill_library_gathers_again(gathered_repo, watcher, tmp_path):
    repo = gathered_repo({"wants-the-skill": ""})
    (tmp_path / "draft/new").mkdir(parents=True)
    (tmp_path / "draft/new/SKILL.md").write_text(skill("new", files="wants-the-skill"))

    (tmp_path / "draft").rename(watcher.data_dir / "skills")

    (listed,) = eventually(lambda: repo.context()["views"]["available_skills"]["skills"])
    assert (listed["name"], listed["origin"]) == ("new", "org")
