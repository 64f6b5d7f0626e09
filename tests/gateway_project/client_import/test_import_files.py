"""What the importer makes of files, as people save them."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway_project.client_import.entries import EntryParser, HostAccess
from gateway_project.client_import.files import project_of, read_file
from gateways.core import jsonc
from gateways.core.errors import Problem
from upstreams.mcp.transports.stdio import servers
from upstreams.mcp.transports.stdio.servers import BadEntry, Command

WIKI = {"url": "https://wiki.test/mcp"}
EDITED = """// My servers
{
  "mcpServers": { /* "old": {"url": "https://old.test"}, */
    "wiki": {"url": "https://wiki.test/mcp",}, // é
  },
}"""


def names(content):
    return [(entry.name, entry.raw) for entry in read_file(content).entries]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_trailing_commas_and_windows_encodings_are_read(encoding, newline):
    assert names(EDITED.replace("\n", newline).encode(encoding)) == [("wiki", WIKI)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(st.text('/*,]}"\\ a'), st.lists(st.text('/*,]}"\\\n a'))))
def test_what_looks_like_a_comment_or_a_comma_inside_a_string_stays(document):
    commented = json.dumps(document, indent=1).replace("\n", ' /* " */ // ",]\n')

    assert jsonc.parse(commented) == document


@pytest.mark.parametrize(
    "document",
    [
        {"mcpServers": {"wiki": WIKI}},
        {"servers": {"wiki": WIKI}, "inputs": []},
        {"editor.fontSize": 12, "mcp": {"servers": {"wiki": WIKI}}},
        {"projects": {"/a": {"mcpServers": {"wiki": WIKI}}, "/b": {"mcpServers": {}}}},
        {"wiki": WIKI},
    ],
)
def test_each_clients_layout_is_understood(document):
    assert names(json.dumps(document).encode()) == [("wiki", WIKI)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'// one\n{\n"a": 1\n"b": 2}', "line 4, column 1"),
        (b"", "It is empty"),
        (b"```json\n{}\n```", "line 1, column 1, where it has '`'"),
        (b"[]", "lists no server"),
        (b'{"mcpServers": []}', "lists no server"),
        ('{"é": 1}'.encode("cp1252"), "save it as UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b'/*"\\' * 200_000, "line 1", id="unclosed"),
        pytest.param(b" " * (2**24 + 1), "over 16 MiB", id="large"),
        pytest.param(json.dumps(dict.fromkeys(range(201), WIKI)).encode(), "200", id="many"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(content, cause):
    with pytest.raises(Problem, match=cause):
        read_file(content)


def server_of(written, path=None, **inputs):
    """As on the command line if there is a path, and otherwise as in the console."""
    defaults = [{"id": "region", "default": "eu"}]
    content = json.dumps({"servers": {"one": written}, "inputs": defaults}).encode()
    file = read_file(content, path and project_of(path))
    host = path and HostAccess(path.parent, inputs)
    return EntryParser(file.entries[0], file.input_defaults, host).server()


def test_a_projects_command_keeps_its_folder_and_its_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "t0ken")
    (tmp_path / ".env").write_text('# secrets\nFROM_FILE="a b"\nPORT=1\n')
    written = {
        "command": "sh",
        "args": ["${workspaceFolder}/run.sh", "${input:region}", "${input:user}", 8080],
        "env": {"A": "${env:WIKI_TOKEN}", "B": "${WIKI_TOKEN}", "C": "${NOPE:-c}", "PORT": 2},
        "envFile": "${workspaceFolder}/.env",
    }

    assert server_of(written, tmp_path / ".vscode/mcp.json", user="me") == Command(
        "sh",
        (f"{tmp_path}/run.sh", "eu", "me", "8080"),
        {"FROM_FILE": "a b", "A": "t0ken", "B": "t0ken", "C": "c", "PORT": "2"},
        str(tmp_path),
    )


def test_a_command_runs_beside_a_loose_file_only_if_it_names_files_there(tmp_path):
    file = tmp_path / "servers.json"
    (tmp_path / "run.sh").touch()

    assert server_of({"command": "sh", "args": ["run.sh"]}, file).cwd == str(tmp_path)
    assert server_of({"command": "sh -c 'exit 1'"}, file) == Command("sh", ("-c", "exit 1"))


def test_headers_become_credentials():
    headers = {"authorization": "bearer abc", "X-Key": "k", "Content-Type": "application/json"}

    assert server_of(WIKI | {"type": "sse", "headers": headers}) == {
        "transport": "sse",
        "endpoint": WIKI["url"],
        "authentication": {
            "methods": [{"bearer": {"value": "abc"}}, {"header": {"name": "X-Key", "value": "k"}}]
        },
    }


@pytest.mark.parametrize(
    ("written", "reason"),
    [
        ("npx wiki", "not an object"),
        ({}, "neither a command nor a url"),
        (WIKI | {"type": "ws"}, "none of stdio, http and sse"),
        (WIKI | {"disabled": True}, "disabled"),
        (WIKI | {"headersHelper": "sh"}, "does not run"),
        (WIKI | {"headers": ["a"]}, "at `headers`"),
        (WIKI | {"headers": {"X": "${input:key}"}}, "--input key=VALUE"),
        ({"command": "sh", "env": {"A": "${NOT_SET_ANYWHERE}"}}, "NOT_SET_ANYWHERE}, which is not"),
        ({"command": "sh", "args": "-c"}, "at `args`"),
        ({"command": "no-such-program --token=secret"}, "no-such-program, is not found"),
        ({"command": ""}, "is not found"),
        ({"command": "sh", "cwd": "gone"}, "does not exist"),
        ({"command": "sh", "cwd": "~nobody-at-all/x"}, "does not exist"),
        ({"command": "sh", "envFile": "gone"}, "cannot be read"),
        ({"command": "sh", "sandboxEnabled": True}, "sandbox"),
    ],
)
def test_an_entry_that_cannot_be_imported_says_why(tmp_path, written, reason):
    with pytest.raises(BadEntry, match=reason):
        server_of(written, tmp_path / "mcp.json")


def test_adding_a_command_keeps_the_operators_comments_and_entries(settings, tmp_path):
    settings.STDIO_SERVERS = file = tmp_path / "stdio-servers.json"
    file.write_text(
        '{ // "mcpServers": {\n "mcpServers": {\n "git": {"command": "old"} // mine\n}}'
    )
    command = Command(sys.executable, ("-V",), {"A": "é"})

    assert [servers.add_command("git", command) for _ in range(2)] == ["git-2", "git-2"]

    assert servers.find_command("git") == Command("old")
    assert servers.find_command("git-2") == command
    assert "// mine" in file.read_text()


def test_a_new_file_of_stdio_servers_is_for_its_owner_alone(settings, tmp_path):
    settings.STDIO_SERVERS = file = tmp_path / "stdio-servers.json"

    servers.add_command("git", Command("git"))

    assert json.loads(file.read_text()) == {"mcpServers": {"git": {"command": "git"}}}
    assert file.stat().st_mode & 0o777 == 0o600
