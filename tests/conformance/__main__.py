"""`make conformance`: runs the official MCP conformance suite through the gateway."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.conformance.fixture import ERROR_TEXT, SIMPLE_TEXT, fixture_upstream
from tests.conformance.shim import shim
from tests.support.clients.agent import text
from tests.support.outside import TOOLS, run
from tests.support.protocol import LEGACY, MODERN
from tests.support.server import Server

HERE = Path(__file__).parent
PACKAGES = TOOLS / "conformance/node_modules"
SUITE = PACKAGES / "@modelcontextprotocol/conformance"
# The suite's revision, and the Upstream's. A legacy Upstream cannot play the modern scenarios:
# they expect its own names for questions, and several rounds.
PAIRINGS = [(LEGACY, LEGACY), (LEGACY, MODERN), (MODERN, MODERN)]


def install():
    folder, manifest = PACKAGES.parent, (HERE / "package.json").read_text()
    stamp = folder / "installed.json"
    if not (stamp.exists() and stamp.read_text() == manifest):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(manifest)
        run("npm", "install", "--no-package-lock", "--no-audit", cwd=folder)
        stamp.write_text(manifest)


def misses_in(url, revision, scenarios):
    """What went wrong, by scenario. A warning counts, and so does a lack of checks."""
    misses = {}
    for scenario in scenarios:
        with tempfile.TemporaryDirectory() as output:
            command = [PACKAGES / "node/bin/node", SUITE / "dist/index.js", "server", "--url", url]
            command += ["--scenario", scenario, "--spec-version", revision, "-o", output]
            done = subprocess.run(command, capture_output=True, text=True, timeout=120)
            files = Path(output).rglob("checks.json")
            checks = [check for file in files for check in json.loads(file.read_text())]
        faults = [
            f"{check['id']}: {check.get('errorMessage')}"
            for check in checks
            if check["status"] in ("FAILURE", "WARNING")
        ]
        if faults or done.returncode or not any(c["status"] == "SUCCESS" for c in checks):
            misses[scenario] = faults or [done.stdout[-500:] + done.stderr[-500:]]
    return misses


def check_pairing(server, revision, upstream_version):
    """Print the score, and return whether the misses are exactly those expected."""
    scenarios = yaml.safe_load((SUITE / f"requirements/{revision}.yaml").read_text())["server"]
    expected = yaml.safe_load((HERE / "expected-failures.yaml").read_text())[revision]
    gateway = server.admin.create_gateway()
    with fixture_upstream(upstream_version) as upstream:
        gateway.add(upstream, "fixture", catalogUpdates="AUTO")
        # The suite would take the gateway's own error result for either of these.
        agent = gateway.agent(revision)
        assert text(agent.call("fixture__test_simple_text")) == SIMPLE_TEXT
        assert agent.call("fixture__test_error_handling")["content"][0]["text"] == ERROR_TEXT
        with shim(gateway.endpoint(), gateway.token, "fixture__") as front:
            misses = misses_in(f"{front.origin}/mcp", revision, scenarios)
    passed = len(scenarios) - len(misses)
    print(f"{revision}, Upstream {upstream_version}: {passed} of {len(scenarios)} scored scenarios")
    for scenario, faults in misses.items():
        print(f"  {scenario}: {expected.get(scenario, 'UNEXPECTED')}", *faults, sep="\n    ")
    for scenario in expected.keys() - misses.keys():
        print(f"  {scenario} passes now; take it out of expected-failures.yaml")
    return misses.keys() == expected.keys()


def main():
    install()
    with tempfile.TemporaryDirectory() as data, Server(data) as server:
        outcomes = [check_pairing(server, *pairing) for pairing in PAIRINGS]
        if not all(outcomes):
            print(server.output[-3000:])
    return 0 if all(outcomes) else 1


sys.exit(main())
