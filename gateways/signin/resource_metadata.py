"""The documents that tell an MCP client where to sign in."""

from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from gateways.core.errors import Problem
from gateways.core.paths import mcp_path
from gateways.models import Gateway

SCOPE = "mcp"  # the only one: grants, not scopes, say what a person may use


@require_safe
def resource_metadata(request: HttpRequest, gateway_id: str) -> JsonResponse:
    if not settings.OIDC_ISSUER or Gateway.objects.filter(pk=gateway_id, sign_in=False).exists():
        problem = Problem(404, "resource-not-found", "Only agent keys work here.")
        return JsonResponse(problem.document(), status=problem.status)
    is_server = bool(settings.OIDC_CLIENT_ID)
    document: dict[str, Any] = {
        "resource": settings.PUBLIC_URL + mcp_path(gateway_id),
        "authorization_servers": [settings.PUBLIC_URL if is_server else settings.OIDC_ISSUER],
        "bearer_methods_supported": ["header"],
        "scopes_supported": [SCOPE] if is_server else settings.OIDC_SCOPES,
    }
    return JsonResponse(document)
