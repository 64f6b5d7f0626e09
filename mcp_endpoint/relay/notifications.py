"""Passes an Upstream's notifications to a client, if it asked for them."""

from msgspec import Raw

from gateways.core.json_text import NULL, member
from mcp_endpoint.relay.bus import EVERYONE, bus
from mcp_endpoint.relay.session_settings import preferences
from mcp_endpoint.request import Request
from upstreams.protocol import versions
from upstreams.protocol.capabilities import NONE, is_wanted, read_capabilities
from upstreams.protocol.messages import encode
from upstreams.relay import ClientFeatures, Params

PROGRESS = "notifications/progress"
LOG = "notifications/message"
EMPTY_OBJECT = Raw(b"{}")


async def client_features_of(request: Request) -> ClientFeatures | None:
    """None for a plain client, which can be asked nothing and wants no log."""
    if request.modern:
        declared, level = request.meta[versions.CLIENT_CAPABILITIES], None
        if versions.LOG_LEVEL in request.meta:
            level = member(request.meta, versions.LOG_LEVEL, str)
        capabilities = NONE if declared == EMPTY_OBJECT else read_capabilities(declared)
        return ClientFeatures(capabilities, level) if capabilities or level else None
    if (session := request.session) is None or not request.reply.takes_stream:
        return None
    if settings := await preferences.get(session.nonce):
        level = settings.log_level or None
        return ClientFeatures(session.capabilities, level, session.nonce, settings.roots_revision)
    if session.capabilities:
        return ClientFeatures(session.capabilities, None, session.nonce)
    return None


def client_wants(peer: ClientFeatures | None, method: str, params: Params) -> bool:
    if peer is None:
        return False
    if method == LOG:
        return is_wanted(member(params, "level", str), peer.log_level)
    return bool(peer.session) and "elicitation.url" in peer.capabilities


async def notify_client(
    request: Request, peer: ClientFeatures | None, method: str, params: Params
) -> None:
    """Send a notification on the stream of the current request."""
    if method == PROGRESS:
        token = request.meta.get("progressToken", NULL)
        if token != NULL:
            params = params | {"progressToken": token}
            await request.reply.push(encode(method=method, params=params))
    elif client_wants(peer, method, params):
        await request.reply.push(encode(method=method, params=params))


def stream_topic(session: str) -> str:
    return f"stream {session}"


async def notify_session_stream(peer: ClientFeatures, method: str, params: Params) -> None:
    """Send a notification on a legacy client's GET stream, whichever worker holds it."""
    if peer.session and client_wants(peer, method, params):
        await bus.send(EVERYONE, stream_topic(peer.session), encode(method=method, params=params))
