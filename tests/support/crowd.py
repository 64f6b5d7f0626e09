"""Fills a deployment with many records, straight into its database.

Run with a server's environment: `python -m tests.support.crowd UPSTREAMS KEYS CALLS`.
"""

import json
import math
import os
import random
import subprocess
import sys
import time

from tests.support.processes import clean_env

TEAMS = ["Engineering", "Support", "Data", "Sales", "Security", "Design", "Finance", "Research"]
SERVICES = ["GitHub", "Wiki", "Tracker", "Warehouse", "Calendar", "Billing", "Chat", "Metrics"]
TOOLS = [
    f"{verb}_{noun}"
    for verb in ("list", "get", "search", "create")
    for noun in ("issues", "pages", "files", "users", "events")
]
UPSTREAMS_A_GATEWAY = 50
DAYS = 29
BATCH = 5000


def crowd(server, *, upstreams, keys, calls):
    run_beside(server, __name__, upstreams, keys, calls)


def run_beside(server, module, *arguments):
    """Run a module on this server's data, and return what it printed."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    root = __file__.partition("/tests/support/")[0]
    return subprocess.check_output(command, env=clean_env(**server.env), cwd=root, text=True)


def set_up_django():
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "gateway_project.settings"
    django.setup()


def numbered(names, position):
    lap, place = divmod(position, len(names))
    return names[place] + (f" {lap + 1}" if lap else "")


def fill(upstream_count, key_count, call_count):
    from gateways.freshness import invalidating_transaction
    from gateways.models import AgentKey, AuditEntry, Gateway, Grant, Tenant
    from upstreams.models import Catalog, Upstream

    tenant = Tenant.operators()
    gateways = [
        Gateway(tenant=tenant, name=numbered(TEAMS, n), database_id="default", compression=True)
        for n in range(max(3, upstream_count // UPSTREAMS_A_GATEWAY))
    ]
    settings = {"endpoint": "http://127.0.0.1:9/mcp", "transport": "streamable-http"}
    upstreams = [
        Upstream(
            gateway=gateways[n % len(gateways)],
            kind="MCP",
            name=numbered(SERVICES, n),
            namespace=numbered(SERVICES, n).lower().replace(" ", "-"),
            settings=settings | {"authentication": {"methods": []}},
        )
        for n in range(upstream_count)
    ]
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = json.dumps(
        [{"name": name, "description": f"{name} " * 20, "inputSchema": schema} for name in TOOLS]
    )
    keys = [AgentKey(tenant=tenant, name=f"agent-{n}") for n in range(key_count)]
    with invalidating_transaction():
        for rows in (
            gateways,
            upstreams,
            [Catalog(upstream=one, tools=tools, tool_count=len(TOOLS)) for one in upstreams],
            keys,
            [Grant(key=key, gateway=random.choice(gateways), actions=["use"]) for key in keys],
            [
                AuditEntry(
                    tenant=tenant,
                    actor="token first",
                    action="created",
                    target_type=row._meta.verbose_name,
                    target_id=row.pk,
                    target_name=row.name,
                )
                for row in [*upstreams, *keys]
            ],
        ):
            type(rows[0]).objects.bulk_create(rows, batch_size=500)
    log_calls(upstreams, keys, call_count)


def write(entries):
    from django.db import transaction

    from mcp_endpoint.calllog.totals import update_totals
    from mcp_endpoint.calllog.writer import insert

    with transaction.atomic():
        insert(entries)
        update_totals(entries)


def log_calls(upstreams, keys, count):
    start, step = time.time() - DAYS * 86_400, DAYS * 86_400 / count
    for first in range(0, count, BATCH):
        times = (start + n * step for n in range(first, min(first + BATCH, count)))
        # Bunched by the time of day, as work is.
        bunched = (at - 6000 * math.sin((at - start) / 86_400 * math.tau) for at in times)
        write([call(at, random.choice(upstreams), random.choice(keys)) for at in bunched])


def call(at, upstream, key):
    from mcp_endpoint.calllog.entry import CallLogEntry

    trace_id = f"{int(at * 1e9) >> 20 << 84 | random.getrandbits(84):032x}"
    entry = CallLogEntry(at, trace_id, upstream.gateway_id, key.pk, upstream.pk)
    entry.tool = f"{upstream.namespace}__{random.choice(TOOLS)}"
    entry.duration_us = entry.upstream_us = int(random.lognormvariate(11, 0.9))
    entry.request_bytes, entry.response_bytes = 80, random.randrange(200, 9000)
    match random.randrange(100):
        case 0:
            entry.outcome, entry.error = "timeout", "The Upstream did not answer within 60 s."
        case 1:
            entry.outcome = "tool_error"
        case luck if luck < 12:
            entry.upstream_id, entry.tool, entry.saved_bytes = "", "search_tools", 90_000
        case luck if luck < 18:
            entry.saved_bytes = random.randrange(40_000, 600_000)
        case luck if luck < 40:
            entry.cache, entry.duration_us, entry.upstream_us = "hit", 400, None
        case luck if luck < 52:
            entry.cache = "miss"
    return entry


if __name__ == "__main__":
    set_up_django()
    random.seed(1)
    fill(*map(int, sys.argv[1:]))
