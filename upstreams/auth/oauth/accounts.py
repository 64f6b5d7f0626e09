"""A caller's account at an Upstream: finding it with no SQL per call, and renewing its tokens."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from gateways.core.claims import Claim, ClaimLost
from gateways.core.concurrency import from_database
from gateways.core.encryption import UnreadableSecrets
from gateways.core.errors import RecordsUnavailable, ToolFailure
from gateways.core.outbound.fetch import FetchFailed
from gateways.freshness import RecordCache, invalidating_transaction
from upstreams.auth.oauth.account_settings import connect_url, consent_digest_of, has_accounts
from upstreams.auth.oauth.models import Connection, Registration
from upstreams.auth.oauth.provider import TOKEN_SECONDS, OAuthClient, Provider, Tokens
from upstreams.auth.oauth.tokens import TokenSource, credentials_failure, token_failure
from upstreams.models import Upstream

# A claim outlasts its refresh, so it is taken over only from a worker that has died.
CLAIM = timedelta(seconds=TOKEN_SECONDS + 15)
POLL_SECONDS = 0.1
SAVE_ATTEMPTS = 10
INVALID_TOKEN_ERRORS = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")


class AuthorizationRequired(ToolFailure):
    def __init__(self, upstream: Upstream, caller_id: str = "") -> None:
        self.url = connect_url(upstream.id, caller_id)
        if caller_id:
            advice = f"{upstream.name} needs the user's own account. Ask them to connect it at"
            message = f"{advice} {self.url} and then repeat the call."
        else:
            advice = "An administrator's own account discovers this Upstream's tools."
            message = f"{advice} Connect it at {self.url}"
        reason = "upstream_authorization_required"
        super().__init__(reason, message, stage="credentials", authorizeUrl=self.url)


def load_connection_id(key: tuple[str, str]) -> str | None:
    """With no caller, the connection of the administrator who connected last."""
    upstream_id, caller_id = key
    whose = Q(caller_id=caller_id) if caller_id else Q(discovers=True)
    found = Connection.objects.filter(whose, upstream=upstream_id).order_by("-created_at")
    return found.exclude(person__refused=True).values_list("pk", flat=True).first()


connection_ids = RecordCache(load_connection_id)


def discovering_account(upstream: Upstream) -> str:
    """Empty if the Upstream has no accounts. Raises AuthorizationRequired."""
    if not has_accounts(upstream):
        return ""
    if connection_id := load_connection_id((upstream.id, "")):
        return connection_id
    raise AuthorizationRequired(upstream)


class AccountTokens(TokenSource):
    """The tokens of one Connection row.

    Renewing them invalidates no cache: each worker reads the row again when its own copy is about
    to expire or is rejected.
    """

    def __init__(self, provider: Provider, upstream: Upstream, connection_id: str) -> None:
        super().__init__(provider)
        self._upstream = upstream
        self._row = Connection.objects.filter(pk=connection_id, terms=consent_digest_of(upstream))

    def rejection(self) -> ToolFailure:
        return AuthorizationRequired(self._upstream)

    async def obtain(self) -> Tokens:
        try:
            while row := await from_database(self._row.first):
                if tokens := await self._next_tokens(row):
                    return tokens
                await asyncio.sleep(POLL_SECONDS)
        except UnreadableSecrets:
            pass  # connecting again replaces them
        except RecordsUnavailable as error:
            raise credentials_failure("gateway_unavailable", error.detail) from None
        raise self.rejection()

    async def _next_tokens(self, row: Connection) -> Tokens | None:
        """None while another worker refreshes them, and once the connection has ended."""
        stored = Tokens.unseal(row.sealed_tokens)
        is_live = time.time() < stored.expires_at
        if is_live and stored != self.tokens:
            return stored
        unchanged = self._row.filter(sealed_tokens=row.sealed_tokens)
        if not stored.refresh:
            if is_live:
                raise self.rejection()
            await from_database(delete_connections, unchanged)
            return None
        client, now = OAuthClient.unseal(row.sealed_client), timezone.now()
        free = unchanged.filter(Q(claimed_until=None) | Q(claimed_until__lt=now))
        if not await from_database(lambda: free.update(claimed_until=now + CLAIM)):
            return None
        ours = Q(claimed_until=now + CLAIM)
        claim = Claim(self._row.filter(ours), claimed_until=now + CLAIM)
        try:
            tokens = await self.provider.request_tokens(
                client, grant_type="refresh_token", refresh_token=stored.refresh
            )
        except FetchFailed as error:
            # After a takeover, the refusal may only mean that the other worker spent the token.
            with suppress(ClaimLost):
                await from_database(claim.renew)
                if self._is_unknown_client(error):
                    await from_database(delete_registration, row)
                elif error.error not in INVALID_TOKEN_ERRORS:
                    await self._release(claim.row)
                    raise token_failure(error) from None
                await from_database(delete_connections, unchanged.filter(ours))
            return None
        # Even without the claim these are the only live tokens, unless newer ones are stored.
        target = self._row.filter(ours | Q(sealed_tokens=row.sealed_tokens))
        saved = await self._release(
            target, sealed_tokens=tokens.sealed(), renewed_at=timezone.now()
        )
        return tokens if saved else None

    def _is_unknown_client(self, error: FetchFailed) -> bool:
        """Whether a dynamically registered client is gone, which connecting again repairs."""
        is_unknown = error.error in ("invalid_client", "unauthorized_client")
        return is_unknown and "clientId" not in self.provider.options

    async def _release(self, row: QuerySet[Connection], **values: Any) -> bool:
        """Whether the row still matched. It keeps trying, as nobody else has the new tokens."""
        release = partial(row.update, claimed_until=None, **values)
        for _ in range(SAVE_ATTEMPTS - 1):
            with suppress(RecordsUnavailable):
                return bool(await from_database(release))
            await asyncio.sleep(1)
        return bool(await from_database(release))


@invalidating_transaction()
def delete_connections(connections: QuerySet[Connection]) -> None:
    connections.delete()


def delete_registration(row: Connection) -> None:
    Registration.objects.filter(upstream=row.upstream_id, sealed_client=row.sealed_client).delete()
