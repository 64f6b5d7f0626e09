"""Each rule of the freshness lease, against a database whose reads can be held back."""

import asyncio
import threading
import time

import pytest
from django.db import OperationalError

from gateways import freshness
from gateways.core.concurrency import BatchedReads
from gateways.core.errors import RecordsUnavailable
from gateways.freshness import (
    CONFIGURATION,
    LEASE_SECONDS,
    Lease,
    RecordCache,
    invalidating_transaction,
    wait_out_lease,
)
from gateways.models import Generation


class Gate:
    """Lets a read take its value and then holds it, as a slow network would."""

    def __init__(self):
        self.reached, self.open = threading.Event(), threading.Event()
        self.open.set()

    def hold(self):
        self.reached.clear()
        self.open.clear()

    def passed(self, value):
        self.reached.set()
        assert self.open.wait(30)
        return value

    async def until_reached(self):
        assert await asyncio.to_thread(self.reached.wait, 30)


class Database:
    def __init__(self, *, batched):
        self.generation, self.rows = "first", {"key": "valid"}
        self.down = False
        self.generation_reads = self.row_reads = 0
        self.generation_gate, self.row_gate = Gate(), Gate()
        self.lease = Lease(self.read_generations)
        load = BatchedReads(self.read_rows) if batched else self.read_row
        self.records = RecordCache(load, self.read_keys, lease=self.lease)

    def read_generations(self):
        self.generation_reads += 1
        if self.down:
            raise OperationalError
        return self.generation_gate.passed({CONFIGURATION: self.generation})

    def read_row(self, key):
        self.row_reads += 1
        return self.row_gate.passed(self.rows.get(key))

    def read_rows(self, keys):
        self.row_reads += 1
        return self.row_gate.passed({key: self.rows[key] for key in keys if key in self.rows})

    def read_keys(self):
        self.row_reads += 1
        return list(self.rows)

    async def write(self, generation, **rows):
        self.generation, self.rows = generation, rows
        await asyncio.sleep(LEASE_SECONDS * 1.1)

    async def request(self, key="key"):
        await self.lease.confirm(time.monotonic())
        return await self.records.get(key)


@pytest.fixture(params=[False, True], ids=["singly", "batched"])
def database(request):
    database = Database(batched=request.param)
    yield database
    database.generation_gate.open.set()
    database.row_gate.open.set()


async def test_a_read_that_began_before_a_change_does_not_count_however_late_it_ends(database):
    await database.request()
    await asyncio.sleep(LEASE_SECONDS)
    database.generation_gate.hold()
    earlier = asyncio.create_task(database.request())
    await database.generation_gate.until_reached()
    await database.write("second")

    later = asyncio.create_task(database.request())
    await asyncio.sleep(0)
    database.generation_gate.open.set()

    assert await later is None
    await earlier


async def test_a_load_begun_before_a_change_is_neither_shared_nor_kept(database):
    database.row_gate.hold()
    earlier = asyncio.create_task(database.request())
    await database.row_gate.until_reached()
    await database.write("second")

    await database.lease.confirm(time.monotonic())
    later = asyncio.create_task(database.records.get("key"))
    await asyncio.sleep(0)
    database.row_gate.open.set()

    assert (await earlier, await later, await database.request()) == ("valid", None, None)


async def test_a_restored_database_drops_the_records_too(database):
    await database.request()
    await database.write("second", key="changed")
    assert await database.request() == "changed"

    await database.write("first", key="valid")

    assert await database.request() == "valid"


async def test_requests_share_their_reads(database):
    arrived = time.monotonic()

    async def request():
        await database.lease.confirm(arrived)
        return await database.records.get("key")

    assert await asyncio.gather(*(request() for _ in range(100))) == ["valid"] * 100
    assert (database.generation_reads, database.row_reads) == (1, 1)


async def test_many_records_wanted_at_once_are_read_in_a_few_batches():
    database = Database(batched=True)
    database.rows = {f"key-{number}": number for number in range(1000)}

    assert await asyncio.gather(*map(database.request, database.rows)) == list(range(1000))
    assert database.row_reads == 1000 / BatchedReads.MAX_KEYS


async def test_a_batch_that_the_database_fails_is_not_tried_again_key_by_key():
    batches = []

    def load(keys):
        batches.append(keys)
        raise OperationalError

    reads = BatchedReads(load)
    failures = await asyncio.gather(*map(reads.get, "abc"), return_exceptions=True)

    assert set(map(type, failures)) == {RecordsUnavailable}
    assert batches == [["a", "b", "c"]]


async def test_unknown_keys_do_not_cost_a_query_each(database):
    assert [await database.request(f"guess-{number}") for number in range(500)] == [None] * 500
    assert database.row_reads == 2
    assert await database.request() == "valid"


async def test_no_record_is_trusted_while_the_database_is_down(database):
    await database.request()
    database.down = True
    await asyncio.sleep(LEASE_SECONDS * 1.1)

    with pytest.raises(RecordsUnavailable):
        await database.request()

    database.down = False
    assert await database.request() == "valid"


async def test_a_read_that_hangs_is_given_up_on(database, monkeypatch):
    monkeypatch.setattr(freshness, "READ_TIMEOUT_SECONDS", 0.05)
    database.generation_gate.hold()

    with pytest.raises(RecordsUnavailable):
        await database.request()


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(freshness.time, "sleep", waits.append)
    return waits


def test_a_writer_waits_once_for_any_number_of_changes(db, waits):
    values = set()
    with wait_out_lease():
        for _ in range(3):
            with invalidating_transaction():
                values.add(Generation.objects.get(name=CONFIGURATION).value)
        assert waits == []

    assert (len(values), waits) == (3, [LEASE_SECONDS])


def test_a_repeated_revoke_waits_although_it_finds_nothing(db, client, settings, waits):
    settings.ADMIN_TOKEN = "token"

    response = client.delete(f"/v1/api-keys/{'0' * 32}", headers={"Authorization": "Bearer token"})

    assert (response.status_code, waits) == (404, [LEASE_SECONDS])
