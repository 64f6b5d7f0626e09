"""`serve --demo`, from the checkout and installed elsewhere."""

import json
import re
import shutil
import sys

import pytest

from tests.support.clients.agent import Agent, text
from tests.support.clients.http import http
from tests.support.clients.streams import converse
from tests.support.outside import ROOT, UV, run
from tests.support.processes import clean_env
from tests.support.protocol import LEGACY


def printed(server, pattern):
    return re.search(pattern, server.output, re.MULTILINE)[1]


def check_demo(server):
    """Follow the printed instructions as a newcomer would."""
    answer = json.loads(run("sh", "-c", printed(server, r"^ *(curl .*)$"), env=clean_env()))
    assert text(answer["result"])

    endpoint, key = printed(server, r"Endpoint +(\S+)"), printed(server, r"Key +(\S+)")
    assert Agent(endpoint, key).tools()
    facts = Agent(endpoint, key).call("repos__get_repo_context", repo="storefront")
    assert "drop-the-shell" in text(facts)
    goods = Agent(endpoint, key).call("shop__get_product_by_id", id="1")
    assert "Red kettle" in text(goods)
    read = run("sh", "-c", printed(server, r"^ *(curl .*resources/read.*)$"), env=clean_env())
    assert json.loads(json.loads(read)["result"]["contents"][0]["text"])["number"] == 7
    asked = Agent(endpoint, key, LEGACY, capabilities={"elicitation": {}})
    close = {"name": "tracker__close_issue", "arguments": {"number": 8}}
    reason = {"action": "accept", "content": {"reason": "Fixed"}}
    assert text(converse(asked, "tools/call", close, lambda _: reason)["result"]).endswith("Fixed")
    assert asked.result("prompts/get", {"name": "tracker__triage", "arguments": {"area": "sync"}})
    claude = printed(server, r"(claude mcp add .*)")
    assert endpoint in claude and key in claude

    login = http.get(printed(server, r"Console +(\S+)"), follow_redirects=True)
    stylesheets = re.findall(r'href="([^"]+\.css)"', login.text)
    assert stylesheets
    for path in stylesheets:
        stylesheet = http.get(server.url + path)
        assert stylesheet.status_code == 200 and "text/css" in stylesheet.headers["content-type"]
    assert "Traceback" not in server.output
    return key


def test_the_demo_works_and_a_second_run_keeps_its_data(start_server):
    server = start_server("--demo", jobs=True)
    key = check_demo(server)
    server.admin.create_gateway("Mine")
    gateways = [item["gatewayId"] for item in server.admin.items("/gateways")]

    server.restart()

    assert check_demo(server) == key
    assert [item["gatewayId"] for item in server.admin.items("/gateways")] == gateways


def built_wheel(source):
    run(UV, "build", "--wheel", "--out-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [built_wheel, git_url])
def test_the_demo_works_when_installed_outside_the_checkout(start_server, tmp_path, package):
    source, venv = tmp_path / "source", tmp_path / "venv"
    ignored = shutil.ignore_patterns(".*", "__pycache__", "dist", "node_modules")
    shutil.copytree(ROOT, source, ignore=ignored)
    run(UV, "venv", "--python", sys.executable, venv)
    run(UV, "pip", "install", "--python", venv, "-c", ROOT / "requirements.lock", package(source))
    shutil.rmtree(source)

    check_demo(start_server("--demo", program=venv / "bin/contextgw"))
