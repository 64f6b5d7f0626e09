"""The ASGI front: checks Host and Origin, and routes MCP ahead of Django's middleware."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import lru_cache
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import validate_host

from gateway_project.bodies import Room, is_small
from gateways import lifecycle
from gateways.asgi import (
    ClientGone,
    Headers,
    Message,
    Receive,
    Send,
    header_map,
    read_body,
    send_problem,
)
from gateways.errors import Problem
from gateways.freshness import lease
from gateways.outbound.guard import is_loopback, literal_address
from gateways.paths import MCP_PATH
from mcp_endpoint.consumer import McpConsumer

# Views that run at once. Writers get more, because they wait for Upstreams and for the lease.
MAX_READERS, MAX_WRITERS = 12, 64
MAX_HELD_BYTES = 128 * 2**20
NEEDS_NO_DATABASE = re.compile(r"/static/.*|/metrics|.*/health/live(ness)?")


class Front:
    def __init__(self, django: Callable[..., Awaitable[None]]) -> None:
        self.django = django
        self.readers = asyncio.Semaphore(MAX_READERS)
        self.writers = asyncio.Semaphore(MAX_WRITERS)
        # Apart, since Django's bodies are read before anyone is authenticated.
        self.django_room = Room(max(MAX_HELD_BYTES, *settings.BODY_LIMITS.values()))
        self.mcp_room = Room(MAX_HELD_BYTES, most_for_one=MAX_HELD_BYTES // 2)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await refuse_or_live(scope, receive, send)
        headers = header_map(scope)
        try:
            check_site(headers.get(b"host", b""), headers.get(b"origin"))
            if not (endpoint := MCP_PATH.fullmatch(scope["path"])):
                with self.django_room.counting(receive) as counted:
                    replay = await within_limit(scope, headers, counted)
                    await self.pass_to_django(scope, replay, send)
            elif is_small(headers):  # as most calls are, which then pay for no counting
                await McpConsumer(endpoint[1], headers)(scope, receive, send)
            else:
                with self.mcp_room.counting(receive, owner=endpoint[1]) as counted:
                    await McpConsumer(endpoint[1], headers)(scope, counted, send)
        except Problem as problem:
            await send_problem(send, problem)
        except ClientGone:
            pass
        return None

    async def pass_to_django(self, scope: Message, receive: Receive, send: Send) -> None:
        """Django gives each request a thread, so requests wait their turn here instead."""
        if NEEDS_NO_DATABASE.fullmatch(scope["path"]):
            await self.django(scope, receive, send)
            return
        await lease.confirm(time.monotonic())  # a frozen database would keep the thread
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(
                self.readers if scope["method"] == "GET" else self.writers
            )

            async def end_turn_and_send(message: Message) -> None:
                await turn.aclose()  # a client that reads slowly holds up nobody
                await send(message)

            await self.django(scope, receive, end_turn_and_send)


async def refuse_or_live(scope: Message, receive: Receive, send: Send) -> None:
    await receive()
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await lifecycle.shut_down()
    await send({"type": "lifespan.shutdown.complete"})


async def within_limit(scope: Message, headers: Headers, receive: Receive) -> Receive:
    """Read the body here, because Django would spool one of any size before a view runs."""
    limit = next(
        limit for pattern, limit in settings.BODY_LIMITS.items() if re.match(pattern, scope["path"])
    )
    body = await read_body(receive, headers, limit)
    if b"transfer-encoding" in headers and b"content-length" not in headers:
        # Django REST framework takes a request without a length for an empty one.
        scope["headers"] = [*scope["headers"], (b"content-length", b"%d" % len(body))]
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


@lru_cache(maxsize=256)
def check_site(host: bytes, origin: bytes | None) -> None:
    """Refuse what a web page sends through DNS rebinding or from another site."""
    authority = host.decode("latin-1").lower()
    name = host_name(f"//{authority}")
    known = ["localhost", host_name(settings.PUBLIC_URL), *settings.EXTRA_HOSTS]
    # Rebinding needs a name, so a literal address is always safe.
    if not (literal_address(name) or validate_host(name, known)):
        raise Problem(
            403,
            "insufficient-permissions",
            "This Host is not served. Set CONTEXTGW_PUBLIC_URL or CONTEXTGW_ALLOWED_HOSTS.",
        )
    if origin is None:
        return
    site = origin.decode("latin-1").lower()
    same_site = site == settings.PUBLIC_URL or site.partition("://")[2] == authority
    if not (same_site or (is_loopback(name) and is_loopback(host_name(site)))):
        raise Problem(403, "insufficient-permissions", "This Origin is not allowed.")


def host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
