"""Reads an MCP Upstream's lists whole: a partial list is never published."""

import asyncio
from typing import Any

from msgspec import Raw

from gateways.core.errors import ToolFailure
from gateways.core.json_text import member
from upstreams.kinds import Discovery
from upstreams.mcp.sessions.client import Client
from upstreams.mcp.sessions.server_messages import WITHOUT_ROOTS, SessionOwner
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.prompts_and_resources import LISTINGS, RESOURCES, Listing

TIMEOUT_SECONDS = 20
MAX_TOOLS = 50_000
MAX_BYTES = 128 * 2**20
OFFERING_SECONDS = 10
MAX_OFFERED = 10_000
# Some servers list a tool only to clients that it can ask. Not so roots: a server may wait for
# those before it lists anything.
DISCOVERY_OWNER = SessionOwner(capabilities=WITHOUT_ROOTS)


async def discover(upstream: Upstream, account: str) -> Discovery:
    client = Client(upstream, DISCOVERY_OWNER._replace(account=account))
    seconds = TIMEOUT_SECONDS + client.start_seconds
    try:
        try:
            async with asyncio.timeout(seconds):
                server = (await client.connect()).server
                found = Discovery(await list_tools(client, server), server)
        except TimeoutError:
            message = f"The Upstream did not list its tools within {seconds} s."
            raise ToolFailure("timeout", message) from None
        # The resources that one account lists are its holder's own files and records.
        await add_offerings(
            client, found, [one for one in LISTINGS if not (account and one is RESOURCES)]
        )
        return found
    finally:
        await client.close()


async def list_tools(client: Client, server: dict[str, Any]) -> list[Raw]:
    try:
        return await list_all(client, "tools/list", "tools")
    except ToolFailure as failure:
        if has_no_list(failure) and "tools" not in server.get("capabilities", ["tools"]):
            return []
        raise


def has_no_list(failure: ToolFailure) -> bool:
    return failure.details.get("upstreamCode") == versions.METHOD_NOT_FOUND


async def add_offerings(client: Client, found: Discovery, listings: list[Listing]) -> None:
    """A list that cannot be read whole is left out, and does not cost the Upstream its tools."""
    for listing in listings:
        if listing.capability not in found.server.get("capabilities", ()):
            continue
        left_out = f"The result of {listing.method} is left out."
        try:
            async with asyncio.timeout(OFFERING_SECONDS):
                items = await list_all(client, listing.method, listing.name, MAX_OFFERED)
            found.offerings[listing.name] = items
        except TimeoutError:
            found.omissions[listing.method] = f"{left_out} It took over {OFFERING_SECONDS} s."
        except ToolFailure as failure:
            if failure.reason != "upstream_error":
                raise
            if not has_no_list(failure):
                found.omissions[listing.method] = f"{left_out} {failure.message}"


async def list_all(client: Client, method: str, name: str, max_items: int = MAX_TOOLS) -> list[Raw]:
    items: list[Raw] = []
    cursors: set[str] = set()
    params: dict[str, Any] = {}
    size = 0
    while True:
        page = await client.request(method, params)
        listed = member(page, name, list[Raw])
        if listed is None:
            raise ToolFailure("upstream_error", f"The Upstream's {method} result has no {name}.")
        items += listed
        size += len(page[name])
        if len(items) > max_items or size > MAX_BYTES:
            limits = f"{max_items:,} {name} or {MAX_BYTES >> 20} MiB"
            raise ToolFailure("upstream_error", f"The Upstream lists more than {limits}.")
        cursor = member(page, "nextCursor", Any)
        # An empty cursor is a cursor; but some servers write it on every last page.
        if cursor is None or (cursor == "" and "" in cursors):
            return items
        if not isinstance(cursor, str) or cursor in cursors:
            raise ToolFailure("upstream_error", f"The Upstream's {method} pages do not advance.")
        cursors.add(cursor)
        params = {"cursor": cursor}
