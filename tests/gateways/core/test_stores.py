"""Both stores keep the same promises."""

import asyncio
import random
from dataclasses import replace

import pytest
from redis import Redis as RedisClient

from gateways.core.stores import Quota, StoreError, StoreRefusal
from gateways.core.stores.base import ENTRY_OVERHEAD_BYTES
from gateways.core.stores.local import CHUNK_BYTES, LocalStore
from gateways.core.stores.redis import RedisStore
from tests.support.servers.services import Redis

ROOMY = Quota("test", max_bytes=2**26, memory_share=0.5)
VALUE = b"x" * (1000 - ENTRY_OVERHEAD_BYTES)
# Room for five of VALUE, three of them one owner's.
SMALL = replace(ROOMY, max_bytes=5000, max_owner_bytes=3000)


@pytest.fixture(params=["local", "redis"])
def open_store(request, tmp_path):
    """Each call stands for another process with the same store."""
    if request.param == "local":
        return lambda: LocalStore(tmp_path / "store.sqlite3")
    url = request.getfixturevalue("redis").create_database()
    return lambda: RedisStore(RedisClient.from_url(url))


@pytest.fixture
def store(open_store):
    return open_store()


async def put(store, key, quota=SMALL, value=VALUE, owner="ann", ttl=60, tenant="acme"):
    await store.put(quota, key, value, owner=owner, tenant=tenant, ttl_seconds=ttl)


async def wait_until_gone(store, key):
    async with asyncio.timeout(30):
        while await store.get(SMALL, key) is not None:
            await asyncio.sleep(0.02)


async def test_any_range_of_a_value_can_be_read_by_any_process(store, open_store):
    rng = random.Random(1)
    value = rng.randbytes(3 * CHUNK_BYTES + 17)
    await put(store, "k", ROOMY, value)
    other = open_store()

    assert await other.get(ROOMY, "k") == value
    edges = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES, len(value), 9 * CHUNK_BYTES]
    for start in edges:
        for length in [*edges[1:], rng.randint(1, len(value))]:
            assert await other.get(ROOMY, "k", start, length) == value[start : start + length]


async def test_a_missing_entry_differs_from_an_empty_one(store):
    await put(store, "empty", value=b"")

    assert await store.get(SMALL, "empty") == await store.get(SMALL, "empty", 0, 5) == b""
    assert await store.get(SMALL, "missing") is await store.get(SMALL, "missing", 0, 5) is None
    assert await store.get(replace(SMALL, pool="other"), "empty") is None


async def test_an_entry_is_deleted_once(store):
    await put(store, "k")

    assert [await store.delete(SMALL, "k") for _ in range(2)] == [True, False]
    assert await store.get(SMALL, "k") is None


async def test_one_owner_cannot_use_up_the_room_of_the_rest(store):
    for key in "abc":
        await put(store, key)

    with pytest.raises(StoreRefusal, match="one caller may hold at most 3,000"):
        await put(store, "d")
    await put(store, "d", owner="bob")


async def test_a_full_store_refuses_and_keeps_what_it_holds(store):
    for key in "abcde":
        await put(store, key, owner=key)

    with pytest.raises(StoreRefusal, match="full") as refusal:
        await put(store, "f", owner="f")

    assert refusal.value.outcome == "skipped_low_memory"
    assert [await store.get(SMALL, key) for key in "abcdef"] == [VALUE] * 5 + [None]


async def test_deleted_expired_and_replaced_entries_give_their_room_back(store):
    await put(store, "deleted")
    await put(store, "replaced")
    await put(store, "expired", ttl=0.05)
    await store.delete(SMALL, "deleted")
    await wait_until_gone(store, "expired")

    for key in ("replaced", "replaced", "a", "b"):
        await put(store, key)

    assert await store.delete(SMALL, "expired") is False
    with pytest.raises(StoreRefusal):
        await put(store, "c")


async def test_an_evicting_pool_drops_its_own_entries_nearest_to_expiry(store):
    cache = replace(ROOMY, pool="cache", max_bytes=3000, evicts=True)
    await put(store, "handle", ttl=50)
    for key, ttl in {"a": 300, "b": 100, "c": 200, "d": 400}.items():
        await put(store, key, cache, ttl=ttl)

    with pytest.raises(StoreRefusal):
        await put(store, "huge", cache, VALUE * 100)

    assert [key for key in "abcd" if await store.get(cache, key)] == ["a", "c", "d"]
    assert await store.get(SMALL, "handle") == VALUE


