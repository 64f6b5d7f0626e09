"""The requests that the endpoint answers, by era."""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from mcp_endpoint import content, streams
from mcp_endpoint.context import Request
from mcp_endpoint.instructions import instructions_for
from mcp_endpoint.pipeline import call_tool
from mcp_endpoint.preferences import preferences, set_log_level
from mcp_endpoint.sessions import Session, session_id_of
from mcp_endpoint.wire import UNCACHEABLE, Result, RpcFailure
from upstreams import revisions
from upstreams.capabilities import read_capabilities
from upstreams.definitions import NULL
from upstreams.mcp.messages import member
from upstreams.offerings import LISTINGS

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
        "supportedVersions": revisions.SUPPORTED,
        "capabilities": CAPABILITIES,
        "instructions": instructions_for(request),
        **UNCACHEABLE,
    }


async def initialize(request: Request) -> Result:
    offered = member(request.params, "protocolVersion", str)
    if offered is None:
        raise RpcFailure(revisions.INVALID_PARAMS, "initialize needs a protocolVersion.")
    version = offered if offered in revisions.LEGACY else revisions.NEWEST_LEGACY
    capabilities = read_capabilities(request.params.get("capabilities", NULL))
    session = Session(secrets.token_hex(8), version, capabilities)
    preferences.remember(session.nonce, None)
    session_id = session_id_of(request.caller.id, request.route.gateway.id, session)
    request.reply.extra_headers.append((b"mcp-session-id", session_id))
    return {
        "protocolVersion": version,
        "capabilities": CAPABILITIES,
        "serverInfo": revisions.IMPLEMENTATION,
        "instructions": instructions_for(request),
    }


async def ping(request: Request) -> Result:
    return {}


BOTH_ERAS: dict[str, Method] = {
    "tools/list": content.list_tools,
    "tools/call": call_tool,
    **{listing.method: partial(content.list_offered, listing) for listing in LISTINGS},
    **{method: partial(content.logged, method) for method in content.FORWARDED},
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
    raise RpcFailure(revisions.METHOD_NOT_FOUND, "Method not found", status=404 if modern else 200)
