"""Codes and refresh tokens. Each works once, and using one again ends its Authorization."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from authlib.oauth2 import OAuth2Error, OAuth2Request
from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, InvalidGrantError, TokenMixin, grants
from authlib.oauth2.rfc7009 import RevocationEndpoint
from authlib.oauth2.rfc7636 import CodeChallenge
from django.conf import settings
from django.utils import timezone

from gateways.actions.people import end_authorization
from gateways.core.paths import MCP_PATH
from gateways.models import Person, token_digest
from gateways.people.models import CODE_LIFETIME, IDLE_LIFETIME, Authorization
from gateways.signin.idp.account_check import confirmed_until, has_refresh_token
from gateways.signin.issued_tokens import (
    ACCESS_LIFETIME,
    ACCESS_PREFIX,
    REFRESH_PREFIX,
    read_token,
    token_response,
)
from gateways.signin.oauth.clients import AUTH_METHODS, Client

Request = OAuth2Request[Client, Person]

# Two processes of one client may refresh together. The later one is refused, but
# is not treated as token theft.
RACE_WINDOW = timedelta(seconds=30)
REUSE_ACTOR = "the gateway, as a code or token was used twice"


class InvalidTargetError(OAuth2Error):
    error = "invalid_target"
    description = "The resource must be the MCP endpoint of the Gateway that is signed in to."


class ProviderUnavailableError(OAuth2Error):
    error = "temporarily_unavailable"
    description = "The identity provider cannot confirm this person just now."
    status_code = 503


def requested_gateway_id(request: Request) -> str | None:
    """From the `resource` parameter (RFC 8707), which older clients do not send."""
    resource = (request.payload.data.get("resource") or settings.PUBLIC_URL).lower()
    if resource.rstrip("/") == settings.PUBLIC_URL:
        return None
    endpoint = MCP_PATH.fullmatch(resource.removeprefix(settings.PUBLIC_URL))
    if not (endpoint and resource.startswith(settings.PUBLIC_URL)):
        raise InvalidTargetError
    return endpoint[1]


@dataclass
class PresentedGrant(AuthorizationCodeMixin, TokenMixin):
    """A presented code or token, in the shape that Authlib asks for."""

    authorization: Authorization
    scope: str | None = None  # whatever was asked for: scopes give and limit nothing
    access_lifetime: timedelta = ACCESS_LIFETIME

    def get_redirect_uri(self) -> str:
        return self.authorization.redirect_uri

    def get_scope(self) -> str | None:
        return self.scope

    def check_client(self, client: Client) -> bool:
        return self.authorization.client_id == client.id

    def redeem(self, request: Request) -> Person:
        """Use it up, provided that the identity provider still confirms its person."""
        row = self.authorization
        if requested_gateway_id(request) not in (None, row.gateway_id):
            raise InvalidTargetError
        if (deadline := confirmed_until(row.person)) is None:
            if has_refresh_token(row.person):
                raise ProviderUnavailableError
            raise InvalidGrantError("Sign in again.")
        unused = Authorization.objects.filter(pk=row.pk, turn=row.turn)
        if not unused.update(turn=row.turn + 1, renewed_at=timezone.now()):
            raise InvalidGrantError("It was used meanwhile.")
        row.turn += 1
        self.access_lifetime = min(self.access_lifetime, deadline - timezone.now())
        return row.person


class RequiredPkce(CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]

    def is_code_challenge_required(self, request: Request) -> bool:
        return True

    def get_authorization_code_challenge(self, authorization_code: PresentedGrant) -> str:
        return authorization_code.authorization.code_challenge

    def get_authorization_code_challenge_method(self, authorization_code: PresentedGrant) -> str:
        return "S256"


class CodeGrant(grants.AuthorizationCodeGrant[Client, Person, PresentedGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS
    gateway_id: str  # set once the person has agreed

    def save_authorization_code(self, code: str, request: Request) -> None:
        Authorization.objects.create(
            person=request.user,
            gateway_id=self.gateway_id,
            client_id=request.client.id,
            client_name=request.client.name,
            redirect_uri=request.payload.redirect_uri or "",
            code_digest=token_digest(code),
            code_challenge=request.payload.data["code_challenge"].strip(),
        )

    def query_authorization_code(self, code: str, client: Client) -> PresentedGrant | None:
        row = Authorization.objects.filter(code_digest=token_digest(code)).first()
        if row is None or row.client_id != client.id:
            return None
        if row.turn:
            end_authorization(row, actor=REUSE_ACTOR)
            return None
        return PresentedGrant(row) if timezone.now() - row.created_at < CODE_LIFETIME else None

    def authenticate_user(self, authorization_code: PresentedGrant) -> Person:
        return authorization_code.redeem(self.request)

    def delete_authorization_code(self, authorization_code: PresentedGrant) -> None:
        """Redeeming it has already used it up."""


class RefreshGrant(grants.RefreshTokenGrant[Client, Person, PresentedGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = AUTH_METHODS

    def authenticate_refresh_token(self, refresh_token: str) -> PresentedGrant | None:
        authorization_id, turn = read_token(REFRESH_PREFIX, refresh_token) or ("", 0)
        row = Authorization.objects.filter(pk=authorization_id).first()
        if row is None:
            return None
        idle = timezone.now() - row.renewed_at
        if turn == row.turn:
            return PresentedGrant(row, self.request.payload.scope) if idle < IDLE_LIFETIME else None
        if turn != row.turn - 1 or idle > RACE_WINDOW:
            end_authorization(row, actor=REUSE_ACTOR)
        return None

    def authenticate_user(self, refresh_token: PresentedGrant) -> Person:
        return refresh_token.redeem(self.request)

    def revoke_old_credential(self, refresh_token: PresentedGrant) -> None:
        """Redeeming it has already used it up."""


class Revocation(RevocationEndpoint[Client, Person, PresentedGrant]):
    def query_token(self, token_string: str, token_type_hint: str) -> PresentedGrant | None:
        prefix = ACCESS_PREFIX if token_type_hint == "access_token" else REFRESH_PREFIX
        authorization_id, *_ = read_token(prefix, token_string) or [""]
        row = Authorization.objects.filter(pk=authorization_id).first()
        return PresentedGrant(row) if row else None

    def revoke_token(self, token: PresentedGrant, request: Request) -> None:
        end_authorization(token.authorization, actor=f"client {token.authorization.client_name}")


def issue_tokens(request: Request, **_: Any) -> dict[str, Any]:
    grant = request.authorization_code or request.refresh_token
    scope = request.client.get_allowed_scope(None)
    return token_response(grant.authorization, grant.access_lifetime) | {"scope": scope}
