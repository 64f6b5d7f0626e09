"""Converts results and schemas for clients of older protocol versions."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateways.core.json_text import NULL, member, raw
from upstreams.protocol.schemas import Schema, relocated
from upstreams.protocol.versions import OLDEST


class Typed(Struct):
    type: Any = None


class Link(Struct):
    uri: str = ""
    name: str = ""
    description: str | None = None


def legacy_output_schema(schema: Raw) -> Schema | None:
    """The schema of `{"result": value}`, if this one allows values other than objects."""
    if schema == NULL or msgspec.json.decode(schema, type=Typed).type == "object":
        return None
    moved, root = relocated(msgspec.json.decode(schema), "/properties/result")
    return {**root, "type": "object", "properties": {"result": moved}, "required": ["result"]}


def for_legacy_client(result: dict[str, Any], version: str, *, wraps_output: bool) -> None:
    structured = result.get("structuredContent")
    if structured is not None:
        if structured == NULL and not wraps_output:
            del result["structuredContent"]
            structured = None
        elif wraps_output or memoryview(structured)[0] != ord("{"):
            result["structuredContent"] = {"result": structured}
    if version == OLDEST:
        # This version has neither resource links nor structured content.
        parts = member(result, "content", list[Raw], [])
        if structured is not None and not parts:
            result["content"] = [text_part(bytes(structured).decode())]
        else:
            result["content"] = [link_as_text(part) for part in parts]


def text_part(text: str) -> Raw:
    return raw({"type": "text", "text": text})


def link_as_text(part: Raw) -> Raw:
    try:
        if msgspec.json.decode(part, type=Typed).type != "resource_link":
            return part
        link = msgspec.json.decode(part, type=Link)
    except msgspec.ValidationError:
        return part
    return text_part(f"Resource {link.name}: {link.uri}\n{link.description or ''}".strip())
