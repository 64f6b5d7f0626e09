from dataclasses import dataclass
from typing import Any, Protocol

from msgspec import Raw

from gateways.access import Caller
from gateways.core.fairness import Requester
from gateways.core.inbound.asgi import Headers
from mcp_endpoint.catalog.snapshot import GatewaySnapshot
from mcp_endpoint.wire.sessions import ClientSession


class Reply(Protocol):
    """The HTTP response, while the request is being answered."""

    extra_headers: list[tuple[bytes, bytes]]
    takes_stream: bool
    disconnected: bool

    async def push(self, message: bytes) -> None:
        """Send a message ahead of the answer, if the client takes a stream."""

    async def keep_alive(self) -> None:
        """Send a comment, which also begins the stream."""

    async def admit(self, arrived: float) -> tuple[Caller, GatewaySnapshot]:
        """Check the request's credential as of this moment. Raises a Problem."""


@dataclass(slots=True)
class Request:
    """One JSON-RPC request from a caller who may use the Gateway."""

    caller: Caller
    snapshot: GatewaySnapshot
    protocol_version: str
    modern: bool
    params: dict[str, Raw]
    meta: dict[str, Raw]
    arrived: float  # time.monotonic()
    reply: Reply
    headers: Headers
    session: ClientSession | None = None
    id: Any = None

    @property
    def requester(self) -> Requester:
        return Requester(str(self.snapshot.gateway.tenant_id), self.caller.id)
