"""Prompts, resources and resource templates: their shapes, and which clients can be given."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from gateways.core.errors import printable
from gateways.core.json_text import MAX_NESTING, nests_deeper_than
from upstreams.protocol.tool_definitions import Icon, name_of


class Described(Struct, rename="camel", kw_only=True):
    name: str
    title: str | None = None
    description: str | None = None
    icons: list[Icon] | None = None
    meta: dict[str, Raw] | None = field(default=None, name="_meta")


class Argument(Described):
    required: bool | None = None


class Prompt(Described):
    arguments: list[Argument] | None = None


class Annotations(Struct, rename="camel"):
    audience: list[Literal["user", "assistant"]] | None = None
    priority: float | None = None
    last_modified: str | None = None


class Readable(Described, kw_only=True):
    mime_type: str | None = None
    annotations: Annotations | None = None


class Resource(Readable):
    uri: str
    size: int | None = None


class Template(Readable):
    uri_template: str


class Listing(Struct, frozen=True):
    name: str  # of the result's member
    method: str
    capability: str
    shape: type[Described]
    key: str  # the member by which a client names an item


PROMPTS = Listing("prompts", "prompts/list", "prompts", Prompt, "name")
RESOURCES = Listing("resources", "resources/list", "resources", Resource, "uri")
TEMPLATES = Listing(
    "resourceTemplates", "resources/templates/list", "resources", Template, "uriTemplate"
)
LISTINGS = (PROMPTS, RESOURCES, TEMPLATES)

Item = dict[str, Any]


def partition_offerings(
    found: dict[str, list[Raw]],
) -> tuple[dict[str, list[Item]], list[dict[str, str]]]:
    """Those to publish, in a stable order, and those withheld with the reason."""
    published: dict[str, list[Item]] = {}
    withheld = []
    for listing in LISTINGS:
        items: dict[str, Item] = {}
        for text in found.get(listing.name, []):
            try:
                item = parse_item(text, listing)
                items.setdefault(item[listing.key], item)
            except ValueError as fault:
                reason = printable(f"Bad entry of {listing.method}: {fault}")
                withheld.append({"name": printable(name_of(text)), "reason": reason})
        if items:
            published[listing.name] = [items[key] for key in sorted(items)]
    return published, withheld


def parse_item(text: Raw, listing: Listing) -> Item:
    if nests_deeper_than(bytes(text), MAX_NESTING):
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    try:
        msgspec.json.decode(text, type=listing.shape)
        item = without_nulls(msgspec.json.decode(text))
    except msgspec.ValidationError as error:
        raise ValueError(error) from None
    if listing is PROMPTS and "arguments" in item:
        item["arguments"] = list(map(without_nulls, item["arguments"]))
    if listing is not PROMPTS and "annotations" in item:
        item["annotations"] = without_nulls(item["annotations"])
    return item


def without_nulls(members: Item) -> Item:
    """Some clients refuse a whole list over a null in place of an absent member."""
    return {name: value for name, value in members.items() if value is not None}
