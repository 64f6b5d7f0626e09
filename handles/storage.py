"""Making a handle, and reading one back from its store."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from msgspec import Raw

from gateways.core.errors import RecordsUnavailable
from gateways.core.fairness import Requester
from gateways.core.stores import Quota, Store, StoreError, StoreRefusal, get_store
from gateways.freshness import RecordCache
from gateways.models import Gateway
from handles import storage_format
from handles.errors import HandleError
from handles.limits import PAGE_BYTES
from handles.storage_format import UINT32_BYTES
from handles.stubs import Captured, CaptureRequest
from handles.workers.channel import Job
from handles.workers.pool import WorkerPool
from upstreams.protocol.results import ToolResult

# Enough for all but the longest descriptions.
HEAD_READ_BYTES = 4096

workers = WorkerPool()

QUOTA = Quota(
    "handles",
    max_bytes=settings.COMPRESSION_MAX_BYTES,
    max_owner_bytes=settings.COMPRESSION_MAX_CALLER_BYTES,
    memory_share=settings.COMPRESSION_MAX_MEMORY_SHARE,
    tenant_ratio=1,
)
# No handle is ever evicted, so even a store's only tenant leaves an eighth for the next to come.
SOLE_TENANT_QUOTA = replace(QUOTA, tenant_ratio=7)


def has_several_tenants(database_id: str) -> bool:
    gateways = Gateway.objects.filter(database_id=database_id).order_by()
    return len(gateways.values("tenant").distinct()[:2]) > 1


is_shared_store = RecordCache(has_several_tenants)


class ToolState(NamedTuple):
    """A tool's redaction paths and handle epoch. A new path or epoch ends its handles."""

    epoch: str
    redacted_paths: list[str]


@dataclass(frozen=True, slots=True)
class Owner:
    """One caller on one Gateway. To anyone else, its handles do not exist."""

    database_id: str
    gateway_id: str
    requester: Requester
    # The current state of a handle's source tool, or None if this caller cannot call it.
    state_of: Callable[[dict[str, str]], ToolState | None]

    @property
    def store(self) -> Store:
        return get_store(self.database_id)

    def key(self, handle: str) -> str:
        return f"{self.gateway_id}:{handle}:{self.requester.caller_id}"


async def hold(
    owner: Owner,
    result: ToolResult,
    *,
    source: dict[str, str],
    state: ToolState,
    arguments: Raw,
    ttl_seconds: int,
    min_bytes: int,
) -> Captured:
    """Store a result's payload. A HandleError's code is the handle outcome, or `too_small`."""
    expires_at = datetime.now(UTC) + timedelta(seconds=ttl_seconds)
    capture = CaptureRequest(
        handle=f"h_{secrets.token_hex(16)}",
        source=source,
        expires_at=f"{expires_at:%Y-%m-%dT%H:%M:%SZ}",
        inline_limit=settings.COMPRESSION_INLINE_MAX_BYTES,
        min_bytes=min_bytes,
        max_bytes=settings.COMPRESSION_MAX_CAPTURE_BYTES,
        redacted_paths=state.redacted_paths,
        epoch=state.epoch,
        arguments=bytes(arguments).decode(),
        **(asdict(result.coverage) if result.coverage else {}),
    )
    bodies = [result.members.get(name, b"") for name in ("content", "structuredContent")]
    try:
        job = Job("capture", msgspec.structs.asdict(capture))
        captured, record = await workers.run(owner.requester, job, *bodies)
        await _put(owner, capture.handle, record, ttl_seconds)
    except StoreRefusal as refusal:
        raise HandleError(refusal.outcome, str(refusal)) from refusal
    except StoreError as error:
        raise HandleError("failed", "the store cannot be reached") from error
    except OSError as error:
        raise HandleError("failed", "the gateway could not start a worker") from error
    except HandleError as error:
        if error.code == "too_costly":
            raise HandleError("failed", "it takes too much time or memory to read") from error
        raise
    return msgspec.json.decode(captured, type=Captured)


