"""stdio servers under bubblewrap, which is how they run unless their entry says otherwise."""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.clients.agent import failure, text
from tests.support.clients.console import Console, words
from tests.support.outside import npm_program
from tests.support.processes import eventually, is_running
from tests.support.server import Server
from tests.support.servers.stdio import SCRIPT, add_stdio, scripted, set_entry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux")


def sandboxed(**members):
    entry = scripted(**members)
    del entry["sandbox"]
    return entry


def shell(agent, script):
    """What a command prints when the stdio server runs it."""
    return agent.call("up__shell", script=script)["structuredContent"]["output"]


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return {*children, *(each for child in children for each in descendants(child))}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    for name in ("notes.txt", "gateway.env", "backups/monday.zip", "keys/gateway"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"The content of {name}, which is long enough for a key.")
    (folder / "share/contextgw").mkdir(parents=True)
    (folder / "share/contextgw/secret-key").symlink_to(folder / "keys/gateway")
    return folder


@pytest.fixture(scope="module")
def host(home):
    env = {
        "CONTEXTGW_STDIO_SERVERS": home / "servers.json",
        "CONTEXTGW_STDIO_HIDDEN_PATHS": f"{home}/gateway.env,{home}/backups,{home}/absent",
    }
    with Server(home / "share/contextgw", env=env) as server:
        server.stdio_file = home / "servers.json"
        yield server


def agent_for(server, entry):
    gateway = server.admin.create_gateway()
    assert add_stdio(server, gateway, entry)["activeCatalog"]
    return gateway.agent()


def test_a_file_server_rooted_at_home_reads_nothing_of_the_gateways(host, home):
    program = str(npm_program("mcp-server-filesystem"))
    agent = agent_for(host, {"command": program, "args": [str(home)]})

    def read(name):
        return agent.call("up__read_text_file", path=str(home / name))

    assert text(read("notes.txt")).startswith("The content of notes.txt")
    hidden = ["share/contextgw/secret-key", "share/contextgw/gateway.sqlite3", "keys/gateway"]
    for name in [*hidden, "servers.json", "gateway.env", "backups/monday.zip"]:
        assert read(name).get("isError"), name
    # Moved aside, the data directory would be in sight of the next process.
    moved = agent.call("up__move_file", source=str(home / "share"), destination=str(home / "x"))
    assert moved["isError"] and host.data_dir.is_dir()
    target = host.data_dir.parent / "notes.txt"
    agent.call("up__move_file", source=str(home / "notes.txt"), destination=str(target))
    assert target.exists()


def test_a_server_sees_its_own_processes_and_keeps_its_working_folder(server):
    agent = agent_for(server, sandboxed())

    assert shell(agent, f"test -e /proc/{server.process.pid}/environ || echo unseen") == "unseen\n"
    assert shell(agent, "umount -l ..; ls .. /proc/1/root$PWD/..").split().count("stdio") == 2
    assert "secret-key" not in shell(agent, "ls ..")
    shell(agent, "echo kept > note")
    assert (server.data_dir / "stdio/note").read_text() == "kept\n"


def test_a_server_in_a_folder_of_the_data_directory_sees_only_what_it_names(host):
    for name in ("own", "settings", "other"):
        (host.data_dir / name).mkdir()
    shutil.copy(SCRIPT, host.data_dir / "own/server.py")
    (host.data_dir / "upwards").symlink_to(host.data_dir.parent)
    args = ["-IS", "server.py", "modern", "--config=../settings/a", "../secret-key", "../upwards"]

    agent = agent_for(host, sandboxed(cwd=str(host.data_dir / "own"), args=args))

    assert shell(agent, "ls ..") == "own\nsettings\n"


@pytest.mark.parametrize("way", ["cwd", "HOME", "NOTES_FILE"])
def test_a_server_that_works_in_the_data_directory_itself_still_does(host, way):
    data = host.data_dir
    for name in ("helper.py", "gateway.zip", "production.env"):
        (data / name).write_text("CONTEXTGW_SECRET_KEY=1")
    members = {
        "cwd": {"cwd": str(data)},
        "HOME": {"env": {"HOME": str(data)}},
        "NOTES_FILE": {"env": {"NOTES_FILE": str(data / way)}},
    }
    first, second = (agent_for(host, sandboxed(**members[way])) for _ in range(2))

    shell(first, f"echo kept > {data}/{way}")

    assert shell(second, f"cat {data}/{way}") == "kept\n"
    assert shell(second, f"cd {data}; grep -rl CONTEXTGW_SECRET_KEY") == "helper.py\n"
    assert shell(second, f"cd {data}; ls secret-key *sqlite3*") == ""


