"""How a handle is stored, so that any page is a few ranged reads.

    head length (4 bytes) | head (JSON) | item offsets (4 bytes each) | payload

A collection has one offset more than it has items: item `n` starts at offset `n` in the payload
and ends one byte, its comma or the closing bracket, before offset `n + 1`.
"""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec

from handles.limits import PAGE_BYTES

UINT32_BYTES = 4


def pack(description: dict[str, Any], item_offsets: Sequence[int], payload: bytes) -> bytes:
    head = msgspec.json.encode(description)
    offsets = struct.pack(f"<{len(item_offsets)}I", *item_offsets)
    return b"".join([struct.pack("<I", len(head)), head, offsets, payload])


def unpack_uint32s(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // UINT32_BYTES}I", data)


def character_start(text: bytes, position: int) -> int:
    """`position`, moved back to the first byte of the UTF-8 character it falls in."""
    while 0 < position < len(text) and text[position] & 0xC0 == 0x80:
        position -= 1
    return position


def text_page(data: bytes, base: int, offset: int, limit: int, total: int) -> dict[str, Any]:
    """`data` is the text from byte `base` on, to at least a character past the page."""
    if offset >= total:
        return {"text": "", **page_counters(offset, 0, total)}
    start = character_start(data, offset - base)
    end = character_start(data, min(start + limit, len(data)))
    text = data[start:end].decode() or data[start : start + 4].decode(errors="ignore")[0]
    return {"text": text, **page_counters(base + start, len(text.encode()), total)}


def oversize_hint(size: int) -> dict[str, str]:
    """A hint for a value larger than a page. Put it first, as clients truncate long answers."""
    if size <= PAGE_BYTES:
        return {}
    return {
        "hint": f"This one value has {size:,} bytes. For less, select its parts with "
        "query_results, or read it in pages with page_results {handle, jsonpath}."
    }


def page_counters(offset: int, returned: int, total: int) -> dict[str, int]:
    counters = {"offset": offset, "returned": returned, "total": total}
    if offset + returned < total:
        counters["nextOffset"] = offset + returned
    return counters
