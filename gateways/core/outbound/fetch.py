"""Fetches small JSON documents, such as OAuth metadata and tokens, through the guard."""

import asyncio
import ssl
from typing import Any

import aiohttp
import msgspec

from gateways.core.outbound.guard import OutboundTenant
from gateways.core.outbound.http import HttpClient, ResponseTooLarge, read_limited

TIMEOUT_SECONDS = 8
TRANSIENT_ERRORS = ("server_error", "temporarily_unavailable")


class FetchFailed(Exception):
    """With the OAuth error code, the HTTP status and the description, if the host gave them."""

    def __init__(
        self, message: str, error: str = "", status: int = 0, description: str = ""
    ) -> None:
        super().__init__(message)
        self.error, self.status, self.description = error, status, description


class HostUnavailable(FetchFailed):
    """The host gave no answer, or said to try again later."""


async def fetch_json(
    url: str,
    tenant: OutboundTenant,
    *,
    limit: int = 2**20,
    seconds: float = TIMEOUT_SECONDS,
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A GET, or a POST of the form `data` or the document `json`."""
    method = "POST" if options.keys() & {"data", "json"} else "GET"
    try:
        async with (
            asyncio.timeout(seconds),
            HttpClient(url, tenant, tls=tls) as client,
            client.request(method, **options) as response,
        ):
            body = await read_limited(response, limit)
    except ResponseTooLarge:
        raise FetchFailed(f"{url} sent more than {limit:,} bytes") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = getattr(error, "os_error", error)  # aiohttp's own text omits the guard's reason
        raise HostUnavailable(f"{url} cannot be reached: {str(cause) or 'timed out'}") from None
    is_down = response.status >= 500 or response.status in (408, 429)
    failure = HostUnavailable if is_down else FetchFailed
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise failure(f"{url} answered {response.status} without a JSON object") from None
    if response.status not in (200, 201):
        code, description = (str(document.get(name, "")) for name in ("error", "error_description"))
        message = f"{url} answered {response.status} {code} {description[:300]}".strip()
        failure = HostUnavailable if code in TRANSIENT_ERRORS else failure
        raise failure(message, code, response.status, description)
    return document