def test_a_hidden_file_that_is_replaced_is_hidden_again(host, home):
    agent = agent_for(host, sandboxed())
    assert shell(agent, f"cat {home}/servers.json") == ""

    set_entry(host, "later", scripted())

    eventually(lambda: shell(agent, f"cat {home}/servers.json") == "")


def test_the_operator_turns_it_off_for_one_server_and_is_told_so(server, gateway):
    inside = add_stdio(server, gateway, sandboxed(), "inside")
    outside = add_stdio(server, gateway, sandboxed() | {"sandbox": False})
    console = Console.of_operator(server)

    assert "secret-key" in shell(gateway.agent(), "ls ..")
    assert "Not sandboxed" in words(console.get(f"upstreams/{outside.id}/"))
    assert "Sandboxed" in words(console.get(f"upstreams/{inside.id}/"))
    [warning] = [line for line in server.run("doctor").stdout.splitlines() if "turn" in line]
    assert warning.startswith("warning") and outside["mcp"]["server"] in warning
    assert inside["mcp"]["server"] not in warning


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (None, "bubblewrap is not installed"),
        ("echo 'bwrap: No permissions to create new namespace' >&2; exit 1", "No permissions"),
    ],
)
def test_without_a_working_bubblewrap_a_server_runs_and_doctor_says_so(
    settings, monkeypatch, tmp_path, program, cause
):
    from gateway_project import doctor
    from upstreams.mcp.admin import McpForm
    from upstreams.mcp.transports.stdio.process import Process
    from upstreams.mcp.transports.stdio.servers import Command
    from upstreams.models import Upstream

    settings.STDIO_SERVERS = tmp_path / "servers.json"
    settings.STDIO_SERVERS.write_text(json.dumps({"mcpServers": {"one": sandboxed()}}))
    monkeypatch.setenv("PATH", str(tmp_path))
    if program:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{program}\n")
        (tmp_path / "bwrap").chmod(0o700)

    [finding] = doctor.stdio_sandbox()
    facts = McpForm.facts(Upstream(settings={"transport": "stdio", "server": "one"}))
    process = Process(Command("/bin/sh", ("-c", "exit 7")), on_gone=lambda: None)

    assert finding.level == "warning" and cause in finding.text
    assert "Not sandboxed" in facts["Sandbox"] and cause in facts["Sandbox"]
    with process.stdin, process.stdout:
        assert process.exit_message.result(30) == "It exited with status 7."
    process.stop()


def test_a_missing_program_is_named(server, gateway):
    failed = add_stdio(server, gateway, {"command": "./absent"})["initialCatalogFailure"]

    assert "No such file or directory: ./absent" in failed["detail"]


def test_a_crash_ends_even_the_helpers_that_left_the_process_group(server):
    agent = agent_for(server, sandboxed())
    shell(agent, "true")
    before = descendants(server.process.pid)
    shell(agent, "setsid sleep 300 >/dev/null 2>&1 &")
    [helper] = descendants(server.process.pid) - before

    assert failure(agent.call("up__crash")) == ("connection_lost", "unknown")

    eventually(lambda: not is_running(helper))
    assert "exited with status 3" in server.output


def test_a_server_has_time_to_finish_after_sigterm(tmp_path):
    from upstreams.mcp.transports.stdio.process import Process
    from upstreams.mcp.transports.stdio.servers import Command

    script = "trap 'sleep 0.3; touch saved; exit' TERM; echo ready; sleep 300 & wait"
    process = Process(Command("sh", ("-c", script), cwd=str(tmp_path)), on_gone=lambda: None)
    with process.stdin, process.stdout:
        assert process.stdout.read(5) == b"ready"

        process.stop()

        process.exit_message.result(30)
    assert (tmp_path / "saved").exists()


def test_no_sandbox_outlives_a_killed_gateway(start_server):
    host = start_server()
    agent = agent_for(host, sandboxed())
    agent.call("up__dig_in")
    pids = descendants(host.process.pid)
    assert len(pids) >= 4  # two of bubblewrap's, the server and its helper

    os.kill(host.process.pid, signal.SIGKILL)

    eventually(lambda: not any(map(is_running, pids)))
