"""The base class of the kinds that speak HTTP and accept `authentication` and `tls`."""

from abc import abstractmethod

from yarl import URL

from gateways.access import Caller
from upstreams.auth.configuration import secret_places
from upstreams.auth.methods import CLIENT_CREDENTIALS, USER, method_of, stored_url
from upstreams.auth.oauth.account_settings import consent_digest_of, has_accounts
from upstreams.auth.oauth.accounts import connection_ids
from upstreams.auth.oauth.connect_prompt import call_as_caller
from upstreams.kinds import Call, Kind
from upstreams.models import Upstream
from upstreams.protocol.results import ToolResult


class HttpKind(Kind):
    """A subclass sets `url_member`, and calls `merge_credentials` in its `configure`."""

    @abstractmethod
    async def send(self, call: Call, account: str) -> ToolResult:
        """Make the call. `account` is the caller's OAuth connection, if callers have their own."""

    async def call(self, call: Call) -> ToolResult:
        if has_accounts(call.upstream):
            return await call_as_caller(call, self.send)
        return await self.send(call, "")

    async def account_used(self, upstream: Upstream, caller: Caller | None) -> str | None:
        if has_accounts(upstream):
            return await connection_ids.get((upstream.id, caller.id if caller else ""))
        return ""

    def address(self, upstream: Upstream) -> str | None:
        return stored_url(upstream)

    def updated(self, upstream: Upstream) -> None:
        """Delete the connections that were made for another server, client or scopes."""
        upstream.connections.exclude(terms=consent_digest_of(upstream)).delete()

    def secret_places(self, upstream: Upstream) -> list[str]:
        return secret_places(upstream)

    def secret_destination(self, upstream: Upstream, place: str) -> str:
        if not (url := stored_url(upstream)):
            return super().secret_destination(upstream, place)
        if place.endswith(f"/{USER}/clientSecret"):
            return f"the authorization server that {URL(url).origin()} names"
        options = method_of(upstream, CLIENT_CREDENTIALS)
        if options and f"/{CLIENT_CREDENTIALS}/" in place:
            url = options["tokenUrl"]
        return str(URL(url).origin())
