import json

import pytest

from tests.repocontext.samples import port_in, service, skill
from tests.support.clients.agent import failure, official_client, text
from tests.support.clients.http import blamed, expect
from tests.support.clients.repos import repo_gateway, watch
from tests.support.servers.git import GitRepo

MANY = {f"package-{number}": "1" for number in range(1500)}


@pytest.fixture(scope="module")
def shop(watcher, tmp_path_factory):
    files = {
        **service(),
        "big/package.json": json.dumps({"dependencies": MANY}),
        **{f"apps/{n}/Dockerfile": "FROM node\nCMD node ." for n in range(200)},
        ".claude/skills/audit/SKILL.md": skill("audit", body="# Audit\n", tasks="audit"),
        ".claude/skills/audit/scripts/run.py": "Client(token=token)\n",
        ".claude/skills/any/SKILL.md": skill("any"),
    }
    git = GitRepo(tmp_path_factory.mktemp("tools") / "shop", files)
    repo = watch(watcher.admin, git, slug="shop")
    trace = {"commit": git.head, "scenario": "boot", "ports": [3000]}
    repo.finished(expect(repo.admin.post(f"{repo.path}/traces", trace), 201)["gather"]["number"])
    return repo


@pytest.fixture(scope="module")
def gateway(watcher, shop):
    return repo_gateway(watcher.admin)


@pytest.fixture(scope="module")
def ask(gateway):
    agent = gateway.agent()
    return lambda tool, **arguments: json.loads(text(agent.call(f"repos__{tool}", arguments)))


async def test_the_official_client_gets_all_four_views_in_one_call_and_never_a_handle(
    gateway, shop
):
    async with official_client(gateway.endpoint(), gateway.token) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        result = await client.call_tool("repos__get_repo_context", {"repo": "shop"})

    assert result.structured_content == shop.context()
    assert len(result.content[0].text) > 32_768
    writers = [
        n for n in tools if n.startswith("repos__") and not tools[n].annotations.read_only_hint
    ]
    assert writers == ["repos__refresh_repo"]


def test_a_view_is_cut_to_fit_and_says_by_how_much(ask):
    view = ask("get_repo_context", repo="shop", views=["entrypoint"])["views"]["entrypoint"]

    assert 31_000 < len(json.dumps(view, separators=(",", ":"))) <= 32_000
    assert len(view["images"]) + view["omitted"] == 201


def test_views_and_skills_can_be_narrowed(ask):
    def skills(**arguments):
        views = ask("get_repo_context", repo="shop", views=["available_skills"], **arguments)[
            "views"
        ]
        assert list(views) == ["available_skills"]
        return [one["name"] for one in views["available_skills"]["skills"]]

    assert skills() == skills(task="audit") == ["any", "audit"]
    assert skills(task="deploy") == ["any"]


def test_details_come_in_pages_that_add_up_to_the_whole(ask):
    pages = [ask("get_repo_detail", repo="shop", kind="probe", name="entrypoint")]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(
            ask("get_repo_detail", repo="shop", kind="probe", name="entrypoint", cursor=cursor)
        )

    assert len(pages) > 2 and pages[0]["status"] == "ok"
    assert len({image["dockerfile"] for page in pages for image in page["data"]["images"]}) == 201


def test_parse_trees_traces_and_skill_files_are_served_cold(ask):
    (stage,) = ask("get_repo_detail", repo="shop", kind="dockerfile", name="Dockerfile")["data"][
        "stages"
    ]
    audit = ask("get_skill", repo="shop", name="audit")

    assert stage["instructions"][-1] == {
        "keyword": "CMD",
        "flags": [],
        "form": "shell",
        "arguments": ["node app.js"],
        "heredocs": [],
        "start_line": 3,
        "end_line": 3,
    }
    assert ask("get_repo_detail", repo="shop", kind="trace", name="boot")["data"]["ports"] == [3000]
    assert (audit["content"], audit["files"]) == ("# Audit\n", ["scripts/run.py"])
    script = ask("get_skill", repo="shop", name="audit", file="scripts/run.py")
    assert script["content"] == "Client(token=token)\n"


def test_repos_are_listed_by_what_they_hold(ask, gathered_repo):
    broken = gathered_repo({"main.go": ""}, slug="shop-tools")
    broken.change(ref="gone").finished(2)

    def slugs(**filters):
        return [one["repo"] for one in ask("list_repos", query="SHOP", **filters)["repos"]]

    assert slugs() == ["shop", "shop-tools"]
    assert slugs(language="Go") == slugs(stale=True) == slugs(cursor="shop") == ["shop-tools"]
    assert slugs(risk_flag="native_modules") == slugs(stale=False) == ["shop"]
    assert slugs(language="java") == []


def test_refresh_queues_a_gather(ask, gathered_repo):
    repo = gathered_repo()
    repo.git.commit(service(port=1234))

    queued = ask("refresh_repo", repo=repo.slug, mode="force")

    assert repo.finished(queued["gather"])["mode"] == "force"
    assert port_in(ask("get_repo_context", repo=repo.slug)) == 1234


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("get_repo_context", {"repo": "nope"}, "unknown_repo"),
        ("get_repo_context", {"repo": "sh\0op"}, "unknown_repo"),
        ("get_repo_context", {}, "invalid_arguments"),
        ("get_repo_context", {"repo": "shop", "views": ["secrets"]}, "invalid_arguments"),
        ("list_repos", {"risk_flag": "nope"}, "invalid_arguments"),
        ("list_repos", {"query": "\0"}, "invalid_arguments"),
        ("refresh_repo", {"repo": "shop", "mode": "fast"}, "invalid_arguments"),
        ("get_skill", {"repo": "shop", "name": "nope"}, "not_found"),
        ("get_skill", {"repo": "shop", "name": "any", "file": "../audit/SKILL.md"}, "not_found"),
        ("get_repo_detail", {"repo": "shop", "kind": "trace", "name": "nope"}, "not_found"),
        (
            "get_repo_detail",
            {"repo": "shop", "kind": "probe", "name": "ci", "cursor": "x"},
            "invalid_arguments",
        ),
    ],
)
def test_a_bad_call_is_a_tool_error_with_a_reason(gateway, tool, arguments, reason):
    assert failure(gateway.agent().call(f"repos__{tool}", arguments))[0] == reason


def test_a_forbidden_repo_looks_like_an_unknown_one(watcher, outsider, shop, make_repo):
    empty = watch(watcher.admin, make_repo())
    narrowed = repo_gateway(watcher.admin, repoContext={"repoIds": [empty.id]}).agent()
    foreign = repo_gateway(outsider)

    for agent, listed in ((narrowed, [empty.slug]), (foreign.agent(), [])):
        for tool in ("repos__get_repo_context", "repos__refresh_repo"):
            assert (
                agent.call(tool, repo="shop")["content"] == agent.call(tool, repo="no")["content"]
            )
        assert [
            r["repo"] for r in agent.call("repos__list_repos")["structuredContent"]["repos"]
        ] == listed
    assert failure(narrowed.call("repos__get_repo_context", repo=empty.slug))[0] == "not_gathered"
    stolen = foreign.repos.try_change(repoContext={"repoIds": [shop.id]})
    assert blamed(stolen) == {"/repoContext/repoIds/0"}


def test_no_repo_tool_can_be_cached(gateway):
    policies = {name: {"cache": {"ttlSeconds": 60}} for name in gateway.repos.tools()}

    assert len(blamed(gateway.repos.try_change(toolPolicies=policies))) == 5
