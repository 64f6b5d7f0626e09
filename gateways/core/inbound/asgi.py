"""ASGI types and helpers for the code that runs in front of Django."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from gateways.core.errors import Problem

Message = dict[str, Any]
Headers = dict[bytes, bytes]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class ClientGone(Exception):
    """The client disconnected before its request was complete."""


def header_map(scope: Message) -> Headers:
    """Differing repeats are joined, so that neither copy can pass for the header's value."""
    headers: Headers = dict(scope["headers"])
    if len(headers) != len(scope["headers"]):
        repeats: dict[bytes, dict[bytes, None]] = {}
        for name, value in scope["headers"]:
            repeats.setdefault(name, {})[value] = None
        headers = {name: b", ".join(values) for name, values in repeats.items()}
    return headers


async def read_body(receive: Receive, headers: Headers, limit: int) -> bytes:
    chunks = []
    size = 0
    declared = int(headers.get(b"content-length", 0))
    while declared <= limit and size <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientGone
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise Problem(413, "payload-too-large", f"The request body is over {limit / 2**20:g} MiB.")


async def send_problem(send: Send, problem: Problem) -> None:
    body = msgspec.json.encode(problem.document())
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(body)),
        *((name.lower().encode(), value.encode()) for name, value in problem.headers.items()),
    ]
    await send({"type": "http.response.start", "status": problem.status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
