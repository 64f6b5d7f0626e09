"""The command line, which also sets the installation up."""

import json
from functools import partial
from typing import Any

from benchmarks.growth.installation import GATEWAYS, PEOPLE, REPOS, UPSTREAMS, Installation
from benchmarks.growth.stopwatch import Stopwatch
from tests.support.clients.http import http
from tests.support.server import Server


def command(watch: Stopwatch, server: Server, work: str, *words: Any, expect: str) -> str:
    return str(watch.time(work, partial(server.run, *words, timeout=300), expect).stdout)


def set_up(site: Installation, watch: Stopwatch) -> None:
    server = site.server
    run = partial(command, watch, server)
    records = (2 * GATEWAYS + UPSTREAMS + PEOPLE + REPOS) * site.scale + 5
    server.run("migrate")
    run(
        "apply --dry-run, all new", "apply", site.file, "--dry-run", expect=f"{records:,} to create"
    )
    run("apply, all new", "apply", site.file, expect=f"{records:,} created")
    run("gather, the first", "gather", "repo-0", expect="skill-9")
    site.fill()
    site.file.write_text(run("export", "export", expect=f"repo-{REPOS * site.scale - 1}"))
    run("apply, nothing new", "apply", site.file, expect=f"Nothing to change; {records:,} unch")

    def serve() -> Any:
        site.bench.start(server)
        return http.get(f"{server.url}/health/readiness")

    watch.time("serve, until ready", serve)
    site.connect()
    site.call_every_gateway()


def upkeep(site: Installation, watch: Stopwatch) -> None:
    """Last, since it changes the secret key."""
    server, backup, client = site.server, site.folder / "backup.zip", site.folder / "mcp.json"
    run = partial(command, watch, server)
    run("--help", "--help", expect="doctor")
    site.source.commit({"README.md": "Changed"})
    run("gather, one file changed", "gather", "repo-0", expect=site.source.head[:7])
    servers = {f"s{n}": {"url": f"{site.small.url}/new{n}"} for n in range(5 * site.scale)}
    client.write_text(json.dumps({"mcpServers": servers}))
    run("import, 5 and 50 servers", "import", client, expect=f"20 tools as s{len(servers) - 1}__")
    run("doctor", "doctor", expect="all under the current key")
    rows = run("backup", "backup", backup, expect="Wrote").split()[1]
    command(watch, site.empty_deployment(), "restore", "restore", backup, expect=f" {rows} rows")
    server.env |= {
        "CONTEXTGW_SECRET_KEY": "second" * 10,
        "CONTEXTGW_SECRET_KEY_FALLBACKS": server.env["CONTEXTGW_SECRET_KEY"],
    }
    run("reencrypt", "reencrypt", expect=f"{(UPSTREAMS + REPOS) * site.scale}")
