"""The cache stage. Equal calls in flight together share one lookup and one Upstream call."""

import asyncio
import hashlib
import time
from functools import partial

import msgspec
from django.conf import settings
from msgspec import Raw

from gateways.core.errors import ToolFailure
from gateways.core.json_text import MAX_CANONICAL_BYTES, canonical
from gateways.core.stores import Quota, Store, StoreError, StoreRefusal, get_store
from handles.errors import HandleError
from handles.storage import workers
from handles.workers.channel import Job
from mcp_endpoint.calllog.metrics import CACHE_LOOKUPS, CACHE_WRITES
from mcp_endpoint.calls.invocation import Invocation, Proceed
from mcp_endpoint.calls.tracing import TRACE_FIELDS
from mcp_endpoint.catalog.toolset import Tool
from mcp_endpoint.relay.forwarding import is_retry
from mcp_endpoint.relay.notifications import client_features_of
from mcp_endpoint.request import Request
from upstreams.catalog.policy_fit import not_cacheable_reason
from upstreams.protocol.results import Coverage, ToolResult
from upstreams.relay import ClientFeatures, ResultSharing

LOOKUP_SECONDS = 0.25
# The caller waits this long for the write, so that a repeat on any replica is a hit.
WRITE_SECONDS = 0.25
# Claude Code and VS Code send a new one each time. In the key they would prevent every hit, so a
# cached tool is not sent them.
CALL_IDS = ("claudecode/toolUseId", "vscode.requestId")
NOT_IN_KEY = {*TRACE_FIELDS, *CALL_IDS}

QUOTA = Quota("cache", settings.CACHE_MAX_BYTES, settings.CACHE_MAX_MEMORY_SHARE, evicts=True)


class CacheEntry(msgspec.Struct):
    fetched_at: float
    members: dict[str, Raw]
    meta: dict[str, Raw]
    coverage: Coverage | None


_decode_entry = msgspec.json.Decoder(CacheEntry).decode

# A call that others wait for. It gives None if it has nothing to share.
Flight = asyncio.Future[CacheEntry | ToolFailure | None]
_flights: dict[str, Flight] = {}


def is_cached(call: Invocation) -> bool:
    return bool(call.tool and call.tool.policy.cache)


async def use_cache(call: Invocation, proceed: Proceed) -> ToolResult:
    """Return the stored result, or else proceed and store the new one."""
    if is_retry(call.request):  # it carries the caller's own answers
        return await proceed(call)
    tool, caller, peer = call.tool, call.request.caller, await client_features_of(call.request)
    assert tool
    assert tool.policy.cache
    reason = bypass_reason(call, tool)
    if reason or not (inputs := await canonical_inputs(call, peer)):
        record(call, "bypass", reason or "uncanonical_arguments")
        return await proceed(call)

    account = await tool.kind.account_used(tool.upstream, caller)
    if account is None:
        record(call, "bypass", "caller_credentials")
        return await proceed(call)

    for name in CALL_IDS:
        call.outgoing.meta.pop(name, None)
    # Asked again after the call, which may be the first to find that the Upstream has sessions.
    session_scope = partial(tool.kind.session_scope, tool.upstream, caller, peer)
    session = session_scope()
    key = cache_key(call, tool, account + session, inputs)
    while flight := _flights.get(key):
        shared = await asyncio.shield(flight)
        if isinstance(shared, ToolFailure):
            record(call, "miss")
            raise shared
        if shared:
            return result_from(call, shared)

    flight = _flights[key] = asyncio.get_running_loop().create_future()
    stop_sharing = partial(end_flight, key, flight)
    # Others do not wait for a call that talks to its own caller.
    sharing = call.sharing = ResultSharing(stop=stop_sharing)
    try:
        store = get_store(call.request.snapshot.gateway.database_id)
        if entry := await look_up(call, store, key):
            share(flight, entry)
            return result_from(call, entry)
        result = await proceed(call)
        if result.is_final and not sharing.answered and session_scope() == session:
            entry = CacheEntry(time.time(), result.members, result.meta, result.coverage)
            share(flight, entry)
            if not result.is_error:
                await write(call, store, key, entry, tool.policy.cache.ttl_seconds)
        return result
    except ToolFailure as failure:
        if session_scope() == session:
            share(flight, failure)
        raise
    finally:
        stop_sharing()


