"""Puts an access token on each request to an Upstream, and keeps that token fresh."""

import asyncio
import contextvars
import time
from abc import ABC, abstractmethod
from dataclasses import replace

from aiohttp import ClientError, ClientHandlerType, ClientRequest, ClientResponse

from gateways.core.errors import ToolFailure
from gateways.core.outbound.http import ResponseTooLarge, read_limited
from gateways.signin.idp.http import FetchFailed
from upstreams.auth.oauth.provider import BASIC, POST, OAuthClient, Provider, Tokens
from upstreams.mcp.failures import failure_for
from upstreams.mcp.transports.base import HttpRefusal
from upstreams.protocol.messages import InvalidMessage, parse_message

# After a failure the provider is left alone for this long.
PAUSE_SECONDS = 1
MAX_REFUSAL_BYTES = 2**16


class TokenSource(ABC):
    """An aiohttp middleware. Requests share one renewal, which outlives each of them."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.tokens = Tokens()
        self._renewal: asyncio.Task[ToolFailure | None] | None = None
        self._paused_until = 0.0

    @abstractmethod
    async def obtain(self) -> Tokens:
        """Tokens in place of the present ones. Raises ToolFailure."""

    def refusal(self) -> ToolFailure:
        """For when the Upstream refuses a new token too."""
        message = "The Upstream rejected the gateway's credential."
        cause = "It answered HTTP 401 to a new access token. Check the scopes."
        return credentials_failure("upstream_rejected_credentials", message, cause)

    async def __call__(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        async def send_with(token: str) -> ClientResponse:
            request.headers["Authorization"] = f"Bearer {token}"
            return await send(request)

        if request.method == "DELETE":  # ending a session is not worth a renewal
            return await send_with(self.tokens.access)
        token = await self._current()
        response = await send_with(token)
        if response.status != 401:
            return response
        if refused := await refusal_after_reading(request, response):
            self._renewing()  # for the next call
            raise refused
        if self.tokens.access == token:
            await self._renewed()
        if self.tokens.access != token or not self._is_paused():
            response = await send_with(self.tokens.access)
            if response.status != 401:
                return response
            self._pause()
            if refused := await refusal_after_reading(request, response):
                raise refused
        raise self.refusal()

    async def _current(self) -> str:
        now = time.time()
        if now >= self.tokens.expires_at:
            await self._renewed()
        elif now >= self.tokens.renew_at:
            self._renewing()
        return self.tokens.access

    async def _renewed(self) -> None:
        if failure := await asyncio.shield(self._renewing()):
            raise failure.with_traceback(None)

    def _renewing(self) -> asyncio.Task[ToolFailure | None]:
        if self._renewal is None or (self._renewal.done() and not self._is_paused()):
            # In a context of its own, or its connection would mark the caller's call as sent.
            self._renewal = asyncio.create_task(self._renew(), context=contextvars.Context())
        return self._renewal

    async def _renew(self) -> ToolFailure | None:
        try:
            self.tokens = await self.obtain()
        except ToolFailure as failure:
            self._pause()
            return failure
        return None

    def _pause(self) -> None:
        self._paused_until = time.monotonic() + PAUSE_SECONDS

    def _is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    async def finish(self) -> None:
        """Call before the event loop ends: a refresh cut short loses its new refresh token."""
        if self._renewal:
            await asyncio.wait([self._renewal])


async def refusal_after_reading(
    request: ClientRequest, response: ClientResponse
) -> ToolFailure | None:
    """Closes a 401. None unless it answers a tool call by its id, which may then have run."""
    try:
        answer = parse_message(await read_limited(response, MAX_REFUSAL_BYTES))
        sent = parse_message(await request.body.as_bytes() if request.body else b"{}")
    except (ClientError, ResponseTooLarge, InvalidMessage):
        return None
    finally:
        response.close()
    if sent.method != "tools/call" or answer.id != sent.id:
        return None
    return failure_for(HttpRefusal(response.status, "", answer), sent=True, quote=str)


class ClientCredentials(TokenSource):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider)
        url, client_id = provider.options["tokenUrl"], provider.options["clientId"]
        usual = OAuthClient(url, client_id, BASIC, provider.resource)
        # Nothing says where a provider wants the secret, and Entra ID refuses `resource`.
        self._ways = [
            replace(usual, method=method, resource=resource)
            for resource in (usual.resource, "")
            for method in (BASIC, POST)
        ]

    async def obtain(self) -> Tokens:
        untried = list(self._ways)
        while True:
            client = untried.pop(0)
            try:
                tokens = await self.provider.request_tokens(
                    client, grant_type="client_credentials", scope=self.provider.given_scope
                )
            except FetchFailed as error:
                if error.error == "invalid_client":
                    untried = [other for other in untried if other.method != client.method]
                if not (untried and is_refusal(error)):
                    raise token_failure(error) from None
            else:
                self._ways = list(dict.fromkeys([client, *self._ways]))
                return tokens


def is_refusal(error: FetchFailed) -> bool:
    return error.error not in ("", "server_error", "temporarily_unavailable", "slow_down")


def token_failure(error: FetchFailed) -> ToolFailure:
    cause = f"No access token: {error}."
    if is_refusal(error):
        message = "The Upstream's authorization server rejected the gateway's credential."
        return credentials_failure("upstream_rejected_credentials", message, cause)
    message = "The Upstream's authorization server cannot be used just now. Retry shortly."
    return credentials_failure("upstream_unavailable", message, cause)


def credentials_failure(reason: str, message: str, cause: str = "") -> ToolFailure:
    return ToolFailure(reason, message, stage="credentials", cause=cause)
