"""The endpoints that MCP clients call themselves."""

from typing import Any

import msgspec
from authlib.integrations.django_oauth2 import AuthorizationServer
from authlib.integrations.django_oauth2.requests import DjangoOAuth2Payload, DjangoOAuth2Request
from authlib.oauth2 import OAuth2Request
from authlib.oauth2.rfc9207 import IssuerParameter
from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST, require_safe

from gateways.core.json_text import BadJson, decode_request
from gateways.models import Person
from gateways.signin.oauth import clients, grants
from gateways.signin.oauth.clients import BadClient, Client
from gateways.signin.resource_metadata import SCOPE


class PublicRequest(DjangoOAuth2Request[Client, Person]):
    """Authlib insists on https, which behind a proxy only the public URL shows."""

    def __init__(self, request: HttpRequest) -> None:
        uri = settings.PUBLIC_URL + request.get_full_path()
        OAuth2Request.__init__(self, str(request.method), uri, headers=request.headers)
        self.payload = DjangoOAuth2Payload(request)
        self._django_request = request

    @property
    def framework_request(self) -> HttpRequest:
        return self._django_request

    @property
    def args(self) -> QueryDict:
        return self.framework_request.GET

    @property
    def form(self) -> QueryDict:
        return self.framework_request.POST


class Issuer(IssuerParameter):
    def get_issuer(self) -> str:
        return str(settings.PUBLIC_URL)


class Server(AuthorizationServer[Client, Person]):
    """Made for one request. `fetched_client` is set if a metadata document describes it."""

    def __init__(self) -> None:
        super().__init__(Client, grants.PresentedGrant)
        self.fetched_client: Client | None = None
        self.register_token_generator("default", grants.issue_tokens)
        self.register_grant(grants.CodeGrant, [grants.RequiredPkce()])
        self.register_grant(grants.RefreshGrant)
        self.register_endpoint(grants.Revocation)
        self.register_extension(Issuer())

    def create_oauth2_request(self, request: Any) -> PublicRequest:
        return PublicRequest(request)

    def query_client(self, client_id: str) -> Client | None:
        if self.fetched_client and self.fetched_client.id == client_id:
            return self.fetched_client
        return clients.client_from_id(client_id)

    def save_token(self, token: dict[str, Any], request: grants.Request) -> None:
        """Tokens are signed, not stored."""


@require_safe
def metadata(request: HttpRequest) -> HttpResponse:
    base = f"{settings.PUBLIC_URL}/oauth"
    return JsonResponse(
        {
            "issuer": settings.PUBLIC_URL,
            "authorization_endpoint": f"{base}/authorize",
            "token_endpoint": f"{base}/token",
            "registration_endpoint": f"{base}/register",
            "revocation_endpoint": f"{base}/revoke",
            "scopes_supported": [SCOPE],
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": clients.GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": clients.AUTH_METHODS,
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }
    )


@csrf_exempt
@never_cache
@require_POST
def register(request: HttpRequest) -> HttpResponse:
    try:
        document = decode_request(msgspec.json.Decoder(), request.body)
        return JsonResponse(clients.register(document), status=201)
    except (BadClient, BadJson, msgspec.ValidationError) as fault:
        error = getattr(fault, "error", "invalid_client_metadata")
        return JsonResponse({"error": error, "error_description": str(fault)}, status=400)


@csrf_exempt
@require_POST
def token(request: HttpRequest) -> HttpResponse:
    return Server().create_token_response(request)


@csrf_exempt
@require_POST
def revoke(request: HttpRequest) -> HttpResponse:
    return Server().create_endpoint_response(grants.Revocation.ENDPOINT_NAME, request)
