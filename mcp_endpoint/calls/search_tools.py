"""The built-in `search_tools`."""

import asyncio
from itertools import accumulate

from gateways.core.fairness import FairSlots
from handles.limits import PAGE_BYTES
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.catalog.builtin_tools import SEARCH_TOOLS, Search
from mcp_endpoint.catalog.search import Ranking
from mcp_endpoint.catalog.toolset import Toolset
from mcp_endpoint.request import Request
from upstreams.protocol.results import ToolResult

SEARCH_TOOLS_BYTES = sum(len(tool.definition) for tool in SEARCH_TOOLS)
# Reading more would hold up the event loop for over 10 ms or so.
MAX_INLINE_POSTINGS = 50_000

_search_threads = FairSlots(1, per_caller=1)


async def search_tools(call: Invocation, toolset: Toolset, search: Search) -> ToolResult:
    ranking = await rank(call.request, toolset, search.query)
    modern = call.request.modern
    best = [toolset.by_name[name].listing(modern=modern) for name in ranking.names[: search.limit]]
    fitting = sum(size <= PAGE_BYTES for size in accumulate(map(len, best)))
    tools = best[: max(fitting, 1)]
    result = ToolResult.of_json(
        {
            "query": search.query,
            "returned": len(tools),
            "matched": ranking.matched,
            "truncated": len(tools) < ranking.matched,
            "tools": tools,
        }
    )
    call.entry.saved_bytes = claim_saving(toolset, call.request.caller.id) - result.size
    return result


async def rank(request: Request, toolset: Toolset, query: str) -> Ranking:
    index = await toolset.search_index()
    if index.cost(query) <= MAX_INLINE_POSTINGS:
        return index.search(query, toolset.by_name)
    async with _search_threads.slot(request.requester):
        return await asyncio.to_thread(index.search, query, toolset.by_name)


def claim_saving(toolset: Toolset, caller_id: str) -> int:
    """What the caller's latest listing saved, once. Listings have no log entry of their own."""
    if caller_id not in toolset.callers_with_savings:
        return 0
    toolset.callers_with_savings.remove(caller_id)
    return toolset.definition_bytes - SEARCH_TOOLS_BYTES
