import pytest

from tests.support.clients.console import Console, faults, secret, words
from tests.support.processes import eventually
from tests.support.servers.git import GitRepo

DOCKERFILE = "FROM python:3.12\nUSER <img/src=x>\nCMD python app.py\n"
CODE = {"app.py": "pass\n" * 9, "app.css": "a {}\n"}


@pytest.fixture(scope="module")
def site(start_module_server, tmp_path_factory):
    """A server, its operator, and a repo that was added in the console."""
    root = tmp_path_factory.mktemp("repos")
    server = start_module_server(env={"CONTEXTGW_REPO_ROOTS": root}, jobs=True)
    console = Console.of_operator(server)
    source = GitRepo(root / "shop", {"Dockerfile": DOCKERFILE, **CODE})
    assert secret(console.submit("repos/new/", slug="shop", source=str(source))).startswith(
        "whsec_"
    )
    (repo,) = server.admin.items("/repos")
    eventually(lambda: "Fresh" in words(console.get("repos/")))
    return server.admin, console, f"repos/{repo['repoId']}/"


def test_a_repo_shows_its_views_evidence_and_gathers(site):
    _, console, path = site
    page = console.get(path)

    for expected in (
        "Shell form start",
        "Dockerfile:3",
        "python:3.12",
        "Available skills",
        "Confidence",
    ):
        assert expected in words(page)
    assert "&lt;img/src=x&gt;" in page.text
    assert "<img/src=x>" not in page.text
    console.submit(f"{path}gather/mode/")
    eventually(lambda: "2 Published Manual force" in words(console.get(f"{path}gathers/")))
    assert "takes the trace in" in words(
        console.submit(f"{path}trace/", commit="a" * 40, ports="80")
    )


def test_builds_are_edited_as_rows(site):
    admin, console, path = site
    settings = f"{path}settings/"
    row = {"builds": "n1", "builds-n1-path": "Dockerfile"}

    refused = console.submit(settings, **row, **{"builds-n1-arguments": "MODE"})
    assert "builds-n1-arguments" in faults(refused)
    console.submit(settings, **row, **{"builds-n1-arguments": "MODE=a=b"}, interval="0")
    (saved,) = admin.items("/repos")
    assert saved["builds"] == {"Dockerfile": {"buildArgs": {"MODE": "a=b"}}}
    assert saved["intervalSeconds"] == 0
    console.submit(settings)
    assert admin.items("/repos")[0]["revision"] == saved["revision"]


def test_a_repo_upstream_serves_all_repos_or_chosen_ones(site):
    admin, console, path = site
    gateway, repo_id = admin.create_gateway(), path.split("/")[1]

    added = console.submit(f"gateways/{gateway.id}/add/?kind=REPO_CONTEXT", name="Repos")
    assert "All repos" in words(added)
    assert "1 repo " in words(console.submit(f"{added.url}settings/", scope="some", repos=repo_id))
    answer = console.submit(f"gateways/{gateway.id}/playground/?tool=repos__list_repos")
    assert '"shop"' in words(answer)
    assert "All repos" in words(console.submit(f"{added.url}settings/", scope="all"))


def test_a_credential_is_write_only(site):
    admin, console, _ = site
    assert list(faults(console.submit("repo-credentials/new/", name="Git", host="a.test"))) == [
        "token"
    ]
    console.submit("repo-credentials/new/", name="Git", host="a.test", token="t0ps3cret")
    path = f"repo-credentials/{admin.items('/repo-credentials')[0]['credentialId']}/"

    assert "t0ps3cret" not in console.get(path).text
    assert "Saved" in words(console.submit(path, name="Renamed"))
    assert list(faults(console.submit(path, host="b.test"))) == ["token"]
    assert "Deleted Renamed" in words(console.submit(f"{path}delete/"))


def test_a_repo_is_listed_with_its_main_language_first(site):
    assert "python, css" in words(site[1].get("repos/"))
