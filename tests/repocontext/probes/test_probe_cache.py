from dataclasses import replace

import pytest

from repocontext.errors import GatherError
from repocontext.limits import Limits
from repocontext.probes import secret_scan
from repocontext.probes.base import BuildSettings, Probe
from repocontext.probes.images.dockerfiles import DOCKERFILES
from repocontext.probes.registry import PROBES
from tests.repocontext.probing import Probed
from tests.support.servers.git import Symlink

FILES = {
    "Dockerfile": 'FROM node:22\nCOPY start /\nCMD ["/start"]\n',
    "start": "#!/usr/bin/env node\n",
    "package.json": "{}",
    "index.js": "",
    "README.md": "",
}
READ_EVERY_FILE = {"languages", "secrets", "skills"}


@pytest.fixture
def repo(make_repo):
    return make_repo(FILES)


def test_equal_inputs_give_equal_bytes(make_repo):
    assert Probed(make_repo(FILES)).blobs == Probed(make_repo(FILES)).blobs


@pytest.mark.parametrize(
    ("change", "rerun"),
    [
        ({}, set()),
        ({"README.md": "new"}, READ_EVERY_FILE),
        ({"index.js": "new"}, READ_EVERY_FILE | {"shell_usage"}),
        ({"start": "#!/bin/sh\n"}, READ_EVERY_FILE | {"entrypoint"}),
        ({"start": None}, READ_EVERY_FILE | {"entrypoint"}),
        ({"Dockerfile": FILES["Dockerfile"] + "# note"}, READ_EVERY_FILE | {"dockerfiles"}),
        ({"node_modules/a/package.json": "{}"}, set()),
    ],
)
def test_a_commit_reruns_only_the_probes_it_concerns_and_gives_what_a_full_run_would(
    repo, change, rerun
):
    first = Probed(repo)
    repo.commit(change)

    second = Probed(repo, cache=first.cache)

    assert second.ran == rerun
    assert second.blobs == Probed(repo).blobs


def test_settings_and_probe_versions_are_part_of_the_key(repo):
    cache = Probed(repo).cache
    newer = [replace(one, version=99) if one.name == "ci" else one for one in PROBES]
    builds = {"Dockerfile": BuildSettings(build_args={"A": "1"})}

    assert Probed(repo, cache=cache, probes=newer, builds=builds).ran == {"ci", "dockerfiles"}


def test_only_new_blobs_are_scanned_unless_forced(repo, monkeypatch):
    cache, scanned = Probed(repo).cache, []
    monkeypatch.setattr(secret_scan, "_scan", lambda content, kind: scanned.append(content) or [])
    repo.commit({"new.txt": "new", "moved.json": "{}"})

    Probed(repo, cache=cache)
    assert scanned == [b"new"]

    assert len(Probed(repo, cache=cache, mode="force").ran) == len(PROBES)
    assert b"{}" in scanned


def test_cached_only_fails_on_a_miss(repo):
    cache = Probed(repo).cache
    assert Probed(repo, cache=cache, mode="cached_only").ran == set()
    repo.commit({"index.js": "new"})

    with pytest.raises(GatherError, match="languages probe is not cached"):
        Probed(repo, cache=cache, mode="cached_only")


def test_a_failure_is_not_cached_and_does_not_stop_other_probes(repo, caplog):
    def crash(inputs):
        raise ValueError(inputs.read("Dockerfile"))

    probes = [replace(one, run=crash) if one is DOCKERFILES else one for one in PROBES]
    failed = Probed(repo, probes=probes)

    summary = failed.views["confidence_summary"]
    assert summary["probes"]["entrypoint"]["status"] == "failed"
    assert summary["probes"]["projects"]["status"] == "ok"
    assert (summary["overall"], summary["index_health"]["reasons"]) == ("low", ["probe_failed"])
    assert {"os_packages", "custom_certs"} <= set(failed.views["risk_flags"]["unchecked"])
    assert "ValueError" in caplog.text and "node:22" not in caplog.text + failed.stored
    assert Probed(repo, cache=failed.cache).blobs == Probed(repo).blobs


def test_a_probe_can_read_only_its_inputs(repo):
    nosy = Probe("nosy", 1, list, lambda inputs: list(map(inputs.exists, FILES)), globs=("*.js",))

    assert Probed(repo, probes=[nosy]).outputs["nosy"]["data"] == [False, False, False, True, False]


@pytest.mark.parametrize(
    ("limits", "probe", "cause"),
    [
        (Limits(files=3), "projects", "over the limit of 3 files"),
        (Limits(file_bytes=30), "secrets", "Dockerfile is over the size limit of 30 bytes"),
        (Limits(probe_seconds=0), "projects", "took longer than the limit of 0 s"),
    ],
)
def test_hitting_a_limit_is_reported_and_lowers_confidence(repo, limits, probe, cause):
    found = Probed(repo, limits=limits)

    assert cause in found.warnings(probe)
    assert found.outputs[probe]["confidence"] == "low"


def test_excluded_files_are_not_read(probe):
    found = probe(
        {"examples/a/Dockerfile": "FROM a", "b.py": "", "c.js": ""}, exclude=["examples/**", "*.py"]
    )

    assert found.outputs["dockerfiles"]["status"] == "not_applicable"
    assert [one["name"] for one in found.outputs["languages"]["data"]["languages"]] == [
        "javascript"
    ]


def test_symlinks_are_followed_inside_the_tree_and_nowhere_else(probe, tmp_path):
    (tmp_path / "outside").write_text("FROM leaked")
    hops = {f"hop{n}": Symlink(f"hop{n + 1}") for n in range(8)}
    found = probe(
        {
            **hops,
            "hop8": "FROM inside",
            "eight/Dockerfile": Symlink("../hop1"),
            "nine/Dockerfile": Symlink("../hop0"),
            "absolute/Dockerfile": Symlink(tmp_path / "outside"),
            "escaping/Dockerfile": Symlink("../../outside"),
            "dangling/Dockerfile": Symlink("nothing"),
        }
    )

    assert [image["final_base_image"] for image in found.views["entrypoint"]["images"]] == [
        "inside"
    ]
    assert found.outputs["dockerfiles"]["warnings"] == [
        "absolute/Dockerfile is a symlink to an absolute path.",
        "dangling/Dockerfile is a symlink to a missing file.",
        "escaping/Dockerfile is a symlink that leaves the repository.",
        "nine/Dockerfile is a symlink that takes more than 8 hops.",
    ]


def test_a_path_that_is_not_utf8_is_still_read(probe):
    assert probe({b"caf\xe9/Dockerfile": "FROM a"}).image["dockerfile"] == "caf\\xe9/Dockerfile"
