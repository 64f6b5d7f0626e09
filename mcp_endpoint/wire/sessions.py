"""Legacy sessions. The id carries the session's state, signed, so any replica can serve it."""

from dataclasses import dataclass
from functools import lru_cache

from django.core import signing

from upstreams.protocol.capabilities import Capabilities


@dataclass(frozen=True, slots=True)
class ClientSession:
    nonce: str
    protocol_version: str
    capabilities: Capabilities


def _signer(caller_id: str, gateway_id: str) -> signing.Signer:
    return signing.Signer(salt=f"mcp session {caller_id} {gateway_id}")


def session_id_of(caller_id: str, gateway_id: str, session: ClientSession) -> bytes:
    state = [session.nonce, session.protocol_version, *sorted(session.capabilities)]
    return _signer(caller_id, gateway_id).sign_object(state).encode()


@lru_cache(maxsize=4096)
def read_session(caller_id: str, gateway_id: str, session_id: bytes) -> ClientSession | None:
    try:
        state = _signer(caller_id, gateway_id).unsign_object(session_id.decode("latin-1"))
    except signing.BadSignature:
        return None
    nonce, version, *capabilities = state
    return ClientSession(nonce, version, frozenset(capabilities))
