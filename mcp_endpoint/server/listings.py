"""Answers the list methods: tools, prompts, resources and resource templates."""

from mcp_endpoint.request import Request
from mcp_endpoint.wire.responses import UNCACHEABLE, Result
from upstreams.protocol.prompts_and_resources import Listing


async def list_tools(request: Request) -> Result:
    toolset = await request.snapshot.tools()
    if request.snapshot.gateway.searches_tools:
        toolset.callers_with_savings.add(request.caller.id)
    tools = toolset.listing(modern=request.modern)
    return {"tools": tools, **(UNCACHEABLE if request.modern else {})}


async def list_offered(listing: Listing, request: Request) -> Result:
    snapshot = request.snapshot
    entries = (await snapshot.offerings()).listing(listing, snapshot.open_upstreams())
    return {listing.name: entries, **(UNCACHEABLE if request.modern else {})}
