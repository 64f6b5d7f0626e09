"""Requests to an Upstream's authorization server, and the tokens that it gives."""

import math
import ssl
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Self
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec

from gateways.core.encryption import decrypt, encrypt
from gateways.core.outbound.fetch import FetchFailed, fetch_json
from upstreams.auth.credentials import Credentials
from upstreams.auth.methods import client_secret_name, token_query_name
from upstreams.auth.url_secrets import encodings_of, with_secrets
from upstreams.models import Upstream

# Long, because giving up on a refresh can lose the only copy of the next refresh token.
TOKEN_SECONDS = 20
EARLY_SECONDS = 60
BASIC, POST, PUBLIC = "client_secret_basic", "client_secret_post", "none"
SECRET_PARAMETERS = ("client_secret", "code", "code_verifier", "refresh_token")


class TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]+\Z", max_length=32_768)]
    refresh_token: str | None = None
    expires_in: float | None = None
    token_type: str | None = None


@dataclass(frozen=True, slots=True)
class Tokens:
    access: str = field(default="", repr=False)
    refresh: str = field(default="", repr=False)
    renew_at: float = 0
    expires_at: float = 0

    def sealed(self) -> str:
        return encrypt({name: str(value) for name, value in asdict(self).items()})

    @classmethod
    def unseal(cls, sealed: str) -> Self:
        """Raises UnreadableSecrets."""
        own = decrypt(sealed)
        return cls(own["access"], own["refresh"], float(own["renew_at"]), float(own["expires_at"]))


@dataclass(frozen=True, slots=True)
class OAuthClient:
    """The gateway's client at a token endpoint, and the resource that it requests tokens for."""

    token_url: str
    id: str
    method: str
    resource: str
    # Only of a registered client. A configured one's is in the Upstream, and may change.
    secret: str = field(default="", repr=False)

    def sealed(self) -> str:
        return encrypt(asdict(self))

    @classmethod
    def unseal(cls, sealed: str) -> Self:
        """Raises UnreadableSecrets."""
        return cls(**decrypt(sealed))


class Provider:
    """Makes requests to an Upstream's authorization server. They raise FetchFailed."""

    def __init__(self, upstream: Upstream, options: dict[str, Any]) -> None:
        """Raises ToolFailure."""
        self.options = options
        self.tenant = upstream.tenant
        self.credentials = Credentials(upstream)
        self.endpoint = self.credentials.url
        self.configured_secret = self.credentials.secrets.get(client_secret_name(options), "")
        self.configured_scope = " ".join(options.get("scopes", ()))
        # Without the query, which may hold a secret.
        self.resource = urlsplit(self.endpoint)._replace(query="", fragment="").geturl()

    def tls_for(self, url: str) -> ssl.SSLContext | None:
        return self.credentials.tls(
            with_client_certificate=origin_of(url) == origin_of(self.endpoint)
        )

    async def fetch(self, url: str, headers: Any = None, **options: Any) -> dict[str, Any]:
        headers = {"Accept": "application/json", **(headers or {})}
        return await fetch_json(url, self.tenant, tls=self.tls_for(url), headers=headers, **options)

    async def request_tokens(self, client: OAuthClient, **form: str) -> Tokens:
        secret, headers = client.secret or self.configured_secret, {}
        form["resource"] = client.resource
        if secret and client.method == BASIC:
            basic = aiohttp.BasicAuth(quote(client.id, safe=""), quote(secret, safe=""))
            headers["Authorization"] = basic.encode()
        else:
            form |= {"client_id": client.id, "client_secret": secret}
        form = {name: value for name, value in form.items() if value}
        query = self.credentials.secrets.get(token_query_name(client.token_url))
        hidden = {"query": query} if query else {}
        url, asked_at = with_secrets(client.token_url, {}, hidden), time.time()
        try:
            answer = await self.fetch(url, headers, data=form, seconds=TOKEN_SECONDS)
            tokens = parse_tokens(answer, asked_at)
        except FetchFailed as error:
            sent = [secret, *headers.values(), *(form.get(name, "") for name in SECRET_PARAMETERS)]
            message = self.credentials.quote(str(error), *sent, *encodings_of({}, hidden))
            raise FetchFailed(message, error.error) from None
        # A provider that does not rotate refresh tokens sends none with a refresh.
        return replace(tokens, refresh=tokens.refresh or form.get("refresh_token", ""))


def parse_tokens(document: dict[str, Any], asked_at: float) -> Tokens:
    if code := document.get("error"):  # GitHub and Slack refuse with status 200
        raise FetchFailed(f"the token endpoint answered {code}", str(code))
    try:
        answer = msgspec.convert(document, TokenResponse, strict=False)
    except msgspec.ValidationError as error:
        raise FetchFailed(f"the token endpoint's answer is not usable: {error}") from None
    if (answer.token_type or "").lower() in ("dpop", "mac"):
        raise FetchFailed("the token endpoint gave no bearer token")
    lifetime = answer.expires_in if answer.expires_in and answer.expires_in > 0 else math.inf
    expires_at = asked_at + lifetime
    renew_at = expires_at - min(EARLY_SECONDS, lifetime / 4)
    return Tokens(answer.access_token, answer.refresh_token or "", renew_at, expires_at)


def origin_of(url: str) -> tuple[str, str]:
    parts = urlsplit(url.lower())
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.removesuffix(usual_port)
