"""Settings and URLs of the method `oauth2User`, with which callers connect their own accounts."""

import json
from typing import Any
from urllib.parse import quote, urlsplit

from django.conf import settings

from gateways.models import token_digest
from upstreams.auth.methods import USER, full_address, method_of, readable_secrets, stored_url
from upstreams.models import Upstream


def has_accounts(upstream: Upstream) -> bool:
    return method_of(upstream, USER) is not None


def consent_digest_of(upstream: Upstream) -> str:
    """A digest of the server, client and scopes. A connection is valid only while it matches."""
    address = full_address(stored_url(upstream), upstream.settings, readable_secrets(upstream))
    return consent_digest(address, method_of(upstream, USER))


def consent_digest(address: str, method: dict[str, Any] | None) -> str:
    return token_digest(json.dumps([address, method], sort_keys=True))


def site_of(upstream: Upstream) -> str:
    return str(urlsplit(stored_url(upstream)).netloc.lower())


def redirect_uri(upstream: Upstream) -> str:
    """One for each site, so that no provider can have another's code sent to itself."""
    return f"{settings.PUBLIC_URL}/connect/callback/{quote(site_of(upstream), safe=':')}"


def connect_url(upstream_id: str, caller_id: str = "") -> str:
    """Without a caller, for the administrator whose account discovers the catalog."""
    return f"{settings.PUBLIC_URL}/connect/{upstream_id}/{caller_id}".removesuffix("/")
