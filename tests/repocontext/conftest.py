from itertools import count

import pytest

from tests.repocontext.probing import Probed
from tests.repocontext.samples import AUTHORITY, service
from tests.support.clients.repos import watch
from tests.support.servers.git import GitRepo


@pytest.fixture
def make_repo(tmp_path):
    numbers = count()
    return lambda files=None: GitRepo(tmp_path / f"repo-{next(numbers)}", files)


@pytest.fixture
def probe(make_repo):
    """`probe(files, **settings)`: commit the files, and run every probe on them."""
    return lambda files, **settings: Probed(make_repo(files), **settings)


@pytest.fixture(scope="session")
def watcher(start_session_server, tmp_path_factory):
    """An embedded server that runs jobs, and may watch the repositories that tests make."""
    AUTHORITY.cert_pem.write_to_path(bundle := tmp_path_factory.mktemp("tls") / "ca.pem")
    env = {"CONTEXTGW_REPO_ROOTS": tmp_path_factory.getbasetemp(), "CONTEXTGW_CA_BUNDLE": bundle}
    return start_session_server(env=env, jobs=True)


@pytest.fixture(scope="session")
def outsider(watcher):
    return watcher.create_tenant("outsider")


@pytest.fixture
def gathered_repo(watcher, make_repo):
    """`gathered_repo(files, **members)`: a watched repo after its first gather, with its `git`."""

    def gathered_repo(files=None, **members):
        git = make_repo(files or service())
        repo = watch(watcher.admin, git, **members)
        repo.git = git
        assert repo.finished(1)["status"] == "PUBLISHED"
        return repo

    return gathered_repo
