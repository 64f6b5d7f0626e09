"""From docs/repo-probes.md. A gather goes on past each of these, and says what it left out."""

import random

import pytest

from tests.drills.limits.edges import KIB, MIB, names, padded
from tests.support.clients.agent import failure
from tests.support.clients.repos import repo_gateway, watch
from tests.support.network import Authority
from tests.support.servers.git import GitRepo, Symlink
from tests.support.servers.sockets import LoopbackServer


def links(count):
    chain = {f"{number}": Symlink(f"{number + 1}") for number in range(1, count)}
    return {"package.json": Symlink("1"), **chain, f"{count}": "{}"}


def aliases(count):
    thousands, ones = divmod(count, 1000)
    return f"a: &a [{'0,' * 999}]\nb: &b 0\nc: [{'*a,' * thousands}{'*b,' * ones}]"


def stages(count):
    return {"Dockerfile": "FROM a\n" * count}


def doubled(size):
    return {
        "Dockerfile": f"FROM a\nENV A={'x' * 1024}\nENV B={'$A' * 63}{'-' * (size - 63 * 1024)}"
    }


def skill(description="a", files=0):
    texts = {"SKILL.md": f"---\nname: a\ndescription: {description}\n---\n"}
    texts |= dict.fromkeys(names(files), "")
    return {f".claude/skills/a/{name}": text for name, text in texts.items()}


# The probe, the most that it reads, and a repository with that much.
REPOS = {
    "file_size": ("projects", MIB, lambda n: {"package.json": padded({}, n)}),
    "lockfile_size": (
        "projects",
        20 * MIB,
        lambda n: {"package.json": "{}", "package-lock.json": padded({}, n)},
    ),
    "yaml_nesting": (
        "projects",
        100,
        lambda n: {"pnpm-workspace.yaml": "{a: " * n + "0" + "}" * n},
    ),
    "yaml_aliases": ("projects", 100_000, lambda n: {"pnpm-workspace.yaml": aliases(n)}),
    "symlinks": ("projects", 8, links),
    "files": ("languages", 200_000, lambda n: {f"{i % 500}/{i}.go": "" for i in range(n)}),
    "stages": ("dockerfiles", 1000, stages),
    "expanded_value": ("dockerfiles", 64 * KIB, doubled),
    "nested_variables": (
        "dockerfiles",
        32,
        lambda n: {"Dockerfile": f"FROM a\nUSER {'${A:-' * n}a{'}' * n}"},
    ),
    "skill_description": ("skills", 1024, lambda n: skill("x" * n)),
    "skill_files": ("skills", 200, lambda n: skill(files=n - 1)),
}


@pytest.mark.parametrize("name", REPOS)
def test_limit_of_a_gather(name, server, tmp_path):
    probe, most, files_with = REPOS[name]
    agent = repo_gateway(server.admin).change(compression="DISABLED").agent()

    def warnings(amount):
        repo = watch(server.admin, GitRepo(tmp_path / str(amount), files_with(amount)))
        assert repo.finished(1)["status"] == "PUBLISHED"
        detail = agent.call("repos__get_repo_detail", repo=repo.slug, kind="probe", name=probe)
        return detail["structuredContent"]["warnings"]

    assert not warnings(most)
    assert warnings(most + 1)


def test_a_repository_full_of_secrets_is_gathered_and_none_is_served(server, tmp_path):
    """50,000 of them, and one that fills a file."""
    files = {
        f"{name}.env": "".join(f"A_SECRET=Zq7-{name}-{line}-Xw9\n" for line in range(100))
        for name in names(500)
    }
    files["long.env"] = "A_SECRET=Zq7-" + random.Random(1).randbytes(MIB // 2 - 10).hex()
    files["Dockerfile"] = 'FROM a\nCMD ["db", "Zq7-n499-99-Xw9"]'
    repo = watch(server.admin, GitRepo(tmp_path / "repo", files))

    assert repo.finished(1)["status"] == "PUBLISHED"
    assert repo.context()["views"]["entrypoint"]["images"][0]["cmd"]["argv"] == ["db", "[redacted]"]


def test_limits_of_what_is_kept(server, tmp_path):
    source = GitRepo(tmp_path / "repo", {"a": ""})
    repo, agent = watch(server.admin, source), repo_gateway(server.admin).agent()
    for name in names(21):
        trace = server.admin.post(f"{repo.path}/traces", {"commit": source.head, "scenario": name})
        repo.finished(trace.json()["gather"]["number"])

    def trace(name):
        return agent.call("repos__get_repo_detail", repo=repo.slug, kind="trace", name=name)

    assert failure(trace("n0"))[0] == "not_found" and not trace("n1").get("isError")
    assert len(server.admin.items(f"{repo.path}/gathers")) == 20


def test_limits_of_a_fetch(start_own, tmp_path):
    """Set lower than their defaults of 1 GiB and 300 s. The last good facts stay."""
    limits = {"CONTEXTGW_REPO_MAX_MIRROR_BYTES": 4 * MIB, "CONTEXTGW_REPO_MAX_FETCH_SECONDS": 3}
    authority = Authority()
    (tmp_path / "ca.pem").write_text(authority.pem)
    env = {"CONTEXTGW_REPO_ROOTS": tmp_path, "CONTEXTGW_CA_BUNDLE": tmp_path / "ca.pem"}
    admin, noise = start_own(env=env | limits, jobs=True).admin, random.Random(1).randbytes
    source = GitRepo(tmp_path / "repo", {"a.png": noise(4 * MIB - 16 * KIB)})
    repo = watch(admin, source)
    assert repo.finished(1)["status"] == "PUBLISHED"

    source.commit({"a.png": noise(4 * MIB - 16 * KIB)})
    assert repo.gather()["status"] == "PUBLISHED"  # what older commits held does not count
    good = source.head
    source.commit({"b.png": noise(16 * KIB)})
    assert "over the mirror limit" in repo.gather()["error"]
    assert repo.context()["commit"] == good
    source.commit({"a.png": None})
    assert repo.gather()["status"] == "PUBLISHED"

    with LoopbackServer(lambda one: one.hang(), tls=authority.server_context()) as silent:
        stalled = watch(admin, f"{silent.origin}/a.git").finished(1)
    assert "limit of 3 s" in stalled["error"]


def test_a_few_trees_that_list_a_billion_files_are_cut_short(server, tmp_path):
    source = GitRepo(tmp_path / "repo", {"a": ""})
    tree = source.git("rev-parse", "main^{tree}")
    for _ in range(9):
        listing = "".join(f"040000 tree {tree}\t{digit}\n" for digit in range(10))
        tree = source.git("mktree", stdin=listing.encode())
    author = ("-c", "user.name=t", "-c", "user.email=t@test")
    source.git("update-ref", "refs/heads/main", source.git(*author, "commit-tree", "-mt", tree))
    repo = watch(server.admin, source)

    assert repo.finished(1)["status"] == "PUBLISHED"
    assert repo.context()["views"]["confidence_summary"]["overall"] == "low"