def share(flight: Flight, outcome: CacheEntry | ToolFailure | None) -> None:
    if not flight.done():
        flight.set_result(outcome)


def end_flight(key: str, flight: Flight) -> None:
    share(flight, None)
    if _flights.get(key) is flight:
        del _flights[key]


def bypass_reason(call: Invocation, tool: Tool) -> str | None:
    gateway = call.request.snapshot.gateway
    if not gateway.database_id:
        return "no_database"
    if not gateway.cache:
        return "disabled"
    if gateway.database_id not in settings.GATEWAY_DATABASES:
        return "unknown_database"
    if not_cacheable_reason(tool.upstream, tool.definition):
        return "vetoed_by_annotation"
    return None


async def canonical_inputs(call: Invocation, peer: ClientFeatures | None) -> bytes:
    """Everything the Upstream is sent, in canonical form. Empty if the JSON is ambiguous."""
    meta = {name: value for name, value in call.outgoing.meta.items() if name not in NOT_IN_KEY}
    client = peer and [sorted(peer.capabilities), peer.log_level]
    texts = bytes(call.outgoing.arguments), msgspec.json.encode([meta, client])
    parts = [await canonical_json(call.request, text) for text in texts]
    return b"".join(parts) if all(parts) else b""


async def canonical_json(request: Request, text: bytes) -> bytes:
    if len(text) <= MAX_CANONICAL_BYTES:
        return canonical(text)
    try:
        return (await workers.run(request.requester, Job("canonical", {}), text))[0]
    except (HandleError, OSError):
        return b""


def cache_key(call: Invocation, tool: Tool, account: str, inputs: bytes) -> str:
    gateway, upstream = call.request.snapshot.gateway, tool.upstream
    scope = [gateway.cache_epoch, upstream.pk, upstream.revision, tool.catalog_revision, account]
    digest = hashlib.sha256(msgspec.json.encode([*scope, tool.definition.name]) + inputs)
    return f"{gateway.id}:{digest.hexdigest()}"


def result_from(call: Invocation, entry: CacheEntry) -> ToolResult:
    result = ToolResult(dict(entry.members), dict(entry.meta), entry.coverage)
    if result.is_error:
        record(call, "miss")
        return result
    record(call, "hit")
    age_ms = max(0, int((time.time() - entry.fetched_at) * 1000))
    call.meta["cache"] = {"status": "hit", "ageMs": age_ms}
    return result


async def look_up(call: Invocation, store: Store, key: str) -> CacheEntry | None:
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            stored = await store.get(QUOTA, key)
        if stored is not None:
            return _decode_entry(stored)
        record(call, "miss")
    except TimeoutError:
        record(call, "error", "lookup_timeout")
    except StoreError:
        record(call, "error", "lookup_failed")
    except msgspec.DecodeError:
        record(call, "error", "unusable_entry")
    return None


async def write(call: Invocation, store: Store, key: str, entry: CacheEntry, ttl: int) -> None:
    size = sum(map(len, entry.members.values())) + len(msgspec.json.encode(entry.meta))
    if size > settings.CACHE_MAX_ENTRY_BYTES:
        return
    gateway_id, outcome = call.entry.gateway_id, "stored"
    try:
        async with asyncio.timeout(WRITE_SECONDS):
            value = msgspec.json.encode(entry)
            tenant = call.request.requester.tenant_id
            await store.put(QUOTA, key, value, tenant=tenant, ttl_seconds=ttl)
    except StoreRefusal as refusal:
        outcome = refusal.outcome
    except (StoreError, TimeoutError):
        outcome = "failed"
    CACHE_WRITES.labels(gateway_id, outcome).inc()


def record(call: Invocation, outcome: str, reason: str = "") -> None:
    call.entry.cache = outcome
    CACHE_LOOKUPS.labels(call.entry.gateway_id, outcome, reason).inc()
