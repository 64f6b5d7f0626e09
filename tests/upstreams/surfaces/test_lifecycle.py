import sqlite3
from contextlib import closing

import pytest

from tests.support.clients.agent import failure
from tests.support.clients.http import blamed, expect
from tests.support.clients.surfaces import entity, field, store
from tests.support.processes import eventually

CAT = entity("Cat", "cat:{id}", field("name", "str", "text"))
DOG = entity("Dog", "dog:{id}")
DATABASE, MODEL = "/contextSurface/databaseId", "/contextSurface/dataModel"


def try_create(gateway, **settings):
    body = {"name": "pets", "kind": "CONTEXT_SURFACE", "contextSurface": settings}
    return gateway.admin.post(f"{gateway.path}/upstreams", body)


def sql(server, statement, *parameters):
    with closing(sqlite3.connect(server.data_dir / "gateway.sqlite3", timeout=30)) as database:
        return database.execute(statement, parameters).fetchall()


def tables_of(server, surface):
    query = 'SELECT entity, "table" FROM surfaces_entityindex WHERE follower_id = ?'
    return dict(sql(server, query, surface.upstream.id))


def test_a_bad_request_names_each_fault_and_writes_nothing(on_sqlite):
    gateway = on_sqlite.admin.create_gateway()
    bad = {"entities": [entity("Cat", "{id}", field("age", "int", "tag"))]}

    assert blamed(try_create(gateway, databaseId="nowhere", dataModel=bad)) == {
        DATABASE,
        f"{MODEL}/entities/0/redis_key_template",
        f"{MODEL}/entities/0/fields/1/redis_indices/0/type",
    }
    for settings in ({}, {"databaseId": ""}, {"databaseId": None}, {"databaseId": "default"}):
        assert blamed(try_create(gateway, **settings)) == {DATABASE}
    assert gateway.admin.items(f"{gateway.path}/upstreams") == []
    outsider = on_sqlite.create_tenant("outsider").create_gateway()
    assert blamed(try_create(outsider, databaseId="records")) == {DATABASE}


def test_a_model_is_read_back_as_sent_and_replaced_whole(on_postgresql, records):
    gateway = on_postgresql.admin.create_gateway()
    upstream = gateway.create_upstream(name="pets", kind="CONTEXT_SURFACE")
    assert upstream["contextSurface"]["databaseBinding"]["databaseId"] == "records"
    assert upstream["activeCatalog"]["toolCount"] == 0

    model = {"zebra": "kept", "entities": [CAT], "title": None}
    upstream.change(contextSurface={"dataModel": model})

    assert list(upstream.reload()["contextSurface"]["dataModel"].items()) == list(model.items())
    assert "pets__list_cat" in gateway.agent().tools()
    for bad in (
        None,
        {},
        {"dataModel": None},
        {"dataModel": {}},
        {"databaseId": "spare", "dataModel": model},
    ):
        assert blamed(upstream.try_change(contextSurface=bad))
    upstream.remove()


def test_records_and_a_gateways_data_never_share_a_database(on_sqlite):
    admin = on_sqlite.admin
    gateway = admin.create_gateway()
    holder = admin.create_gateway(databaseId="spare")
    assert blamed(try_create(gateway, databaseId="spare-again")) == {DATABASE}
    holder.remove()

    expect(try_create(gateway, databaseId="spare-again"), 201)

    assert blamed(admin.post("/gateways", {"name": "x", "databaseId": "spare"})) == {"/databaseId"}
    assert blamed(gateway.try_change(databaseId="spare")) == {"/databaseId"}
    eligible = {
        purpose: {
            each["databaseId"]
            for each in admin.items("/databases", purpose=purpose)
            if each["eligible"]
        }
        for purpose in ("GATEWAY", "CONTEXT_SURFACE")
    }
    assert "spare" in eligible["CONTEXT_SURFACE"] - eligible["GATEWAY"]
    assert "default" in eligible["GATEWAY"] - eligible["CONTEXT_SURFACE"]


@pytest.mark.parametrize(("database", "status"), [("refused", 422), ("blind", 424)])
def test_a_redis_that_will_not_be_read_leaves_a_surface_without_tools(
    on_sqlite, surface_on, database, status
):
    upstream = surface_on(on_sqlite, CAT, database=database).upstream

    assert upstream["initialCatalogFailure"]["status"] == status
    assert "activeCatalog" not in upstream and "secret" not in str(upstream)
    assert upstream["contextSurface"]["index"]["state"] == "FAILED"


def test_indexes_are_kept_rebuilt_and_dropped_as_needed(on_sqlite, surface_on, records):
    store(records, {"cat:1": {"name": "Tom"}, "dog:1": {"age": 3}})
    surface = surface_on(on_sqlite, CAT, DOG).wait(records=2)
    before = tables_of(on_sqlite, surface)

    surface.remodel(
        CAT | {"description": "Purrs."}, entity("Dog", "dog:{id}", field("age", "int", "numeric"))
    )

    after = tables_of(on_sqlite, surface.wait(records=2))
    assert after["Cat"] == before["Cat"] and after["Dog"] != before["Dog"]

    sql(on_sqlite, f"DROP TABLE {after['Cat']}_text")
    assert failure(surface.call("search_cat_by_text", query="tom"))[0] == "upstream_error"
    surface.upstream.refresh()
    assert surface.wait().ids("search_cat_by_text", query="tom") == ["cat:1"]

    ever_made = {*before.values(), *after.values(), *tables_of(on_sqlite, surface).values()}
    surface.upstream.remove()
    left = "SELECT substr(name, 1, 28) FROM sqlite_master"
    eventually(lambda: not ever_made & {name for (name,) in sql(on_sqlite, left)})
    assert records.dbsize() == 2
