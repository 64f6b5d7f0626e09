"""Maps each MCP method to its handler, for modern and for legacy clients."""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from gateways.core.json_text import NULL, member
from mcp_endpoint.relay.session_settings import preferences, set_log_level
from mcp_endpoint.request import Request
from mcp_endpoint.server import prompts_and_resources, streams
from mcp_endpoint.server.instructions import instructions_for
from mcp_endpoint.server.listings import list_offered, list_tools
from mcp_endpoint.server.tool_calls import call_tool
from mcp_endpoint.wire.responses import UNCACHEABLE, Result, RpcFailure
from mcp_endpoint.wire.sessions import ClientSession, session_id_of
from upstreams.protocol import versions
from upstreams.protocol.capabilities import read_capabilities
from upstreams.protocol.prompts_and_resources import LISTINGS

Method = Callable[[Request], Awaitable[Result]]

# All of them always: an Upstream may be added after a client has connected.
CAPABILITIES: Result = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}


async def discover(request: Request) -> Result:
    return {
        "supportedVersions": versions.SUPPORTED,
        "capabilities": CAPABILITIES,
        "instructions": instructions_for(request),
        **UNCACHEABLE,
    }


async def initialize(request: Request) -> Result:
    offered = member(request.params, "protocolVersion", str)
    if offered is None:
        raise RpcFailure(versions.INVALID_PARAMS, "initialize needs a protocolVersion.")
    version = offered if offered in versions.LEGACY else versions.NEWEST_LEGACY
    capabilities = read_capabilities(request.params.get("capabilities", NULL))
    session = ClientSession(secrets.token_hex(8), version, capabilities)
    preferences.remember(session.nonce, None)
    session_id = session_id_of(request.caller.id, request.snapshot.gateway.id, session)
    request.reply.extra_headers.append((b"mcp-session-id", session_id))
    return {
        "protocolVersion": version,
        "capabilities": CAPABILITIES,
        "serverInfo": versions.IMPLEMENTATION,
        "instructions": instructions_for(request),
    }


async def ping(request: Request) -> Result:
    return {}


BOTH_ERAS: dict[str, Method] = {
    "tools/list": list_tools,
    "tools/call": call_tool,
    **{listing.method: partial(list_offered, listing) for listing in LISTINGS},
    **{
        method: partial(prompts_and_resources.answer, method)
        for method in prompts_and_resources.HANDLERS
    },
}
MODERN_METHODS: dict[str, Method] = {
    **BOTH_ERAS,
    "server/discover": discover,
    "subscriptions/listen": streams.listen,
}
LEGACY_METHODS: dict[str, Method] = {
    **BOTH_ERAS,
    "initialize": initialize,
    "ping": ping,
    "logging/setLevel": set_log_level,
    "resources/subscribe": streams.subscribe,
    "resources/unsubscribe": streams.unsubscribe,
}


def find_method(name: str, *, modern: bool) -> Method:
    if method := (MODERN_METHODS if modern else LEGACY_METHODS).get(name):
        return method
    # To a legacy client, 404 would mean that its session is gone.
    raise RpcFailure(versions.METHOD_NOT_FOUND, "Method not found", status=404 if modern else 200)