async def _put(owner: Owner, handle: str, record: bytes, ttl_seconds: int) -> None:
    quota, (tenant, caller) = QUOTA, owner.requester
    with suppress(RecordsUnavailable):
        if not await is_shared_store.get(owner.database_id):
            quota = SOLE_TENANT_QUOTA
    key = owner.key(handle)
    await owner.store.put(quota, key, record, owner=caller, tenant=tenant, ttl_seconds=ttl_seconds)


async def release(owner: Owner, handle: str) -> None:
    if not await owner.store.delete(QUOTA, owner.key(handle)):
        raise _unknown_handle()


@dataclass(frozen=True, slots=True)
class LiveHandle:
    """An open handle. It ends early if its caller loses the tool, or the tool's state changes."""

    owner: Owner
    handle: str
    description: dict[str, Any]
    offsets_start: int

    @classmethod
    async def open(cls, owner: Owner, handle: str) -> "LiveHandle":
        head = await _read(owner, handle, 0, HEAD_READ_BYTES)
        end = UINT32_BYTES + storage_format.unpack_uint32s(head[:UINT32_BYTES])[0]
        if end > len(head):
            head = await _read(owner, handle, 0, end)
        description = msgspec.json.decode(head[UINT32_BYTES:end])
        original = ToolState(description.pop("epoch", ""), description.pop("redactedPaths"))
        if (state := owner.state_of(description["source"])) is None:
            await release(owner, handle)  # or it would come back with the tool
            raise _unknown_handle()
        has_new_paths = not set(state.redacted_paths).issubset(original.redacted_paths)
        if state.epoch != original.epoch or has_new_paths:
            raise _unknown_handle()
        return cls(owner, handle, description, end)

    async def item_page(self, offset: int, limit: int) -> dict[str, Any]:
        total = self.description["items"]
        items, count = b"", max(0, min(limit, total - offset))
        if count:
            start = self.offsets_start + UINT32_BYTES * offset
            edges = storage_format.unpack_uint32s(
                await _read(self.owner, self.handle, start, UINT32_BYTES * (count + 1))
            )
            while count > 1 and edges[count] - edges[0] >= PAGE_BYTES:
                count -= 1
            items = await self._payload(edges[0], edges[count] - edges[0] - 1)
        page = {"items": Raw(b"[%b]" % items), **storage_format.page_counters(offset, count, total)}
        return storage_format.oversize_hint(len(items)) | page

    async def text_page(self, offset: int, limit: int) -> dict[str, Any]:
        total = self.description["bytes"]
        # A character has up to four bytes, so look a little past both ends.
        base = max(0, offset - 3)
        data = await self._payload(base, limit + 8) if offset < total else b""
        return storage_format.text_page(data, base, offset, limit, total)

    async def compute(self, operation: str, **arguments: Any) -> dict[str, Raw]:
        """Run one of `handles.queries` on the payload."""
        job = Job(
            operation, {"items_path": self.description.get("itemsPath"), **arguments}, self.handle
        )
        load = partial(self._payload, 0, self.description["bytes"])
        (answer,) = await workers.run(self.owner.requester, job, load=load)
        return msgspec.json.decode(answer, type=dict[str, Raw])

    async def _payload(self, start: int, length: int) -> bytes:
        offsets = self.description["items"] + 1 if "items" in self.description else 0
        start += self.offsets_start + UINT32_BYTES * offsets
        return await _read(self.owner, self.handle, start, length)


async def _read(owner: Owner, handle: str, start: int, length: int) -> bytes:
    data = await owner.store.get(QUOTA, owner.key(handle), start, length)
    if data is None:
        raise _unknown_handle()
    return data


def _unknown_handle() -> HandleError:
    return HandleError(
        "unknown_handle",
        "No such handle: it may have expired or been released. "
        "Run the original tool again to get a new one.",
    )
