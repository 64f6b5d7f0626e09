import asyncio
import base64
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from subprocess import PIPE

import asyncssh
import pytest

from repocontext.errors import GatherError
from repocontext.git.access import GitAccess, fetch_environment
from repocontext.git.mirror import Mirror
from repocontext.git.source import check_ref, parse_source
from repocontext.git.tree import open_tree
from repocontext.limits import Limits
from tests.repocontext.probing import Probed
from tests.repocontext.samples import AUTHORITY
from tests.support.processes import free_port
from tests.support.servers.git import smart_http
from tests.support.servers.sockets import LoopbackServer

TOKEN = "s3cr3t-value"
LOGIN = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


@pytest.fixture
def fetch(tmp_path):
    def fetch(source, ref="", access=None, **limits):
        mirror = Mirror(tmp_path / "a mirror", Limits(**limits))
        return mirror.fetch(parse_source(str(source)), ref, access or GitAccess())

    return fetch


@pytest.fixture
def host(tmp_path):
    """A git host whose name resolves nowhere, so that only the checked address can reach it."""
    with LoopbackServer(
        smart_http(tmp_path, LOGIN), tls=AUTHORITY.server_context("git.invalid")
    ) as server:
        server.url = f"https://git.invalid:{server.port}"
        server.access = GitAccess(("127.0.0.1",), AUTHORITY.cert_pem.bytes(), token=TOKEN)
        yield server


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("https://Git.Example.test/a/b.git", ("https", "git.example.test", 443)),
        ("ssh://git@example.test:2222/a.git", ("ssh", "example.test", 2222)),
        ("git@example.test:a/b.git", ("ssh", "example.test", 22)),
        ("file:///srv/a%20b", ("file", "", 0)),
    ],
)
def test_sources_take_the_usual_forms(text, place):
    source = parse_source(text)

    assert (source.protocol, source.host, source.port) == place


@pytest.mark.parametrize(
    "text",
    [
        *("--upload-pack=x", "ext::sh -c x", "git://h.test/a", "http://h.test/a", "relative/path"),
        *("ssh://-oProxyCommand=x/a", "-x@h.test:a", "ssh://-x@h.test/a", "https://h.test/a\nb"),
        *("https://u:hunter2@h.test/a", "https://hunter2@h.test/a", "https://h.test/a?t=hunter2"),
        *("ssh://u:hunter2@h.test/a", "u:hunter2@h.test:a", "https://h.test:hunter2/a", ""),
    ],
)
def test_other_sources_are_refused_without_repeating_them(text):
    with pytest.raises(ValueError) as refusal:
        parse_source(text)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("ref", ["-x", "+a", "a:b", "a b", "a*", "a..b", "a~1", "a\n"])
def test_a_ref_cannot_be_an_option_or_a_refspec(ref):
    with pytest.raises(ValueError, match="branch or a tag"):
        check_ref(ref)


def test_a_ref_is_the_default_branch_a_branch_a_tag_or_a_commit(make_repo, fetch):
    repo = make_repo({"a": "1"})
    first, topic = repo.head, repo.commit({"a": "2"}, "topic")
    repo.git("-c", "user.name=t", "-c", "user.email=t@test", "tag", "-am", "v1", "v1")
    repo.commit({"a": "3"})

    tips = [fetch(repo, ref) for ref in ("", "topic", "v1", "refs/heads/topic", repo.head)]

    assert [tip.commit for tip in tips] == [repo.head, topic, first, topic, repo.head]
    assert tips[0].ref == "refs/heads/main"


def test_a_failed_fetch_names_its_cause(make_repo, fetch, tmp_path):
    with pytest.raises(GatherError, match="The repository is empty"):
        fetch(make_repo())
    with pytest.raises(GatherError, match="no branch or tag named 'nope'"):
        fetch(make_repo({"a": ""}), "nope")
    with pytest.raises(GatherError, match="No git repository is at the source"):
        fetch(tmp_path / "missing")
    with pytest.raises(GatherError, match="over the mirror limit of 9,000 bytes"):
        fetch(make_repo({"a": os.urandom(10_000)}), mirror_bytes=9000)
    assert fetch(make_repo({"a": ""}), mirror_bytes=9000).commit


def test_the_mirror_limit_is_on_one_commit_however_it_got_that_large(make_repo, fetch):
    repo = make_repo({"a": os.urandom(8000)})
    fetch(repo, mirror_bytes=12_000)

    repo.commit({"a": os.urandom(8000)})
    assert fetch(repo, mirror_bytes=12_000).commit == repo.head
    repo.commit({"b": os.urandom(8000)})
    with pytest.raises(GatherError, match="mirror limit"):
        fetch(repo, mirror_bytes=12_000)


def test_a_shallow_clone_is_a_source_like_any_other(make_repo, fetch, tmp_path):
    repo, clone = make_repo({"a": "1"}), tmp_path / "clone"
    repo.commit({"a": "2"})
    subprocess.run(["git", "clone", "-q", "--depth=1", repo.path.as_uri(), clone], check=True)

    assert fetch(clone).commit == repo.head


def test_a_damaged_mirror_is_made_again(make_repo, fetch, tmp_path):
    repo = make_repo({"a": "1"})
    fetch(repo)
    for pack in (tmp_path / "a mirror").rglob("*.pack"):
        pack.unlink()

    with suppress(GatherError):
        fetch(repo)

    assert fetch(repo).commit == repo.head


