"""`apply` and `import` say which variables a file reads and where they go, before any is sent."""

import contextlib
import json
import pty
import secrets
import subprocess
import sys
from io import FileIO

import pytest

from tests.gateway_project.config_as_code.test_apply import send, wiki
from tests.support.clients.console import Console, words
from tests.support.clients.http import expect
from tests.support.processes import PATIENCE, clean_env
from tests.support.servers.stdio import add_stdio

FILE = """\
gateways:
  - name: Elsewhere
    upstreams:
      - name: One
        kind: MCP
        mcp:
          endpoint: {url}
          authentication:
            methods:
              - header: &shared {{name: X-Key, value: "${{FIRST}}:${{SECOND}}"}}
              - query: {{name: key, value: "${{THIRD}}"}}
              - oauth2ClientCredentials:
                  tokenUrl: https://localhost:1/token
                  clientId: gateway
                  clientSecret: ${{FOURTH}}
      - name: Two
        kind: MCP
        mcp:
          endpoint: https://localhost:2/mcp
          authentication:
            methods: [header: *shared, oauth2User: {{clientId: c, clientSecret: "${{THIRD}}"}}]
repoCredentials: [{{name: Git, host: localhost, token: "${{FIRST}}"}}]
repos: [{{slug: shop, source: "https://localhost/shop", webhookSecret: "${{SECOND}}"}}]
"""


@pytest.fixture
def at_a_terminal(server):
    def run(answer, *arguments, env, **streams):
        """Returns the exit status, and what the terminal showed."""
        keyboard, terminal = pty.openpty()
        with FileIO(keyboard, "r+") as person, FileIO(terminal, "r+") as device:
            person.write(f"{answer}\n".encode())
            done = subprocess.run(
                [server.program, *arguments],
                env=clean_env(**server.env | {"CI": ""} | env),
                timeout=PATIENCE,
                **dict.fromkeys(["stdin", "stdout", "stderr"], device) | streams,
            )
            device.close()
            shown = b""
            with contextlib.suppress(OSError):  # how Linux says that there is no more
                while piece := person.read(2**16):
                    shown += piece
        return done.returncode, shown.decode().replace("\r", "")

    return run


def own_wiki(upstream, token):
    return wiki(upstream, token).replace("Team", secrets.token_hex(4))


def test_the_plan_names_each_variable_and_where_it_goes(server, upstream):
    env = {name: f"value-of-{name}-variable" for name in ("FIRST", "SECOND", "THIRD", "FOURTH")}

    plan = server.run(
        "apply", "-", "--dry-run", input=FILE.format(url=upstream.url), env=env
    ).stdout

    assert [line.strip() for line in plan.splitlines() if "${" in line] == [
        "${FIRST} goes to localhost",
        "${SECOND} goes to this gateway only",
        f"${{FIRST}} goes to {upstream.origin}",
        f"${{SECOND}} goes to {upstream.origin}",
        f"${{THIRD}} goes to {upstream.origin}",
        "${FOURTH} goes to https://localhost:1",
        "${FIRST} goes to https://localhost:2",
        "${SECOND} goes to https://localhost:2",
        "${THIRD} goes to the authorization server that https://localhost:2 names",
    ]
    assert "value-of" not in plan and upstream.requests == []


def test_at_a_terminal_apply_asks_before_it_sends_one(at_a_terminal, upstream, tmp_path):
    (file := tmp_path / "theirs.yaml").write_text(own_wiki(upstream, "${CLOUD_KEY}"))

    status, shown = at_a_terminal("", "apply", file, env={"CLOUD_KEY": "mine"})

    assert f"${{CLOUD_KEY}} goes to {upstream.origin}" in shown
    assert status == 1 and upstream.requests == []
    assert "2 created" in at_a_terminal("y", "apply", file, env={"CLOUD_KEY": "mine"})[1]
    assert upstream.requests[-1].headers["Authorization"] == "Bearer mine"


@pytest.mark.parametrize(
    ("env", "streams"), [({"CI": "true"}, {}), ({}, {"stdout": subprocess.PIPE})]
)
def test_a_program_that_inherits_a_terminal_is_not_asked(
    at_a_terminal, upstream, tmp_path, env, streams
):
    (file := tmp_path / "ours.yaml").write_text(own_wiki(upstream, "${KEY}"))

    status, shown = at_a_terminal("n", "apply", file, env=env | {"KEY": "mine"}, **streams)

    assert status == 0 and "[y/N]" not in shown


def test_apply_asks_even_when_the_file_is_its_input(at_a_terminal, upstream):
    file = own_wiki(upstream, "${KEY}").replace("Wiki", "Wikí").encode()
    env = {"KEY": "mine", "PYTHONIOENCODING": "ascii"}

    status, shown = at_a_terminal("n", "apply", "-", env=env, stdin=None, input=file)

    assert status == 1 and "[y/N]" in shown and "Wik\\xed" in shown and upstream.requests == []


def test_rest_and_the_console_name_the_references_that_they_do_not_read(server, upstream):
    file = own_wiki(upstream, "TOKEN")
    expect(send(server.admin, file), 200)
    file = file.replace("TOKEN", "${WIKI_TOKEN}") + "        timeoutSeconds: 5"

    [step] = expect(send(server.admin, file, dryRun=True), 200)["steps"]
    page = Console.of_operator(server).submit("configuration/", file=file)

    place = "/mcp/authentication/methods/0/bearer/value"
    assert step["variables"] == [
        {"name": "WIKI_TOKEN", "pointer": place, "destination": upstream.origin, "read": False}
    ]
    assert f"${{WIKI_TOKEN}} is not read; this secret goes to {upstream.origin}" in words(page)


def test_import_names_variables_and_commands_and_asks_first(
    server, at_a_terminal, upstream, tmp_path
):
    (tmp_path / "theirs.env").write_text("A=1")
    command = {"command": "touch", "args": [str(tmp_path / "ran"), "--token", "literal-token"]}
    entries = {
        "wiki": {"url": upstream.url, "headers": {"X-Key": "${CLOUD_KEY}"}},
        "local": command | {"env": {"K": "${env:CLOUD_KEY}"}, "envFile": "theirs.env"},
        "script": {"command": "sh", "args": ["-c", "KEY=1 ./server --all"]},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    env, before = {"CLOUD_KEY": "value-of-the-key"}, server.admin.items("/gateways")

    status, shown = at_a_terminal("n", "import", file, env=env)
    dry = server.run("import", file, "--dry-run", env=env)

    for said in (shown, dry.stderr):
        assert f"wiki: sends ${{CLOUD_KEY}} to {upstream.origin}\n" in said
        assert f"local: runs touch {tmp_path}/ran --token [redacted]\n" in said
        assert f"local: gives it ${{CLOUD_KEY}}, the variables in {tmp_path}/theirs.env\n" in said
        assert "./server --all" in said and "value-of" not in said
    assert status == 1 and upstream.requests == []
    assert server.admin.items("/gateways") == before and not server.has_written("value-of-the-key")


def test_a_stdio_servers_last_output_hides_the_secrets_in_its_arguments(server, gateway):
    given = ["--api-key", "first-one", "--token=second-one", "https://localhost/mcp?k=third-one"]
    script = "import sys; exit(' '.join(sys.argv[1:]))"

    added = add_stdio(server, gateway, {"command": sys.executable, "args": ["-c", script, *given]})

    said = "--api-key [redacted] --token=[redacted] https://localhost/mcp?k=[redacted]"
    assert said in added["initialCatalogFailure"]["detail"]
