"""Connecting an account and ending the connection. No transaction spans a request to a provider."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Mapping
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from gateways.audit import record_change
from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt
from gateways.core.errors import Problem, printable
from gateways.core.outbound.fetch import FetchFailed
from gateways.freshness import invalidating_transaction
from gateways.models import AgentKey, Person, Tenant, token_digest
from upstreams.auth.methods import USER, method_of
from upstreams.auth.oauth.account_settings import consent_digest_of, redirect_uri, site_of
from upstreams.auth.oauth.connect_permissions import ConnectLink, authorize_link
from upstreams.auth.oauth.discovery import AuthorizationTarget, discover_target, register
from upstreams.auth.oauth.models import Attempt, Connection, Registration
from upstreams.auth.oauth.provider import BASIC, POST, OAuthClient, Provider, Tokens
from upstreams.kinds import KINDS
from upstreams.models import Upstream

ATTEMPT_LIFETIME = timedelta(minutes=15)
# A registered client that expires sooner than this is not given to new connections.
SHORTEST_CLIENT_SECONDS = 3600


def provider_of(upstream: Upstream) -> Provider:
    return Provider(upstream, method_of(upstream, USER) or {})


def begin_connecting(link: ConnectLink) -> str:
    """Returns the URL at which the user signs in. Raises FetchFailed and ToolFailure."""
    from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
    from authlib.oauth2.rfc7636 import create_s256_code_challenge

    upstream = link.upstream
    provider = provider_of(upstream)
    method, body = KINDS[upstream.kind].challenge_request(upstream)
    target = asyncio.run(discover_target(provider, method, body))
    Attempt.objects.filter(created_at__lt=timezone.now() - ATTEMPT_LIFETIME).delete()
    earlier = Attempt.objects.filter(
        upstream=upstream, user=link.user, caller_id=link.named_caller_id
    )
    # A provider that has forgotten a client tells only the user, who then tries again.
    Registration.objects.filter(
        upstream=upstream, sealed_client__in=earlier.values("sealed_client")
    ).delete()
    sealed_client = client_for(upstream, provider, target)
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
    with transaction.atomic():
        earlier.delete()
        Attempt.objects.create(
            state_digest=token_digest(state),
            upstream=upstream,
            terms=consent_digest_of(upstream),
            caller_id=link.named_caller_id,
            user=link.user,
            issuer=target.server.issuer,
            names_issuer=bool(target.server.authorization_response_iss_parameter_supported),
            sealed_client=sealed_client,
            sealed_verifier=encrypt({"verifier": verifier}),
        )
    return prepare_grant_uri(
        target.server.authorization_endpoint,
        OAuthClient.unseal(sealed_client).id,
        "code",
        redirect_uri(upstream),
        target.scope,
        state,
        code_challenge=create_s256_code_challenge(verifier),
        code_challenge_method="S256",
        resource=target.resource,
    )


def client_for(upstream: Upstream, provider: Provider, target: AuthorizationTarget) -> str:
    """The configured client or else a registered one, encrypted."""
    if client_id := provider.options.get("clientId"):
        return target.client(client_id, target.preferred(BASIC, POST)).sealed()
    server, callback = target.server, redirect_uri(upstream)
    purpose = token_digest(
        repr([server.issuer, server.token_endpoint, target.resource, target.scope, callback])
    )
    unexpired = Q(expires_at=None) | Q(expires_at__gt=time.time() + SHORTEST_CLIENT_SECONDS)
    if known := Registration.objects.filter(unexpired, upstream=upstream, purpose=purpose).first():
        with contextlib.suppress(UnreadableSecrets):
            OAuthClient.unseal(known.sealed_client)
            return known.sealed_client
    client, expires_at = asyncio.run(register(provider, target, callback))
    values = {"purpose": purpose, "sealed_client": client.sealed(), "expires_at": expires_at}
    return Registration.objects.update_or_create(values, upstream=upstream)[0].sealed_client


def take_attempt(user: User, state: str) -> Attempt:
    """Only the user who began an attempt can finish it, and only once."""
    attempts = Attempt.objects.filter(
        pk=token_digest(state), user=user, created_at__gt=timezone.now() - ATTEMPT_LIFETIME
    )
    attempt = attempts.first()
    if attempt is None or not attempts.delete()[0]:
        raise not_connected("This attempt was not started by you, or is used or too old.")
    return attempt


def finish_connecting(attempt: Attempt, site: str, params: Mapping[str, str]) -> None:
    """Raises Problem, FetchFailed and ToolFailure."""
    upstream = reauthorize(attempt).upstream
    issuer = params.get("iss", None if attempt.names_issuer else attempt.issuer)
    if site != site_of(upstream) or (issuer != attempt.issuer and "error" not in params):
        raise not_connected("The answer came from another provider than the one that was asked.")
    if "error" in params or not params.get("code"):
        said = params.get("error_description") or params.get("error", "nothing")
        raise not_connected(f"The provider said: {printable(said, 500)}")
    exchange = provider_of(upstream).request_tokens(
        OAuthClient.unseal(attempt.sealed_client),
        grant_type="authorization_code",
        code=params["code"],
        redirect_uri=redirect_uri(upstream),
        code_verifier=decrypt(attempt.sealed_verifier)["verifier"],
    )
    try:
        save_connection(attempt, asyncio.run(exchange))
    except FetchFailed as error:
        if error.error == "invalid_client":
            Registration.objects.filter(upstream=upstream).delete()
        raise


def reauthorize(attempt: Attempt) -> ConnectLink:
    link = authorize_link(attempt.user, attempt.upstream_id, attempt.caller_id)
    if consent_digest_of(link.upstream) != attempt.terms:
        raise not_connected("The Upstream's settings were changed meanwhile.")
    return link


def not_connected(detail: str) -> Problem:
    return Problem(400, "not-connected", detail)


@invalidating_transaction()
def save_connection(attempt: Attempt, tokens: Tokens) -> None:
    link = reauthorize(attempt)  # again, now that no block or revocation can come between
    replaced = link.upstream.connections.filter(caller_id=link.caller_id)
    discovers = not link.named_caller_id or replaced.filter(discovers=True).exists()
    replaced.delete()
    connection = link.upstream.connections.create(
        terms=attempt.terms,
        caller_id=link.caller_id,
        discovers=discovers,
        user=link.user,
        person=link.person,
        sealed_client=attempt.sealed_client,
        sealed_tokens=tokens.sealed(),
    )
    actor = f"user {link.user.get_username()}"
    record_change(link.upstream.tenant, actor, "created", connection)


@invalidating_transaction()
def disconnect(connections: QuerySet[Connection], *, actor: str) -> int:
    ended = list(connections.select_related("upstream__gateway__tenant", "person", "user"))
    for connection in ended:
        record_change(connection.upstream.tenant, actor, "deleted", connection)
        connection.delete()
    return len(ended)


def disconnect_blocked_person(tenant: Tenant, person: Person, actor: str) -> None:
    """Including the accounts that they connected to other people's keys, which act as them."""
    disconnect(person.connections.filter(upstream__gateway__tenant=tenant), actor=actor)


def disconnect_revoked_key(key: AgentKey) -> None:
    Connection.objects.filter(caller_id=key.caller_id).delete()


def disconnect_previous_owner(key: AgentKey, owner_id: str) -> None:
    """A key's new owner does not inherit the last one's accounts."""
    Connection.objects.filter(caller_id=key.caller_id, person=owner_id).delete()
