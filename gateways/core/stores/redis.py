"""The shared store: plain Redis strings, with a ledger per pool that enforces its quota."""

from contextlib import suppress
from typing import cast

from redis import Redis
from redis.exceptions import OutOfMemoryError, RedisError

from gateways.core.stores.base import (
    ENTRY_OVERHEAD_BYTES,
    Quota,
    Store,
    StoreRefusal,
    owner_full,
    pool_full,
    tenant_full,
)

# Leaves the server room for whatever else it holds.
MAX_MEMORY_USE = 0.9

# KEYS: entry keys by expiry; a hash of "size @owner" per entry, with the totals of the pool
# ("total") and of each owner ("@owner"); tenants by their totals; the entry in question.
# Each tenant also has its own entry keys by expiry.
LEDGER = """
local expiries, sizes, tenants, key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

local function used(field)
  return tonumber(redis.call('HGET', sizes, field) or 0)
end

local function expiries_of(tenant)
  return expiries .. ':' .. tenant
end

local function record_of(entry)
  local size, owner = string.match(redis.call('HGET', sizes, entry) or '', '(%d+) (.*)')
  return size, owner, string.match(owner or '', '^@[^/]*/')
end

local function drop(entry)
  local existed = redis.call('UNLINK', entry)
  local size, owner, tenant = record_of(entry)
  if size then
    redis.call('HDEL', sizes, entry)
    for _, field in ipairs({'total', owner}) do
      if redis.call('HINCRBY', sizes, field, '-' .. size) <= 0 then
        redis.call('HDEL', sizes, field)
      end
    end
  end
  if tenant and redis.call('ZREM', expiries_of(tenant), entry) == 1 then
    if tonumber(redis.call('ZINCRBY', tenants, '-' .. size, tenant)) <= 0 then
      redis.call('ZREM', tenants, tenant)
    end
  end
  redis.call('ZREM', expiries, entry)
  return existed
end
"""

DROP = LEDGER + "return drop(key)"

# The value is written afterwards: passing megabytes through Lua would stall the server.
RESERVE = (
    LEDGER
    + """
local owner, size, ttl = '@' .. ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local pool_limit, owner_limit, evicts = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6] == '1'
local tenant, ratio = string.match(owner, '^@[^/]*/'), tonumber(ARGV[7])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function fault()
  if owner_limit > 0 and used(owner) + size > owner_limit then return 'owner' end
  local left = pool_limit - used('total') - size
  if left < 0 then return 'pool' end
  local held = tonumber(redis.call('ZSCORE', tenants, tenant) or 0)
  if ratio > 0 and held > ratio * left then return 'tenant' end
end

-- The largest tenant's entry nearest to expiry, unless the first of all is no tenant's.
local function evict(first)
  local largest = redis.call('ZREVRANGE', tenants, 0, 0)[1]
  if not (largest and select(3, record_of(first))) then return drop(first) end
  local entry = redis.call('ZRANGE', expiries_of(largest), 0, 0)[1]
  if not entry then return redis.call('ZREM', tenants, largest) end
  drop(entry)
  redis.call('ZREM', expiries_of(largest), entry)
end

-- A server that evicts keys may have taken a part of the ledger.
if redis.call('EXISTS', expiries) == 0 then redis.call('DEL', sizes, tenants) end
-- A tenant's own ledger ends with its last entry.
if redis.call('EXISTS', expiries_of(tenant)) == 0 then redis.call('ZREM', tenants, tenant) end
drop(key)
local swept = 0
while swept < 100 or fault() do
  local first = redis.call('ZRANGE', expiries, 0, 0, 'WITHSCORES')
  if not first[1] then break end
  if tonumber(first[2]) < now then drop(first[1])
  elseif evicts and fault() then evict(first[1])
  else break end
  swept = swept + 1
end
if fault() then return fault() end

redis.call('ZADD', expiries, now + ttl, key)
redis.call('ZADD', expiries_of(tenant), now + ttl, key)
redis.call('HSET', sizes, key, ARGV[2] .. ' ' .. owner)
redis.call('HINCRBY', sizes, 'total', ARGV[2])
redis.call('HINCRBY', sizes, owner, ARGV[2])
redis.call('ZINCRBY', tenants, ARGV[2], tenant)
for _, ledger in ipairs({expiries, sizes, tenants, expiries_of(tenant)}) do
  if redis.call('PTTL', ledger) < ttl then redis.call('PEXPIRE', ledger, ARGV[3]) end
end
return 'reserved'
"""
)


class RedisStore(Store):
    backend_error = RedisError

    def __init__(self, client: Redis) -> None:
        super().__init__()
        self._client = client
        self._reserve = client.register_script(RESERVE)
        self._drop = client.register_script(DROP)

    def _get(self, quota: Quota, key: str, start: int, length: int | None) -> bytes | None:
        name = _keys(quota, key)[-1]
        if start == 0 and length is None:
            return cast(bytes | None, self._client.get(name))
        last = -1 if length is None else start + length - 1
        data = cast(bytes, self._client.getrange(name, start, last))
        # GETRANGE answers a missing key and a range past the end alike.
        return data if data or self._client.exists(name) else None

    def _put(self, quota: Quota, key: str, value: bytes, owner: str, ttl_seconds: float) -> None:
        keys = _keys(quota, key)
        size = len(value) + ENTRY_OVERHEAD_BYTES
        ttl_ms = max(1, round(ttl_seconds * 1000))
        pool_limit = self._pool_limit(quota, size)
        # Where `maxmemory` shrinks the pool, one owner must still leave room for the rest.
        owner_limit = quota.max_owner_bytes or 0
        if pool_limit < quota.max_bytes:
            owner_limit = min(owner_limit, pool_limit // 2)
        if size > pool_limit:
            raise pool_full()
        try:
            limits = [pool_limit, owner_limit, int(quota.evicts), quota.tenant_ratio or 0]
            match self._reserve(keys, [owner, size, ttl_ms, *limits]):
                case b"owner":
                    raise owner_full(owner_limit)
                case b"tenant":
                    raise tenant_full()
                case b"pool":
                    raise pool_full()
            self._client.set(keys[-1], value, px=ttl_ms)
        except OutOfMemoryError as error:
            with suppress(RedisError):
                self._drop(keys)
            raise StoreRefusal("out_of_memory", "Redis is out of memory") from error

    def _delete(self, quota: Quota, key: str) -> bool:
        return bool(self._drop(_keys(quota, key)))

    def _pool_limit(self, quota: Quota, size: int) -> int:
        """The pool's room on this server, if the server can take `size` more bytes at all."""
        memory = self._client.info("memory")
        if not quota.evicts and memory.get("maxmemory_policy", "noeviction") != "noeviction":
            raise StoreRefusal("eviction_policy", "Redis's maxmemory-policy is not noeviction")
        maxmemory = int(memory.get("maxmemory", 0))
        if maxmemory == 0:
            return quota.max_bytes
        if memory["used_memory"] + size > maxmemory * MAX_MEMORY_USE:
            raise StoreRefusal("skipped_low_memory", "Redis is low on memory")
        return min(quota.max_bytes, int(maxmemory * quota.memory_share))


def _keys(quota: Quota, key: str) -> list[str]:
    prefix = f"contextgw:{quota.pool}"
    return [f"{prefix}:expiries", f"{prefix}:sizes", f"{prefix}:tenants", f"{prefix}:entry:{key}"]
