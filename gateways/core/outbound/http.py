"""The one way to make an HTTP request on a tenant's behalf."""

import asyncio
import socket
import ssl
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.connector import Connection
from yarl import URL

from gateways import VERSION
from gateways.core.outbound.guard import OutboundTenant, check_address, check_host
from gateways.core.outbound.proxy import proxy_for
from gateways.core.outbound.tls import tls_context

CONNECT_TIMEOUT_SECONDS = 5
# Under the 5 s after which Node and uvicorn close an idle connection: a request that crosses
# their close cannot be told from one that ran.
IDLE_SECONDS = 4

# Called once a request has its connection. Until then, no byte of it has been sent.
on_connected: ContextVar[Callable[[], None] | None] = ContextVar("on_connected", default=None)


class ResponseTooLarge(Exception):
    pass


class GuardedConnector(aiohttp.TCPConnector):
    """Checks the address of each socket it opens, literal or resolved."""

    def __init__(self, tenant: OutboundTenant, *, proxied: bool, **options: Any) -> None:
        super().__init__(socket_factory=self._open_socket, **options)
        self._tenant = tenant
        self._proxied = proxied

    def _open_socket(self, address_info: Any) -> socket.socket:
        family, kind, protocol, _, address = address_info
        if not self._proxied:  # the proxy itself is the operator's choice
            check_address(address[0], self._tenant)
        return socket.socket(family, kind, protocol)

    async def _create_proxy_connection(self, req: Any, *arguments: Any, **options: Any) -> Any:
        # The proxy resolves the name itself, so this is as much as can be checked.
        await asyncio.to_thread(check_host, req.url.raw_host, self._tenant)
        return await super()._create_proxy_connection(req, *arguments, **options)

    async def connect(self, req: Any, traces: Any, timeout: Any) -> Connection:
        connection = await super().connect(req, traces, timeout)
        if notify := on_connected.get():
            notify()
        return connection


class ConnectionSettings(NamedTuple):
    """All that a connection depends on, besides its host."""

    loop: asyncio.AbstractEventLoop
    tenant_name: str
    tls: ssl.SSLContext | None
    proxy: URL | None
    resolver: AbstractResolver | None


class ConnectionPool:
    """Shared by clients with equal settings, since many Gateways name the same servers."""

    def __init__(self, settings: ConnectionSettings, tenant: OutboundTenant) -> None:
        self.clients = 0
        connector = GuardedConnector(
            tenant,
            proxied=settings.proxy is not None,
            ssl=settings.tls or True,
            resolver=settings.resolver,
            limit=0,
            keepalive_timeout=IDLE_SECONDS,
        )
        self.session = aiohttp.ClientSession(
            connector=connector,
            proxy=settings.proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, ceil_threshold=60),
            headers={"User-Agent": f"contextgw/{VERSION}", "Accept-Encoding": "identity"},
            read_bufsize=2**20,
        )


_pools: dict[ConnectionSettings, ConnectionPool] = {}


class HttpClient:
    """Pooled requests to one URL's host: guarded, with no cookies and no redirects."""

    __slots__ = ("_middlewares", "_session", "_settings", "url")

    def __init__(
        self,
        url: str,
        tenant: OutboundTenant,
        *,
        tls: ssl.SSLContext | None = None,
        use_proxy: bool = True,
        resolver: AbstractResolver | None = None,
        middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    ) -> None:
        self.url = URL(url)
        proxy = proxy_for(self.url) if use_proxy else None
        tls = tls or (tls_context() if self.url.scheme == "https" or proxy else None)
        settings = ConnectionSettings(asyncio.get_running_loop(), tenant.name, tls, proxy, resolver)
        pool = _pools.get(settings) or _pools.setdefault(settings, ConnectionPool(settings, tenant))
        self._settings = settings
        pool.clients += 1
        self._session: aiohttp.ClientSession | None = pool.session
        self._middlewares = middlewares

    def request(self, method: str, url: URL | None = None, **options: Any) -> Any:
        """Await it, or use it with `async with`, for an aiohttp.ClientResponse."""
        if self._session is None:
            raise RuntimeError("The client is closed.")
        return self._session.request(
            method, url or self.url, allow_redirects=False, middlewares=self._middlewares, **options
        )

    async def close(self) -> None:
        """Close its responses first: others may go on using their connections."""
        session, self._session = self._session, None
        if session:
            pool = _pools[self._settings]
            pool.clients -= 1
            if not pool.clients:
                del _pools[self._settings]
                await session.close()

    async def __aenter__(self) -> "HttpClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes:
    chunks = []
    size = 0
    stream = response.content
    while not stream.at_eof():
        chunks.append(await stream.readany())
        size += len(chunks[-1])
        if size > limit:
            raise ResponseTooLarge
    return b"".join(chunks)


def connection_cause(fault: Exception) -> str:
    """Describe a network error without the URL or the proxy's credentials, which are secret."""
    if isinstance(fault, aiohttp.ClientConnectorCertificateError):
        return f"Its certificate is not trusted: {fault.certificate_error}"
    if isinstance(fault, aiohttp.ClientConnectorError):
        refused = isinstance(fault.os_error, ConnectionRefusedError)
        cause = "the connection was refused. Is the server running?" if refused else fault.os_error
        return f"{fault.host} port {fault.port}: {cause}"
    if isinstance(fault, aiohttp.ClientHttpProxyError):
        return f"The proxy answered HTTP {fault.status}."
    if isinstance(fault, TimeoutError):
        return "Connecting timed out."
    if isinstance(fault, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return "It does not speak HTTP at this address."
    return str(fault) or "It closed the connection."
