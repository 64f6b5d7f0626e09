"""Finds an Upstream's authorization server (RFC 9728, 8414) and registers with it (RFC 7591)."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from gateways.core.outbound.fetch import TIMEOUT_SECONDS, FetchFailed
from gateways.core.outbound.http import HttpClient, connection_cause
from upstreams.auth.oauth.provider import BASIC, POST, PUBLIC, OAuthClient, Provider, origin_of

T = TypeVar("T")

CHALLENGE_PARAMETER = re.compile(r'\b(\w+)=(?:"([^"]*)"|([^\s,]+))')
OFFLINE = "offline_access"


class ResourceMetadata(msgspec.Struct):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class ServerMetadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    grant_types_supported: list[str] | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class RegisteredClient(msgspec.Struct):
    client_id: str
    client_secret: str | None = None
    client_secret_expires_at: float | None = None
    token_endpoint_auth_method: str | None = None


@dataclass(frozen=True)
class AuthorizationTarget:
    """The authorization server, resource and scope of an authorization request."""

    server: ServerMetadata
    resource: str
    scope: str

    def preferred(self, *methods: str) -> str:
        offered = self.server.token_endpoint_auth_methods_supported or ()
        return next((method for method in methods if method in offered), methods[0])

    def client(self, client_id: str, method: str, secret: str = "") -> OAuthClient:
        return OAuthClient(self.server.token_endpoint, client_id, method, self.resource, secret)


async def discover_target(provider: Provider, method: str, body: Any) -> AuthorizationTarget:
    """`method` and `body` are the kind's `challenge_request`. Raises FetchFailed."""
    try:
        challenge = await challenge_of(provider, method, body)
        metadata = await describe_resource(provider, challenge.get("resource_metadata"))
        server = await describe_server(provider, metadata.authorization_servers[0])
    except FetchFailed as error:  # which may name an address that repeats the endpoint's secrets
        raise FetchFailed(provider.credentials.quote(str(error)), error.error) from None
    scopes = challenge.get("scope", "").split() or metadata.scopes_supported or []
    if scopes and OFFLINE in (server.scopes_supported or ()) and OFFLINE not in scopes:
        scopes = [*scopes, OFFLINE]  # or some providers give no refresh token
    return AuthorizationTarget(
        server, metadata.resource, provider.configured_scope or " ".join(scopes)
    )


async def challenge_of(provider: Provider, method: str, body: Any) -> dict[str, str]:
    """The parameters of the `WWW-Authenticate` challenge to a request without a token."""
    url = provider.endpoint
    headers = {"Accept": "application/json, text/event-stream", **provider.credentials.headers}
    try:
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            HttpClient(url, provider.tenant, tls=provider.tls_for(url)) as client,
            client.request(method, json=body, headers=headers) as response,
        ):
            challenge = ",".join(response.headers.getall("WWW-Authenticate", ()))
    except (aiohttp.ClientError, OSError) as error:
        raise FetchFailed(f"the Upstream cannot be reached: {connection_cause(error)}") from None
    return {
        name.lower(): one or other for name, one, other in CHALLENGE_PARAMETER.findall(challenge)
    }


async def describe_resource(provider: Provider, named_url: str | None) -> ResourceMetadata:
    origin, path = origin_and_path(provider.resource)
    usual = f"{origin}/.well-known/oauth-protected-resource"
    try:
        urls = [named_url] if named_url else [usual + path, usual]
        metadata = await first_document(provider, urls, ResourceMetadata)
    except FetchFailed:
        if named_url:
            raise
        # Before 2025-06-18, a server was its own authorization server.
        return ResourceMetadata(provider.resource, [origin])
    if not covers(require_secure_url(provider, metadata.resource), provider.resource):
        # Otherwise it would be handed tokens that are meant for another server.
        raise FetchFailed(f"the Upstream's metadata is that of {metadata.resource}")
    if not metadata.authorization_servers:
        raise FetchFailed("the Upstream's metadata names no authorization server")
    return metadata


async def describe_server(provider: Provider, issuer: str) -> ServerMetadata:
    origin, path = origin_and_path(require_secure_url(provider, issuer))
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    server = await first_document(provider, urls, ServerMetadata)
    if server.issuer.rstrip("/") != issuer.rstrip("/"):
        raise FetchFailed(f"the metadata of {issuer} is that of {server.issuer}")
    if "S256" not in (server.code_challenge_methods_supported or ["S256"]):
        raise FetchFailed(f"{issuer} does not support PKCE with S256")
    require_secure_url(provider, server.authorization_endpoint)
    require_secure_url(provider, server.token_endpoint)
    return server


async def register(
    provider: Provider, target: AuthorizationTarget, redirect_uri: str
) -> tuple[OAuthClient, float | None]:
    """A new client, and when it expires. Raises FetchFailed."""
    server = target.server
    if not server.registration_endpoint:
        raise FetchFailed(
            f"{server.issuer} does not let clients register. Create one there with the redirect "
            f"URI {redirect_uri}, and give the Upstream its clientId"
        )
    refreshes = "refresh_token" in (server.grant_types_supported or ["refresh_token"])
    method = target.preferred(PUBLIC, BASIC, POST)
    request = {
        "client_name": "Context Gateway",
        "redirect_uris": [redirect_uri],
        "application_type": "web" if redirect_uri.startswith("https:") else "native",
        "grant_types": ["authorization_code", *(["refresh_token"] if refreshes else [])],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"scope": target.scope} if target.scope else {}),
    }
    url = server.registration_endpoint
    answer = await fetch_document(provider, url, RegisteredClient, json=request)
    method = answer.token_endpoint_auth_method or method
    client = target.client(answer.client_id, method, answer.client_secret or "")
    return client, answer.client_secret_expires_at or None


async def first_document(provider: Provider, urls: list[str], shape: type[T]) -> T:
    failures = []
    for url in dict.fromkeys(urls):
        try:
            return await fetch_document(provider, url, shape)
        except FetchFailed as failure:
            failures.append(str(failure))
    raise FetchFailed(f"no OAuth metadata was found: {'; '.join(failures)}")


async def fetch_document(provider: Provider, url: str, shape: type[T], **options: Any) -> T:
    document = await provider.fetch(require_secure_url(provider, url), **options)
    try:
        return msgspec.convert(document, shape, strict=False)
    except msgspec.ValidationError as error:
        raise FetchFailed(f"the answer of {url} is not usable: {error}") from None


def require_secure_url(provider: Provider, url: str) -> str:
    """A URL from the metadata must be https, unless the Upstream's own is plain http."""
    try:
        scheme, host = origin_of(url)
    except ValueError:
        scheme = host = ""
    allowed = ("https", origin_of(provider.endpoint)[0])
    if scheme not in allowed or not host or "@" in host or not url.isprintable():
        raise FetchFailed(f"the OAuth metadata names {url[:200]!r}, which is not an https URL")
    return url


def origin_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")


def covers(resource: str, endpoint: str) -> bool:
    is_within = f"{origin_and_path(endpoint)[1]}/".startswith(f"{origin_and_path(resource)[1]}/")
    return is_within and origin_of(resource) == origin_of(endpoint)
