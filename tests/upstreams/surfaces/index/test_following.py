"""The index keeps up with Redis, and says so when it does not."""

import pytest
from redis import Redis as Client

from tests.support.clients.agent import failure
from tests.support.clients.surfaces import Surface, entity, field, store, tags
from tests.support.processes import eventually
from tests.support.servers.services import Redis

TICKET = entity("Ticket", "ticket:{id}", field("state", "str", "tag"))
OPEN = {"tag_conditions": tags(state="open")}


def tickets(state, *names):
    return {f"ticket:{name}": {"id": name, "state": state, "owner": "ann"} for name in names}


def count(surface, **conditions):
    return surface.ask("count_ticket", function="count", **conditions)["value"]


@pytest.mark.parametrize("database", ["records", "untracked"])
def test_writes_renames_expiry_and_flushes_reach_the_index(
    on_sqlite, surface_on, records, database
):
    store(records, tickets("open", "a", "b", "c"))
    surface = surface_on(on_sqlite, TICKET, database=database).wait(records=3)

    store(records, tickets("closed", "a") | tickets("open", "d", "e"))
    records.rename("ticket:b", "elsewhere")
    records.pexpire("ticket:c", 1)
    eventually(lambda: (count(surface), count(surface, **OPEN)) == (3, 2))
    assert surface.ids("filter_ticket", **OPEN) == ["d", "e"]

    records.flushdb()
    eventually(lambda: count(surface) == 0)


def test_an_expired_record_leaves_the_count_before_redis_announces_it(
    on_sqlite, surface_on, records
):
    surface = surface_on(on_sqlite, TICKET).wait()
    # Redis looks at some 200 keys with a lifetime each second.
    records.eval("for n = 1, 100000 do redis.call('SET', 'other:' .. n, 1, 'EX', 9999) end", 0)
    store(records, tickets("open", *"abcde"))
    surface.wait(records=5)

    for key in tickets("open", *"abcd"):
        records.pexpire(key, 500)

    eventually(lambda: count(surface) == 1, 10)


def test_a_swapped_database_is_scanned_again(on_sqlite, surface_on, records, source):
    store(records, tickets("open", "a"))
    surface = surface_on(on_sqlite, TICKET).wait(records=1)
    with Client("127.0.0.1", source.port, db=2) as staging:
        store(staging, tickets("open", "x", "y"))

    records.swapdb(0, 2)

    eventually(lambda: count(surface) == 2)


def test_a_changed_model_is_answered_from_the_old_index_until_the_new_is_built(
    on_both, surface_on, records, relay
):
    store(records, tickets("open", "a", "b", "slow"))
    surface = surface_on(on_both, TICKET, database="relayed").wait()
    wider = entity("Ticket", "ticket:{id}", field("owner", "str", "tag"), TICKET["fields"][1])
    by_owner = {"tag_conditions": tags(owner="ann")}

    with relay.stalling("ticket:slow"):
        surface.remodel(wider)
        during = surface.ask("count_ticket", function="count", **OPEN)
        assert during["value"] == 3 and "has not finished" in during["warning"]
        assert surface.index()["state"] != "READY"

    assert count(surface.wait(), **by_owner) == 3
    eventually(lambda: "warning" not in surface.ask("count_ticket", function="count", **OPEN))


def test_the_index_catches_up_after_its_job_is_killed_and_redis_restarts(start_server):
    with Redis() as source, Client("127.0.0.1", source.port) as records:
        server = start_server(env={"CONTEXTGW_DATABASES": f"records={source.url()}"})
        store(records, tickets("open", "a", "b", "c"))

        def jobs():
            return server.spawn("jobs")

        with jobs() as first:
            surface = Surface(server.admin.create_gateway(), TICKET).wait(records=3)
            first.kill()
        records.delete("ticket:a")
        store(records, tickets("closed", "b") | tickets("open", "d"))

        # Nothing follows Redis now, yet no record is returned as it was.
        stale = surface.ask("filter_ticket", **OPEN)
        assert [each["id"] for each in stale["results"]] == ["c"]
        assert stale["total_count"] == 1 and "behind" in stale["warning"]
        every = {"entity": "Ticket"}
        assert surface.ask("union_results", sets=[every, every])["ids"] == ["ticket:b", "ticket:c"]
        assert surface.ask("get_ticket_by_id", id="a") is None
        eventually(
            lambda: "s behind" in surface.ask("count_ticket", function="count").get("warning", "")
        )

        with jobs():
            eventually(lambda: surface.ids("filter_ticket", **OPEN) == ["c", "d"])

            source.stop()
            assert "cannot be reached" in surface.wait(state="FAILED").index()["error"]
            assert failure(surface.call("list_ticket")) == (
                "upstream_unavailable",
                "not_dispatched",
            )
            source.start()
            store(records, tickets("open", "z"))

            assert surface.wait(records=1).ids("filter_ticket", **OPEN) == ["z"]


def test_changes_made_during_a_scan_are_not_lost(on_both, surface_on, records, relay):
    names = [f"t{number}x" for number in range(1500)]
    store(records, tickets("open", *names))
    *_, last = records.scan_iter(count=500)

    with relay.stalling(last.decode()) as caught:
        surface = surface_on(on_both, TICKET, database="relayed")
        assert caught.wait(30)
        store(records, tickets("closed", *names[:700]) | tickets("open", "new"))
        records.delete(*tickets("open", *names[-100:]))

    eventually(lambda: (count(surface), count(surface, **OPEN)) == (1401, 701))
