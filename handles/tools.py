"""The six tools that work on a handle. (`run_tool_as_handle` belongs to the call pipeline.)"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from gateways.core.stores import StoreError
from handles import storage
from handles.arguments import READ_ONLY, Arguments
from handles.errors import HandleError, invalid
from handles.limits import MAX_JSONPATH_BYTES
from handles.storage import LiveHandle, Owner

Answer = dict[str, Any]

MAX_ITEMS, DEFAULT_ITEMS = 100, 10
MAX_TEXT_BYTES, DEFAULT_TEXT_BYTES = 16384, 4096

Handle = Annotated[str, Meta(pattern="^h_[0-9a-f]{32}$", max_length=34)]
Offset = Annotated[int, Meta(ge=0)]
_Path = Annotated[str, Meta(min_length=1, max_length=MAX_JSONPATH_BYTES)]
JsonPath = Annotated[
    _Path, Meta(description="RFC 9535 JSONPath, without '..'. $ is the whole result.")
]
ValuePath = Annotated[_Path, Meta(description="Only to read one very large value, as text")]
GroupBy = Annotated[
    str, Meta(min_length=1, max_length=256, description="A field of each item, as user.login")
]
_PAGE_LIMIT = (
    f"Items (default {DEFAULT_ITEMS}, at most {MAX_ITEMS}) "
    f"or, for text, bytes (default {DEFAULT_TEXT_BYTES})"
)
PageLimit = Annotated[int, Meta(ge=1, le=MAX_TEXT_BYTES, description=_PAGE_LIMIT)]


class HandleTool(Arguments):
    handle: Handle

    async def run(self, owner: Owner) -> Answer:
        """A HandleError's code is the failure reason."""
        try:
            return await self.apply(owner)
        except (StoreError, OSError) as error:
            raise HandleError(
                "gateway_unavailable", "Held results cannot be read just now. Try again shortly."
            ) from error

    async def apply(self, owner: Owner) -> Answer:
        held = await LiveHandle.open(owner, self.handle)
        coverage = ("completeness", "over", "warning")
        return {
            "handle": self.handle,
            **await self.answer(held),
            **{name: held.description[name] for name in coverage if name in held.description},
        }

    async def answer(self, held: LiveHandle) -> Answer:
        return held.description


class Page(HandleTool):
    offset: Offset = 0
    limit: PageLimit | UnsetType = UNSET
    jsonpath: ValuePath | UnsetType = UNSET

    async def answer(self, held: LiveHandle) -> Answer:
        if self.jsonpath:
            limit = self.limit or DEFAULT_TEXT_BYTES
            return await _compute(held, "read", self.jsonpath, offset=self.offset, limit=limit)
        if held.description["variant"] != "collection":
            return await held.text_page(self.offset, self.limit or DEFAULT_TEXT_BYTES)
        limit = self.limit or DEFAULT_ITEMS
        if limit > MAX_ITEMS:
            raise invalid(f"limit is at most {MAX_ITEMS} for a collection. Go on from nextOffset.")
        return await held.item_page(self.offset, limit)


class Query(HandleTool):
    jsonpath: JsonPath
    offset: Offset = 0
    limit: Annotated[int, Meta(ge=1, le=MAX_ITEMS)] = 20

    async def answer(self, held: LiveHandle) -> Answer:
        return await _compute(held, "query", self.jsonpath, offset=self.offset, limit=self.limit)


class Count(HandleTool):
    jsonpath: JsonPath | UnsetType = UNSET
    group_by: GroupBy | UnsetType = UNSET

    async def answer(self, held: LiveHandle) -> Answer:
        variant = held.description["variant"]
        if not self.jsonpath and variant == "object":
            raise invalid("This result has no list of items. Say what to count, as jsonpath $.*")
        if not self.jsonpath and not self.group_by and variant == "collection":
            return {"count": held.description["items"]}
        return await _compute(held, "count", self.jsonpath or None, group_by=self.group_by or None)


class Aggregate(HandleTool):
    jsonpath: JsonPath

    async def answer(self, held: LiveHandle) -> Answer:
        return await _compute(held, "aggregate", self.jsonpath)


class Release(HandleTool):
    async def apply(self, owner: Owner) -> Answer:
        await storage.release(owner, self.handle)
        return {"handle": self.handle, "released": True}


async def _compute(held: LiveHandle, operation: str, path: str | None, **arguments: Any) -> Answer:
    if held.description["variant"] == "text":
        raise invalid("This handle holds text, not JSON. Read it with page_results.")
    if path and len(path.encode()) > MAX_JSONPATH_BYTES:
        raise invalid(f"jsonpath is longer than {MAX_JSONPATH_BYTES} bytes.")
    try:
        return await held.compute(operation, path=path, **arguments)
    except HandleError as error:
        if error.code != "too_costly":
            raise
        raise invalid(
            "The query was stopped: it takes too much time or memory. Use a simpler jsonpath, "
            "with fewer nested filters, repeated selectors or regular expressions."
        ) from error


# Name, title, description, arguments and annotations.
TOOLS: list[tuple[str, str, str, type[HandleTool], dict[str, bool]]] = [
    (
        "page_results",
        "Page through a held result",
        "Read a held result a page at a time, going on from nextOffset. To filter, count or sum, "
        "use query_results, count_results or aggregate_results instead of reading it all.",
        Page,
        READ_ONLY,
    ),
    (
        "query_results",
        "Query a held result",
        "Select values from a held JSON result. Start jsonpath with the result's itemsPath. "
        "With itemsPath $.items: $.items[?@.state=='open' && @.comments>3].title, or "
        "$.items[?search(@.title,'[Cc]rash')]['id','title']",
        Query,
        READ_ONLY,
    ),
    (
        "count_results",
        "Count in a held result",
        "Count the items of a held result, or those that jsonpath selects, optionally per value "
        "of groupBy. With itemsPath $.items, open items per author are: "
        "jsonpath $.items[?@.state=='open'], groupBy user.login",
        Count,
        READ_ONLY,
    ),
    (
        "aggregate_results",
        "Aggregate a held result",
        "Count, sum, min, max and avg of the numbers that jsonpath selects in a held result. "
        "With itemsPath $.items: $.items[?@.state=='paid'].amount",
        Aggregate,
        READ_ONLY,
    ),
    (
        "describe_result",
        "Describe a held result",
        "Show a held result's shape, itemsPath, fields, size, completeness and expiry.",
        HandleTool,
        READ_ONLY,
    ),
    (
        "release_results",
        "Release a held result",
        "Delete a held result before it expires, to make room. Its source is not touched.",
        Release,
        READ_ONLY | {"readOnlyHint": False, "destructiveHint": True},
    ),
]
