import gc
import sqlite3
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gateways.models import Gateway, Tenant
from mcp_endpoint.catalog.snapshot import load_snapshots
from upstreams.models import Catalog


def gateway_with(tenant, name, *namespaces):
    gateway = Gateway.objects.create(tenant=tenant, name=name)
    for namespace in namespaces:
        upstream = gateway.upstreams.create(
            kind="REPO_CONTEXT", name=namespace, namespace=namespace
        )
        Catalog.objects.create(upstream=upstream, tools="[]", tool_count=0)
    return gateway.pk


def test_gateways_read_together_each_get_their_own_upstreams(db, django_assert_num_queries):
    ours, theirs = (Tenant.objects.create(name=name) for name in ("ours", "theirs"))
    ids = [
        gateway_with(ours, "a", "y", "x"),
        gateway_with(theirs, "b", "z"),
        gateway_with(ours, "c"),
    ]

    with django_assert_num_queries(2):
        snapshots = load_snapshots([*ids, "missing", "\0"])
        found = {
            pk: [(one.tenant.name, one.namespace) for one in snapshot.upstreams]
            for pk, snapshot in snapshots.items()
        }

    assert found == dict(
        zip(ids, [[("ours", "x"), ("ours", "y")], [("theirs", "z")], []], strict=True)
    )


def test_a_dropped_snapshot_is_freed_without_a_collection(db):
    pk = gateway_with(Tenant.objects.create(name="ours"), "a", "x")
    gc.disable()
    try:
        upstream = weakref.ref(load_snapshots([pk])[pk].upstreams[0])
        assert upstream() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE gateways_grant SET tools = '[1]' WHERE gateway_id = ?",
        "UPDATE upstreams_catalog SET server = '[]' WHERE upstream_id IN"
        " (SELECT id FROM upstreams_upstream WHERE gateway_id = ?)",
    ],
    ids=["key", "gateway"],
)
def test_a_damaged_row_fails_nobody_who_is_read_with_it(start_server, upstream, damage):
    server = start_server()
    broken, *sound = gateways = [server.admin.create_gateway() for _ in range(6)]
    broken.add(upstream)
    agents = [gateway.agent() for gateway in gateways]
    with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3", timeout=30)) as rows, rows:
        rows.execute(damage, [broken.id])

    with ThreadPoolExecutor(len(agents)) as threads:
        for number in range(10):
            sound[0].change(name=f"Change {number}")
            statuses = threads.map(lambda agent: agent.status(), agents)
            assert list(statuses) == [500] + [200] * len(sound)
