"""Work on many records takes as many queries as work on few."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gateways.actions.keys import create_key, rotate_key
from gateways.actions.people import apply_grants
from gateways.models import Gateway, Tenant, token_digest


@pytest.fixture
def tenant(db, monkeypatch):
    monkeypatch.setattr("gateways.freshness.LEASE_SECONDS", 0)
    return Tenant.objects.create(name="counted")


def new_gateways(tenant, count):
    return Gateway.objects.bulk_create(Gateway(tenant=tenant, name=f"g{n}") for n in range(count))


def queries_of(action, *arguments, **options):
    with CaptureQueriesContext(connection) as queries:
        action(*arguments, actor="test", **options)
    return len(queries)


def test_granting_changing_and_removing_take_no_query_for_each_gateway(tenant):
    counts = []
    for size in (2, 40):
        ids = [gateway.pk for gateway in new_gateways(tenant, size)]
        for terms, action in [
            ({"actions": ["use"], "tools": {"deny": ["a*"]}}, "created"),
            ({"actions": ["full"]}, "changed"),
            (None, "deleted"),
        ]:
            grants = dict.fromkeys(ids, terms)
            counts.append(queries_of(apply_grants, tenant, issuer="i", group="ops", grants=grants))
            held = tenant.gateways.exclude(subject_grants=None)
            assert list(held.values_list("subject_grants__actions", "subject_grants__tools")) == (
                [(terms["actions"], terms.get("tools"))] * size if terms else []
            )
            trail = list(tenant.audit_entries.order_by("pk"))[-size:]
            assert [(entry.action, entry.target_name) for entry in trail] == [
                (action, f"group ops on g{n}") for n in range(size)
            ]
            assert all(entry.target_id.isdigit() for entry in trail)

    assert counts[:3] == counts[3:]


def test_rotating_a_key_takes_no_query_for_each_grant(tenant):
    counts = []
    for size in (2, 40):
        grants = [{"gateway": one, "actions": ["use"]} for one in new_gateways(tenant, size)]
        key, _ = create_key(tenant, actor="test", name=f"k{size}", grants=grants)
        counts.append(queries_of(rotate_key, key, timedelta(0)))
        assert [one.grants.count() for one in tenant.keys.filter(name=key.name)] == [size, size]

    assert counts[0] == counts[1]


def test_listing_keys_takes_no_query_for_each(tenant, client):
    tenant.admin_tokens.create(name="test", digest=token_digest("token"))
    counts = []
    for size in (2, 20):
        for gateway in new_gateways(tenant, size):
            grants = [{"gateway": gateway, "actions": ["use"]}]
            create_key(tenant, actor="test", name=gateway.pk, grants=grants)
        with CaptureQueriesContext(connection) as queries:
            keys = client.get("/v1/api-keys", headers={"Authorization": "Bearer token"}).json()
        counts.append(len(queries))
        assert all(key["grants"][0]["resourceId"] == key["name"] for key in keys["apiKeys"])

    assert len(keys["apiKeys"]) == 22
    assert counts[0] == counts[1]
