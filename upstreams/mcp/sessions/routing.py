"""Chooses the Upstream session that a caller's request uses."""

from gateways.access import Caller
from upstreams.mcp.configuration import SHARED
from upstreams.mcp.sessions.pool import pool
from upstreams.mcp.sessions.server_messages import ALL_CALLERS, GATEWAY, WITHOUT_ROOTS, SessionOwner
from upstreams.models import Upstream
from upstreams.protocol.versions import MODERN
from upstreams.relay import ClientFeatures


def is_modern(upstream: Upstream) -> bool:
    catalog = upstream.active_catalog
    return catalog is not None and catalog.server.get("protocolVersion") == MODERN


def is_shared(upstream: Upstream) -> bool:
    return bool(upstream.settings.get("sessions") == SHARED)


def is_stateful(upstream: Upstream) -> bool:
    """Whether it has a process, an event stream or a session id to keep state in."""
    if upstream.settings["transport"] != "streamable-http" or pool.has_issued_session_id(upstream):
        return True
    catalog = upstream.active_catalog
    return catalog is not None and "issuesSessionIds" in catalog.server


def features_to_declare(upstream: Upstream, peer: ClientFeatures) -> ClientFeatures:
    """Without roots, if the server would open them as folders of this host or keep them for all."""
    if "roots" in peer.capabilities and (
        upstream.settings["transport"] == "stdio" or (is_shared(upstream) and is_stateful(upstream))
    ):
        return peer._replace(capabilities=peer.capabilities - {"roots"})
    return peer


def owner_for(
    upstream: Upstream, caller: Caller | None, peer: ClientFeatures | None, account: str
) -> SessionOwner:
    """`caller` is None for the gateway's own requests."""
    if is_stateful(upstream):
        if is_shared(upstream):
            return SessionOwner(ALL_CALLERS, WITHOUT_ROOTS, account=account)
        if caller:
            own = SessionOwner(caller.id, account=account, is_key=caller.key is not None)
            if peer is None or is_modern(upstream):
                return own
            # A legacy handshake fixes the capabilities, and each client has its own roots.
            capabilities = features_to_declare(upstream, peer).capabilities
            client = peer.session if "roots" in capabilities else ""
            return own._replace(capabilities=capabilities, client=client)
    return SessionOwner(account=account) if account else GATEWAY
