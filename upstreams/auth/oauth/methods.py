"""The two OAuth methods, as they stand in an Upstream's settings."""

import json
from typing import Any
from urllib.parse import quote, urlsplit

from django.conf import settings

from gateways.models import token_digest
from upstreams.auth.url_methods import full_address, readable_secrets
from upstreams.models import Upstream

CLIENT_CREDENTIALS = "oauth2ClientCredentials"
USER = "oauth2User"


def method_of(upstream: Upstream, member: str) -> dict[str, Any] | None:
    if authentication := upstream.settings.get("authentication"):
        for method in authentication["methods"]:
            if member in method:
                return dict(method[member])
    return None


def has_accounts(upstream: Upstream) -> bool:
    return method_of(upstream, USER) is not None


def client_secret_name(options: dict[str, Any]) -> str:
    """A secret is kept only for the client and the token URL that it was given with."""
    return json.dumps(["clientSecret", options.get("tokenUrl"), options.get("clientId")])


def terms_of(upstream: Upstream) -> str:
    """A digest of what people agree to when they connect. A connection holds for no other."""
    return terms_digest(
        full_address(upstream.settings, readable_secrets(upstream)), method_of(upstream, USER)
    )


def terms_digest(address: str, method: dict[str, Any] | None) -> str:
    return token_digest(json.dumps([address, method], sort_keys=True))


def site_of(upstream: Upstream) -> str:
    return str(urlsplit(upstream.settings["endpoint"]).netloc.lower())


def redirect_uri(upstream: Upstream) -> str:
    """One for each site, so that no provider can have another's code sent to itself."""
    return f"{settings.PUBLIC_URL}/connect/callback/{quote(site_of(upstream), safe=':')}"


def connect_url(upstream_id: str, caller_id: str = "") -> str:
    """Without a caller, for the administrator whose account discovers the catalog."""
    return f"{settings.PUBLIC_URL}/connect/{upstream_id}/{caller_id}".removesuffix("/")
