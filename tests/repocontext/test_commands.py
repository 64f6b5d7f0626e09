import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from tests.repocontext.samples import port_in, service
from tests.support.quick.server import QuickServer


def test_gather_watches_any_folder_shows_progress_and_prints_the_views(make_repo, tmp_path):
    git = make_repo(service() | {"x/Dockerfile": "FROM a\nCMD \x1b[2Jhello", "y/Dockerfile": ""})

    done = QuickServer(tmp_path / "data").run("gather", ".", cwd=git.path)  # no server is started

    assert "entrypoint: partial" in done.stderr
    for line in (
        "node app.js (shell form)",
        "native_modules: Depends on sharp.",
        "no instructions",
    ):
        assert line in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.django_db
def test_gather_finds_a_watched_repo_again_and_prints_its_last_good_facts(make_repo):
    git, as_json, stale = make_repo(service()), StringIO(), StringIO()
    call_command("gather", str(git))
    git.commit(service(port=4000))

    call_command("gather", str(git), "--json", stdout=as_json)
    git.git("update-ref", "-d", "refs/heads/main")
    with pytest.raises(CommandError, match="is empty") as failure:
        call_command("gather", "repo-0", stdout=stale)

    second = json.loads(as_json.getvalue())
    assert (second["repo"], second["gather"], port_in(second)) == ("repo-0", 2, 4000)
    assert failure.value.returncode == 1 and "stale (gather_failed)" in stale.getvalue()


@pytest.mark.django_db
def test_gather_does_not_watch_a_folder_that_is_no_repository(tmp_path):
    with pytest.raises(CommandError, match="not the top folder of a git repository"):
        call_command("gather", str(tmp_path))
