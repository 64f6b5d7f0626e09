"""The ASGI front: checks Host and Origin, and routes MCP ahead of Django's middleware."""

import re
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import lru_cache
from urllib.parse import urlsplit

from asgiref.sync import sync_to_async
from django.conf import settings
from django.http.request import validate_host

from gateway_project.body_budget import BodyMemoryBudget, is_small
from gateways.core.concurrency import release_connections
from gateways.core.errors import Problem
from gateways.core.fairness import FairSlots, Requester
from gateways.core.inbound.asgi import (
    ClientGone,
    Headers,
    Message,
    Receive,
    Send,
    header_map,
    read_body,
    send_problem,
)
from gateways.core.inbound.client_socket import client_socket
from gateways.core.inbound.response_budget import budget
from gateways.core.lifecycle import lifecycle
from gateways.core.outbound.guard import is_loopback, literal_address
from gateways.core.paths import MCP_PATH
from gateways.freshness import lease
from mcp_endpoint.server.consumer import McpConsumer

# Views that run at once. Writers get more, because they wait for Upstreams and for the lease.
MAX_READERS, MAX_WRITERS = 12, 64
MAX_HELD_BYTES = 128 * 2**20
# Estimates: a streamed download holds one batch of rows, and any response its request and thread.
DOWNLOAD_BYTES, VIEW_BYTES = 2 * 2**20, 256 * 1024
NEEDS_NO_DATABASE = re.compile(r"/static/.*|/metrics|.*/health/live(ness)?")


class Front:
    def __init__(self, django: Callable[..., Awaitable[None]]) -> None:
        self.django = django
        self.readers = FairSlots(MAX_READERS, per_caller=MAX_READERS)
        self.writers = FairSlots(MAX_WRITERS, per_caller=MAX_WRITERS)
        # Apart, since Django's bodies are read before anyone is authenticated.
        self.django_bodies = BodyMemoryBudget(max(MAX_HELD_BYTES, *settings.BODY_LIMITS.values()))
        self.mcp_bodies = BodyMemoryBudget(MAX_HELD_BYTES)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if not lifecycle.is_started:  # here, since Daphne has no lifespan
            lifecycle.start()
        if scope["type"] != "http":
            return await handle_non_http(scope, receive, send)
        headers = header_map(scope)
        try:
            check_host_and_origin(headers.get(b"host", b""), headers.get(b"origin"))
            if not (endpoint := MCP_PATH.fullmatch(scope["path"])):
                with self.django_bodies.counting(receive) as counted:
                    replay = await buffer_body(scope, headers, counted)
                    await self.pass_to_django(scope, headers, replay, send)
            elif is_small(headers):  # as most calls are, which then pay for no counting
                await McpConsumer(endpoint[1], headers)(scope, receive, send)
            else:
                await self.pass_large_call(McpConsumer(endpoint[1], headers), scope, receive, send)
        except Problem as problem:
            await send_problem(send, problem)
        except ClientGone:
            pass
        return None

    async def pass_large_call(
        self, consumer: McpConsumer, scope: Message, receive: Receive, send: Send
    ) -> None:
        def owner_ids() -> tuple[str, str]:
            return consumer.requester.tenant_id, consumer.gateway_id

        with self.mcp_bodies.counting(receive, owner_ids) as counted:
            await consumer(scope, counted, send)

    async def pass_to_django(
        self, scope: Message, headers: Headers, receive: Receive, send: Send
    ) -> None:
        """Django gives each request a thread, so requests wait their turn here instead."""
        if NEEDS_NO_DATABASE.fullmatch(scope["path"]):
            await self.django(scope, receive, send)
            return
        await lease.confirm(time.monotonic())  # a frozen database would keep the thread
        # Who is asking is not known yet, so each credential stands for a tenant.
        credential = hex(hash(headers.get(b"authorization") or headers.get(b"cookie")))
        requester, client = Requester(credential, credential), client_socket(scope)
        async with AsyncExitStack() as slot, AsyncExitStack() as sending:
            slots = self.readers if scope["method"] == "GET" else self.writers
            await slot.enter_async_context(slots.slot(requester))

            async def release_slot_and_send(message: Message) -> None:
                await slot.aclose()  # a client that reads slowly holds up nobody
                if message["type"] == "http.response.start":
                    sending.enter_context(budget.holding(client, requester, size_of(message)))
                if client and client.buffered():  # nor does it keep a pooled connection
                    await sync_to_async(release_connections)()
                if not (client and client.closed):
                    await send(message)

            await self.django(scope, receive, release_slot_and_send)


def size_of(start: Message) -> int:
    """The memory that a Django response takes until it is sent."""
    lengths = (value for name, value in start["headers"] if name.lower() == b"content-length")
    return int(next(lengths, DOWNLOAD_BYTES)) + VIEW_BYTES


async def handle_non_http(scope: Message, receive: Receive, send: Send) -> None:
    """Refuse a WebSocket, or run the ASGI lifespan protocol."""
    await receive()
    if scope["type"] == "websocket":
        await send({"type": "websocket.close"})
        return
    await send({"type": "lifespan.startup.complete"})
    await receive()
    await lifecycle.shut_down()
    await send({"type": "lifespan.shutdown.complete"})


async def buffer_body(scope: Message, headers: Headers, receive: Receive) -> Receive:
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
def check_host_and_origin(host: bytes, origin: bytes | None) -> None:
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
