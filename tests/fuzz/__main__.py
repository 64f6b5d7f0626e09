"""`make fuzz`: schemathesis against a throwaway server. Further arguments go to schemathesis."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.clients.admin import PREFIX
from tests.support.network import STUB_RESOLVER
from tests.support.processes import clean_env
from tests.support.samples import one_of_everything
from tests.support.server import Server
from tests.support.servers.idp import IdentityProvider
from tests.support.servers.upstream import ScriptedUpstream

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
PROCESSES = 6  # a write spends most of its time waiting out the lease


def fuzz(server, folder, upstream, idp, arguments):
    samples = one_of_everything(server, upstream, idp, folder / "repo", "sample")
    samples.repo.finished(1)
    target = {
        "token": server.admin.token,
        "url": server.url,
        "ids": samples.ids,
        "addresses": {"source": str(folder / "repo"), "url": upstream.url, "issuer": idp.issuer},
    }
    env = clean_env(
        PYTHONWARNINGS="ignore",
        FUZZ_TARGET=json.dumps(target),
        SCHEMATHESIS_HOOKS=Path(__file__).with_name("hooks.py"),
    )
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}{PREFIX}/openapi.json",
        f"--header=Authorization: Bearer {server.admin.token}",
        f"--checks={','.join(CHECKS)}",
        "--phases=coverage,fuzzing",
        "--max-examples=50",
        "--suppress-health-check=all",
        "--continue-on-failure",
    ]

    def run(operations):
        chosen = [f"--include-operation-id={name}" for name in operations]
        own = tempfile.mkdtemp(dir=folder)
        done = subprocess.run(
            [*command, *chosen, *arguments], env=env, cwd=own, stdout=subprocess.PIPE, text=True
        )
        print(done.stdout, flush=True)
        return done.returncode

    paths = server.admin.get("/openapi.json").json()["paths"].values()
    found = sorted((method, one["operationId"]) for path in paths for method, one in path.items())
    kept = [name for method, name in found if method != "delete"]
    with ThreadPoolExecutor(PROCESSES) as pool:
        statuses = list(pool.map(run, (kept[start::PROCESSES] for start in range(PROCESSES))))
    # Deleting comes last, so that the rest finds records to work on.
    return max(*statuses, run(name for method, name in found if method == "delete"))


def main():
    with tempfile.TemporaryDirectory() as name, ScriptedUpstream() as up, IdentityProvider() as idp:
        folder = Path(name)
        env = idp.env() | STUB_RESOLVER | {"CONTEXTGW_REPO_ROOTS": folder / "repo"}
        with Server(folder / "data", env=env, jobs=True) as server:
            status = fuzz(server, folder, up, idp, sys.argv[1:])
            if status:
                print(server.output[-20_000:])
            return status


sys.exit(main())
