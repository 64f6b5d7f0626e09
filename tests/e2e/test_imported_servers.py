"""One imported file of real stdio servers, used through the clients and frameworks people use."""

import json
from pathlib import Path

import pytest

from tests.support.clients.agent import official_client
from tests.support.outside import NODE_SOURCES, node_modules, npm_program, python_environment, run
from tests.support.processes import clean_env

pytestmark = pytest.mark.timeout(600)  # the first run installs all of these

FRAMEWORKS = Path(__file__).parents[1] / "support" / "frameworks"
CONFIGURATION = """{
  // As an editor keeps it
  "mcpServers": {
    "everything": {"command": "${NPM_BIN}/mcp-server-everything", "args": ["stdio"]},
    "filesystem": {"command": "${NPM_BIN}/mcp-server-filesystem", "args": ["."]},
    "git": {"command": "${PIP_BIN}/mcp-server-git", "args": ["--repository", "${workspaceFolder}"]},
    "time": {"command": "${PIP_BIN}/mcp-server-time", "args": ["--local-timezone", "UTC"],},
  },
}"""
ANSWERS = ["Echo: hello", "Buy more tea", "notes.txt", "T21:00:00+09:00"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    run("git", "init", "--quiet", folder)
    (folder / "notes.txt").write_text("Buy more tea")
    (folder / ".mcp.json").write_text(CONFIGURATION)
    return folder


@pytest.fixture(scope="module")
def calls(project):
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    return {
        "everything__echo": {"message": "hello"},
        "filesystem__read_text_file": {"path": str(project / "notes.txt")},
        "git__git_status": {"repo_path": str(project)},
        "time__convert_time": noon,
    }


@pytest.fixture(scope="module")
def access(server, project):
    """The URL and the token in the entry that the import prints."""
    requirements = ["mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19"]
    env = {
        "NPM_BIN": npm_program("mcp-server-everything").parent,
        "PIP_BIN": python_environment("mcp-servers", *requirements),
        "CONTEXTGW_PUBLIC_URL": server.url,
    }
    done = server.run("import", project / ".mcp.json", env=env)
    assert "does not replace" not in done.stderr
    entry = json.loads(done.stdout)["mcpServers"]["contextgw"]
    return entry["url"], entry["headers"]["Authorization"].removeprefix("Bearer ")


def check(outputs):
    for output, answer in zip(outputs, ANSWERS, strict=True):
        assert answer in str(output)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client(access, calls, mode):
    async with official_client(*access, mode) as client:
        listed = {tool.name for tool in (await client.list_tools()).tools}
        check([(await client.call_tool(*call)).content for call in calls.items()])

    assert calls.keys() <= listed


@pytest.mark.parametrize("major", ["1", "2"])
def test_the_typescript_client(access, calls, major):
    script = ["node", NODE_SOURCES / "call-tool.mjs", node_modules().parent, major, *access]
    pairs = [part for name, given in calls.items() for part in (name, json.dumps(given))]

    check(run(*script, *pairs, env=clean_env()).splitlines())


@pytest.mark.parametrize(
    ("name", "requirement", "script"),
    [
        ("openai-agents", "openai-agents==0.30.0", "openai_agents.py"),
        ("langchain", "langchain-mcp-adapters==0.3.2", "langchain_tools.py"),
    ],
)
def test_an_agent_framework(access, calls, name, requirement, script):
    command = [python_environment(name, requirement) / "python", "-P", FRAMEWORKS / script]
    env = clean_env(LANGSMITH_TRACING="false")

    check(json.loads(run(*command, *access, json.dumps(calls), env=env)))
