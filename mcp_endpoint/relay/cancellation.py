"""Legacy requests in flight in this worker, so that `notifications/cancelled` can find them."""

import asyncio
from typing import Any

import msgspec

from mcp_endpoint.relay.bus import EVERYONE, bus
from mcp_endpoint.wire.responses import RequestId, encode

# By session, because clients that share a key number their requests alike.
Key = tuple[str, RequestId]
TOPIC = "cancel"

in_flight: dict[Key, asyncio.Task[Any]] = {}


async def cancel(key: Key) -> None:
    await bus.send(bus.worker if key in in_flight else EVERYONE, TOPIC, encode(key))


def cancel_local(key: bytes) -> None:
    if task := in_flight.pop(tuple(msgspec.json.decode(key)), None):
        task.cancel()