async def fill(store, quota, tenant):
    """How many entries the tenant's many callers can add."""
    for number in range(100):
        try:
            await put(store, f"{tenant}{number}", quota, owner=str(number), tenant=tenant)
        except StoreRefusal:
            return number
    pytest.fail("The store never refused.")


async def test_a_tenant_holds_no_more_than_it_leaves_free(store):
    quota = replace(ROOMY, max_bytes=40_000, tenant_ratio=1)

    assert [await fill(store, quota, tenant) for tenant in ("a", "ab", "c")] == [20, 10, 5]
    for number in range(20):
        assert await store.delete(quota, f"a{number}")
    assert await fill(store, quota, "a") == 13


async def test_a_tenants_small_entry_does_not_cost_it_a_large_one(store):
    quota = replace(ROOMY, max_bytes=40_000, tenant_ratio=1)
    await fill(store, quota, "a")
    await put(store, "small", quota, tenant="b")

    await store.put(quota, "large", bytes(15_000), tenant="b", ttl_seconds=60)

    assert await store.get(quota, "large") == bytes(15_000)


async def test_a_tenants_expired_entries_do_not_count_against_it(store):
    quota = replace(ROOMY, max_bytes=9000, tenant_ratio=1)
    await put(store, "lasting", quota, tenant="b")
    for key in "xyz":
        await put(store, key, quota, tenant="a", ttl=0.05)
    await wait_until_gone(store, "z")

    assert await fill(store, quota, "a") == 4


async def test_an_evicting_pool_takes_from_the_tenant_with_the_most(store):
    cache = replace(ROOMY, max_bytes=6000, evicts=True)
    await put(store, "brief", cache, tenant="b", ttl=30)

    for number in range(20):
        await put(store, f"a{number}", cache, tenant="a", ttl=100 + number)
    await put(store, "later", cache, tenant="b")

    assert await store.get(cache, "brief") == await store.get(cache, "later") == VALUE
    assert [n for n in range(20) if await store.get(cache, f"a{n}")] == [16, 17, 18, 19]


async def test_racing_processes_cannot_exceed_the_cap(open_store):
    stores = [open_store() for _ in range(4)]
    puts = [put(stores[n % 4], f"k{n}", owner=f"o{n}") for n in range(40)]

    outcomes = await asyncio.gather(*puts, return_exceptions=True)

    assert outcomes.count(None) == 5
    assert sum(isinstance(outcome, StoreRefusal) for outcome in outcomes) == 35


async def test_the_local_file_is_private(tmp_path):
    await put(LocalStore(tmp_path / "store.sqlite3"), "k")

    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


async def test_redis_memory_limits_are_respected():
    mebibyte = b"x" * 2**20
    quota = replace(ROOMY, max_owner_bytes=2**26, memory_share=0.25)
    with Redis("--maxmemory", "20mb") as redis:
        client = RedisClient.from_url(redis.url())
        store = RedisStore(client)

        for key in "ab":
            await put(store, key, quota, mebibyte)
        with pytest.raises(StoreRefusal, match="one caller"):
            await put(store, "c", quota, mebibyte)
        for key in "cd":
            await put(store, key, quota, mebibyte, owner=key)
        with pytest.raises(StoreRefusal, match="full"):
            await put(store, "e", quota, mebibyte, owner="e")

        client.config_set("maxmemory", client.info("memory")["used_memory"])
        with pytest.raises(StoreRefusal, match="low on memory"):
            await put(store, "small", quota, owner="e")
        client.config_set("maxmemory", 1)
        assert await store.delete(quota, "a")

        client.config_set("maxmemory", 0, "maxmemory-policy", "allkeys-lru")
        with pytest.raises(StoreRefusal) as refusal:
            await put(store, "small", quota)
        assert refusal.value.outcome == "eviction_policy"
        await put(store, "small", replace(quota, evicts=True))


async def test_a_redis_outage_is_an_error_and_passes():
    with Redis() as redis:
        store = RedisStore(RedisClient.from_url(redis.url()))
        await put(store, "k")

        redis.stop()
        with pytest.raises(StoreError):
            await store.get(SMALL, "k")
        redis.start()

        await put(store, "k")
        assert await store.get(SMALL, "k") == VALUE
