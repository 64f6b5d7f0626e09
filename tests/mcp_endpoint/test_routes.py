import gc
import weakref

from gateways.models import Gateway, Tenant
from mcp_endpoint.routes import load_routes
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
        routes = load_routes([*ids, "missing", "\0"])
        found = {
            pk: [(one.tenant.name, one.namespace) for one in route.upstreams]
            for pk, route in routes.items()
        }

    assert found == dict(
        zip(ids, [[("ours", "x"), ("ours", "y")], [("theirs", "z")], []], strict=True)
    )


def test_a_dropped_route_is_freed_without_a_collection(db):
    pk = gateway_with(Tenant.objects.create(name="ours"), "a", "x")
    gc.disable()
    try:
        upstream = weakref.ref(load_routes([pk])[pk].upstreams[0])
        assert upstream() is None
    finally:
        gc.enable()
