"""Describing a payload: the record to store, and the stub an agent gets in its place."""

from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from handles import storage_format
from handles.completeness import assess
from handles.errors import HandleError
from handles.largest_value import large_value_advice, path_segment
from handles.limits import MAX_FIELDS, PREVIEW_BYTES, PREVIEW_ITEMS
from handles.payload import Payload, choose_payload, members_of, short_names

# Field names are read from this many items, spread over the collection.
FIELD_SAMPLE = 2000


class CaptureRequest(msgspec.Struct):
    """What a worker needs to turn a result into a handle."""

    handle: str
    source: dict[str, str]
    expires_at: str
    inline_limit: int
    min_bytes: int
    max_bytes: int
    redacted_paths: list[str]
    epoch: str = ""
    arguments: str = "{}"  # those of the call, as JSON
    completeness: str | None = None
    warning: str = ""
    total_items: int | None = None


class Captured(msgspec.Struct):
    """The parts of the stub that an agent gets in place of the result."""

    description: dict[str, Any]
    preview: Raw
    next_offset: int
    inline: list[Raw]


def build_handle(
    capture: CaptureRequest, content: bytes, structured: bytes
) -> tuple[Captured, bytes]:
    """Return the parts of the stub, and the record to store."""
    payload = choose_payload(content, structured, capture.inline_limit)
    size = len(payload.data)
    if size < capture.min_bytes:
        raise HandleError("too_small", "it fits inline")
    if size > capture.max_bytes:
        raise HandleError(
            "too_large", f"it has {size:,} bytes and a handle holds at most {capture.max_bytes:,}"
        )
    shape = _shape(payload)
    advice = large_value_advice(payload, shape.get("itemsPath", "$"))
    description = {
        "handle": capture.handle,
        **shape,
        "bytes": size,
        **_completeness(payload, capture),
        "source": capture.source,
        "expiresAt": capture.expires_at,
        "usage": f"{_usage(payload, shape)} {advice}".rstrip(),
    }
    preview, next_offset = _preview(payload)
    captured = Captured(description, Raw(msgspec.json.encode(preview)), next_offset, payload.inline)
    head = description | {"redactedPaths": capture.redacted_paths, "epoch": capture.epoch}
    return captured, storage_format.pack(head, _item_offsets(payload), payload.data)


def _shape(payload: Payload) -> dict[str, Any]:
    if not payload.is_json:
        uris = payload.resource_uris
        return {"variant": "text", "resources": uris} if uris else {"variant": "text"}
    if payload.array is None:
        return {"variant": "object", "fields": _first_names(payload.members)}
    names: dict[str, Raw] = {}
    for item in payload.items[:: len(payload.items) // FIELD_SAMPLE + 1]:
        if len(names) < MAX_FIELDS:
            names |= members_of(item)
    return {
        "variant": "collection",
        "items": len(payload.items),
        "itemsPath": _member_path(payload.items_member),
        "fields": _first_names(names),
    }


def _first_names(members: dict[str, Raw]) -> list[str]:
    return short_names(members)[:MAX_FIELDS]


def _member_path(name: str | None) -> str:
    return "$" if name is None else f"${path_segment(name)}"


def _completeness(payload: Payload, capture: CaptureRequest) -> dict[str, Any]:
    completeness, total, gaps = capture.completeness, capture.total_items, []
    if completeness is None:
        evidence = assess(payload, capture.arguments.encode())
        completeness, total, gaps = evidence.completeness, evidence.total, evidence.gaps
    facts: dict[str, Any] = {
        "completeness": completeness,
        "over": "source" if completeness == "complete" else "captured",
    }
    if completeness == "partial":
        held = f"{len(payload.items)} items" if payload.array else f"{len(payload.data)} bytes"
        facts["warning"] = capture.warning or " ".join(
            [
                f"The source has more than the {held} held here, and figures cover only these.",
                *gaps[:1],
                "Call the source tool for the rest.",
            ]
        )
    if total is not None:
        facts["totalItems"] = total
    return facts


def _usage(payload: Payload, shape: dict[str, Any]) -> str:
    """Instructions for the model, which may have read nothing else about handles."""
    if shape["variant"] == "text":
        return "The text is held by the gateway. Read it with page_results {handle, offset}."
    if shape["variant"] == "object":
        return (
            "The object is held by the gateway. Select from it with "
            'query_results {handle, jsonpath: "$.FIELD"}, or read it with page_results.'
        )
    path = shape["itemsPath"]
    usage = (
        "Held by the gateway; the preview is only a sample. Count without reading: count_results "
        f"""{{handle, jsonpath: "{path}[?@.FIELD=='VALUE']", groupBy: "FIELD.SUBFIELD"}}, """
        "both optional. query_results selects and aggregate_results sums, as in "
        f'jsonpath: "{path}[*].FIELD".'
    )
    others = [name for name in _first_names(payload.members) if name != payload.items_member]
    if others:
        usage += f" Also held, for query_results: {', '.join(map(_member_path, others[:10]))}."
    return usage


def _preview(payload: Payload) -> tuple[list[Raw] | str, int]:
    """The preview, and the offset of what follows it."""
    if payload.array is None:
        end = storage_format.character_start(payload.data, min(PREVIEW_BYTES, len(payload.data)))
        return payload.data[:end].decode(), end
    first = payload.items[:PREVIEW_ITEMS]
    shown = sum(size < PREVIEW_BYTES for size in accumulate(len(item) + 1 for item in first))
    return first[:shown], shown


def _item_offsets(payload: Payload) -> list[int]:
    if payload.array is None:
        return []
    # Should the same array occur twice, either copy serves.
    first = payload.data.index(payload.array) + 1
    return list(accumulate((len(item) + 1 for item in payload.items), initial=first))
