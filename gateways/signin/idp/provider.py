"""The identity provider: its endpoints, its signing keys, and the tokens that it signed."""

import logging
import math
import time
from collections import deque
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import aiohttp
import jwt
from authlib.common.security import is_secure_transport
from django.conf import settings

from gateways.core.concurrency import SingleFlight
from gateways.core.errors import RecordsUnavailable
from gateways.core.outbound.fetch import FetchFailed, fetch_json
from gateways.models import DEFAULT_TENANT, Tenant
from gateways.signin.idp.claims import BadToken
from gateways.signin.idp.refresh_errors import RefreshRefused, is_refusal

logger = logging.getLogger(__name__)

OPERATOR = Tenant(name=DEFAULT_TENANT)
ASYMMETRIC = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
CACHE_SECONDS = 300
CLOCK_SKEW_SECONDS = 60
# Anyone can choose a token's key id, so unknown ones may cause only this many fetches.
MAX_FETCHES, FETCH_WINDOW_SECONDS = 3, 30
GOOGLE = "https://accounts.google.com"
MICROSOFT_METADATA = {"cloud_instance_name", "microsoft_multi_refresh_token"}

REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "The token has expired.",
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidAudienceError: "The token was issued for another audience.",
    jwt.InvalidIssuerError: "The token is from another issuer.",
    jwt.InvalidSignatureError: "The token's signature is wrong.",
    jwt.MissingRequiredClaimError: "The token needs the claims iss, aud and exp.",
}


class IdentityProvider:
    def __init__(self) -> None:
        self._metadata: dict[str, Any] = {}
        self._metadata_expires = self._keys_expire = -math.inf
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetches = deque([-math.inf] * MAX_FETCHES, maxlen=MAX_FETCHES)
        self._fetching: SingleFlight[None, None] = SingleFlight()
        self._is_fetching = False

    async def metadata(self) -> dict[str, Any]:
        if time.monotonic() >= self._metadata_expires:
            issuer = settings.OIDC_ISSUER
            url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
            document = await fetch_json(url, OPERATOR)
            if document.get("issuer") != issuer:
                raise FetchFailed(f"CONTEXTGW_OIDC_ISSUER must be {document.get('issuer')!r}")
            self._metadata, self._metadata_expires = document, time.monotonic() + CACHE_SECONDS
        return self._metadata

    async def endpoint(self, name: str) -> str:
        url = str((await self.metadata()).get(name))
        if is_secure_transport(url):
            return url
        raise FetchFailed(f"the identity provider's metadata has no https {name}")

    async def scope(self) -> str:
        """What the gateway's application asks for. Not every provider has `offline_access`."""
        offline = {"offline_access"} & set((await self.metadata()).get("scopes_supported") or [])
        return " ".join(dict.fromkeys(["openid", *settings.OIDC_SCOPES, *offline]))

    async def offline_parameters(self) -> dict[str, str]:
        """What an authorization request needs, besides its scope, to yield a refresh token."""
        if settings.OIDC_ISSUER == GOOGLE:
            return {"access_type": "offline", "prompt": "consent"}
        # Entra ID needs no prompt, and with one it turns away users who may not give consent.
        if MICROSOFT_METADATA & (await self.metadata()).keys():
            return {}
        # OpenID Connect Core, section 11: without the prompt, `offline_access` may be ignored.
        return {"prompt": "consent"} if "offline_access" in (await self.scope()).split() else {}

    async def refresh(self, refresh_token: str) -> dict[str, Any]:
        """Raises RefreshRefused, or FetchFailed if the failure is not about the person."""
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        scope = await self.scope()
        try:
            try:
                return await self.request_tokens(**form, scope=scope)
            except FetchFailed as error:
                if error.error != "invalid_scope":
                    raise
                # Less was granted than we ask for. No scope means the one that was granted.
                return await self.request_tokens(**form)
        except FetchFailed as error:
            if is_refusal(error):
                raise RefreshRefused(error) from None
            raise

    async def request_tokens(self, **form: str) -> dict[str, Any]:
        """Call the token endpoint as the gateway's own application."""
        client_id, secret = settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET
        methods = (await self.metadata()).get("token_endpoint_auth_methods_supported")
        headers = {"Accept": "application/json"}
        if secret and (not methods or "client_secret_basic" in methods):
            basic = aiohttp.BasicAuth(quote(client_id, safe=""), quote(secret, safe=""))
            headers["Authorization"] = basic.encode()
        else:
            form |= {"client_id": client_id} | ({"client_secret": secret} if secret else {})
        url = await self.endpoint("token_endpoint")
        tokens = await fetch_json(url, OPERATOR, data=form, headers=headers)
        if not (tokens.get("access_token") or tokens.get("id_token")):
            code = str(tokens.get("error", ""))
            raise FetchFailed(f"{url} answered without a token {code}".strip(), code, 200)
        return tokens

    async def user_info(self, access_token: str) -> dict[str, Any]:
        if "userinfo_endpoint" not in await self.metadata():
            return {}
        headers = {"Authorization": f"Bearer {access_token}"}
        return await fetch_json(await self.endpoint("userinfo_endpoint"), OPERATOR, headers=headers)

    async def verified_claims(self, token: str, audiences: list[str]) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ASYMMETRIC:
                raise BadToken("The token must be signed with an asymmetric key.")
            key = await self._key(header.get("kid"))
            return jwt.decode(
                token,
                key.key,
                [header["alg"]],
                {"require": ["iss", "aud", "exp"], "verify_sub": False},
                audience=audiences,
                issuer=settings.OIDC_ISSUER,
                leeway=CLOCK_SKEW_SECONDS,
            )
        # The last three: an algorithm that does not fit the key, and JSON nested too deeply.
        except (jwt.PyJWTError, TypeError, ValueError, RecursionError) as error:
            reason = REASONS.get(type(error), "The credential is neither a key nor a valid token.")
            raise BadToken(reason) from None

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        now = time.monotonic()
        wanted = key_id not in self._keys or now >= self._keys_expire
        if wanted and (self._is_fetching or now - self._fetches[0] >= FETCH_WINDOW_SECONDS):
            await self._fetching.run(None, self._fetch_keys)
        if not self._keys:
            raise RecordsUnavailable
        if key_id not in self._keys:
            raise BadToken("The token is signed with a key that the identity provider lacks.")
        return self._keys[key_id]

    async def _fetch_keys(self) -> None:
        self._fetches.append(time.monotonic())
        self._is_fetching = True
        try:
            url = settings.OIDC_JWKS_URI or await self.endpoint("jwks_uri")
            self._keys = signing_keys(await fetch_json(url, OPERATOR))
            self._keys_expire = time.monotonic() + CACHE_SECONDS
        except FetchFailed as error:  # the keys that we have stay in use
            logger.warning("Cannot read the identity provider's signing keys: %s", error)
            self._keys_expire = time.monotonic() + FETCH_WINDOW_SECONDS
        finally:
            self._is_fetching = False


def signing_keys(document: dict[str, Any]) -> dict[str | None, jwt.PyJWK]:
    keys: dict[str | None, jwt.PyJWK] = {}
    entries = document.get("keys")
    for entry in entries if isinstance(entries, list) else []:
        with suppress(jwt.PyJWTError, AttributeError, TypeError, ValueError):
            if entry.get("use", "sig") == "sig" and entry.get("kty") != "oct":
                keys[entry.get("kid")] = jwt.PyJWK(entry)
    if not keys:
        raise FetchFailed("the key set holds no usable signing key")
    if len(keys) == 1:  # a token need not name the only key
        keys[None] = next(iter(keys.values()))
    return keys


provider = IdentityProvider()