def test_old_commits_do_not_fill_the_mirror(make_repo, fetch):
    repo = make_repo()
    for _ in range(6):
        repo.commit({"a": os.urandom(30_000)})
        assert fetch(repo, mirror_bytes=100_000).commit == repo.head


def test_nothing_from_the_repository_or_the_users_git_settings_is_run(
    make_repo, tmp_path, monkeypatch
):
    ran = tmp_path / "ran"
    command = f"touch {ran}"
    repo = make_repo(
        {
            ".gitattributes": "* filter=x diff=x",
            "setup.py": f"import os; os.system({command!r})",
            "package.json": f'{{"scripts": {{"preinstall": "{command}"}}}}',
            ".gitlab-ci.yml": f"a: !!python/object/apply:os.system [{command}]",
        }
    )
    for key in ("uploadpack.packObjectsHook", "core.fsmonitor", "filter.x.smudge"):
        repo.git("config", key, command)
    shutil.copy(repo.path / "config", tmp_path / ".gitconfig")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))

    assert Probed(repo).flags("install_scripts")
    assert not ran.exists()


def test_a_partial_clone_runs_no_command_to_get_what_it_lacks(
    make_repo, fetch, tmp_path, monkeypatch
):
    monkeypatch.setattr(  # as in a git from before this variable
        "repocontext.git.mirror.fetch_environment",
        lambda *arguments: fetch_environment(*arguments) | {"GIT_NO_LAZY_FETCH": "0"},
    )
    repo, clone, ran = make_repo({"a": "1"}), tmp_path / "clone", tmp_path / "ran"
    repo.git("config", "uploadpack.allowFilter", "true")
    options = ["-q", "--bare", "--filter=blob:none", repo.path.as_uri(), clone]
    subprocess.run(["git", "clone", *options], check=True)
    setting = ["remote.origin.uploadpack", f"touch {ran}"]
    subprocess.run(["git", "config", "--file", clone / "config", *setting], check=True)

    with pytest.raises(GatherError):
        fetch(clone)

    assert not ran.exists()


def test_only_committed_files_count(tmp_path, fetch):
    work = tmp_path / "work"
    work.mkdir()
    (work / "committed").touch()
    git = ["git", "-C", work, "-c", "user.name=t", "-c", "user.email=t@test"]
    submodule = f"160000,{'1' * 40},module"
    for step in (["init"], ["add", "."], ["update-index", "--add", "--cacheinfo", submodule]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    subprocess.run([*git, "commit", "-qm", "one"], check=True)
    (work / "uncommitted").touch()

    with open_tree(Mirror(tmp_path / "a mirror", Limits()), fetch(work).commit) as tree:
        assert [entry.path for entry in tree.files] == ["committed"]


def test_https_goes_to_the_checked_address_and_leaves_the_token_nowhere(
    make_repo, fetch, host, tmp_path
):
    repo = make_repo({"a": ""})

    assert fetch(f"{host.url}/{repo.path.name}", access=host.access).commit == repo.head

    kept = b"".join(p.read_bytes() for p in (tmp_path / "a mirror").rglob("*") if p.is_file())
    assert TOKEN.encode() not in kept and LOGIN.encode() not in kept


def test_https_failures_name_their_cause(fetch, host):
    def failure(access=host.access, **limits):
        with pytest.raises(GatherError) as error:
            fetch(f"{host.url}/missing", access=access, **limits)
        assert TOKEN not in str(error.value)
        return str(error.value)

    assert "No git repository" in failure()
    assert "refused the credential" in failure(replace(host.access, token=TOKEN + "x"))
    assert "certificate" in failure(replace(host.access, authorities=b""))
    host.requests.clear()
    host.handle = lambda request: request.send(302, headers={"Location": f"{host.url}/other"})
    assert "redirects" in failure()
    assert len(host.requests) == 1
    host.handle = lambda request: request.hang()
    assert "longer than the limit of 0.5 s" in failure(fetch_seconds=0.5)


async def test_ssh_needs_the_right_key_and_the_right_host_key(make_repo, fetch, tmp_path):
    async def serve(session):
        git = await asyncio.create_subprocess_exec(
            *shlex.split(session.command), stdin=PIPE, stdout=PIPE
        )
        requests = asyncio.create_task(pump(session.stdin, git.stdin))
        await pump(git.stdout, session.stdout)
        session.exit(await git.wait())
        requests.cancel()

    async def pump(source, sink):
        while chunk := await source.read(65536):
            sink.write(chunk)
        sink.write_eof()

    def attempt(key, host_key):
        pasted = key.export_private_key().decode().strip().replace("\n", "\r\n")
        known = f"git.invalid {host_key.export_public_key().decode()}"
        access = GitAccess(("127.0.0.1",), ssh_key=pasted, host_key=known)
        return asyncio.to_thread(fetch, f"ssh://git@git.invalid:{port}{repo}", access=access)

    host, user = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    repo, port = make_repo({"a": ""}), free_port()
    async with asyncssh.listen(
        "127.0.0.1",
        port,
        server_host_keys=[host],
        authorized_client_keys=asyncssh.import_authorized_keys(user.export_public_key().decode()),
        process_factory=serve,
        encoding=None,
    ):
        assert (await attempt(user, host)).commit == repo.head
        with pytest.raises(GatherError, match="host key"):
            await attempt(user, user)
        with pytest.raises(GatherError, match="refused the credential"):
            await attempt(host, host)
    assert not any(tmp_path.rglob("scratch"))
