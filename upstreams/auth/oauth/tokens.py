"""Puts an access token on each request to an Upstream, and keeps that token fresh."""

import asyncio
import contextvars
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

from gateways.core.errors import ToolFailure
from gateways.core.outbound.fetch import FetchFailed
from upstreams.auth.oauth.provider import BASIC, POST, OAuthClient, Provider, Tokens

CheckUnread = Callable[[ClientRequest, ClientResponse], Awaitable[None]]

# How long to back off after a failed renewal.
PAUSE_SECONDS = 1


async def send_with(
    token: str, request: ClientRequest, handler: ClientHandlerType
) -> ClientResponse:
    request.headers["Authorization"] = f"Bearer {token}"
    return await handler(request)


class TokenSource(ABC):
    """Holds one identity's tokens. Requests share a renewal, which none of them can cancel."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.tokens = Tokens()
        self._renewal: asyncio.Task[ToolFailure | None] | None = None
        self._paused_until = 0.0

    @abstractmethod
    async def obtain(self) -> Tokens:
        """Get new tokens. Raises ToolFailure."""

    def rejection(self) -> ToolFailure:
        """The failure to raise when the Upstream rejects a new token too."""
        message = "The Upstream rejected the gateway's credential."
        cause = "It answered HTTP 401 to a new access token. Check the scopes."
        return credentials_failure("upstream_rejected_credentials", message, cause)

    async def send(
        self, request: ClientRequest, handler: ClientHandlerType, check_unread: CheckUnread
    ) -> ClientResponse:
        """Send the request with a token, and after a 401 once more with a new one.

        `check_unread` closes a 401 response, and raises ToolFailure if the request may have run.
        """
        token = await self._current_token()
        response = await send_with(token, request, handler)
        if response.status != 401:
            return response
        try:
            await check_unread(request, response)
        except ToolFailure:
            self._start_renewal()  # for the next call
            raise
        if self.tokens.access == token:
            await self._await_renewal()
        if self.tokens.access != token or not self._is_paused():
            response = await send_with(self.tokens.access, request, handler)
            if response.status != 401:
                return response
            self._pause()
            await check_unread(request, response)
        raise self.rejection()

    async def _current_token(self) -> str:
        now = time.time()
        if now >= self.tokens.expires_at:
            await self._await_renewal()
        elif now >= self.tokens.renew_at:
            self._start_renewal()
        return self.tokens.access

    async def _await_renewal(self) -> None:
        if failure := await asyncio.shield(self._start_renewal()):
            raise failure.with_traceback(None)

    def _start_renewal(self) -> asyncio.Task[ToolFailure | None]:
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


class ClientCredentials(TokenSource):
    def __init__(self, provider: Provider) -> None:
        super().__init__(provider)
        url, client_id = provider.options["tokenUrl"], provider.options["clientId"]
        standard = OAuthClient(url, client_id, BASIC, provider.resource)
        # Nothing says where a provider wants the secret, and Entra ID refuses `resource`.
        self._client_variants = [
            replace(standard, method=method, resource=resource)
            for resource in (standard.resource, "")
            for method in (BASIC, POST)
        ]

    async def obtain(self) -> Tokens:
        untried = list(self._client_variants)
        while True:
            client = untried.pop(0)
            try:
                tokens = await self.provider.request_tokens(
                    client, grant_type="client_credentials", scope=self.provider.configured_scope
                )
            except FetchFailed as error:
                if error.error == "invalid_client":
                    untried = [other for other in untried if other.method != client.method]
                if not (untried and is_refusal(error)):
                    raise token_failure(error) from None
            else:
                self._client_variants = list(dict.fromkeys([client, *self._client_variants]))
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
