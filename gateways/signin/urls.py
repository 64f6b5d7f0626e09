from django.conf import settings
from django.urls import URLPattern, URLResolver, include, path, re_path

from gateways.core.paths import GATEWAY_ID, RESOURCE_METADATA, mcp_path
from gateways.signin.resource_metadata import resource_metadata

ENDPOINT = mcp_path(f"(?P<gateway_id>{GATEWAY_ID})")

urlpatterns: list[URLPattern | URLResolver] = [
    re_path(rf"^\{RESOURCE_METADATA[1:]}{ENDPOINT}/?\Z", resource_metadata),
]
if settings.OIDC_CLIENT_ID:
    urlpatterns.append(path("", include("gateways.signin.oauth.urls")))
