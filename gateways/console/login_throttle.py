"""Login throttling. django-axes counts the guesses at one name, and we count those of one password.

Neither counts an address alone: behind a proxy, one person could then lock everybody out.
"""

from ipaddress import ip_network
from typing import Any

from django.conf import settings
from django.contrib.auth.backends import BaseBackend
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.crypto import salted_hmac

from gateways.console.site import console
from gateways.core.outbound.guard import Address, literal_address

MAX_NAMES_PER_PASSWORD = 10


class SprayingGuard(BaseBackend):
    """Refuses a password that has been tried on too many names, from whatever addresses."""

    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> None:
        # Only here, since the `limits` library is slow to load.
        from gateways.rate_limits import rate_limiter

        name, password = credentials.get("username"), credentials.get("password")
        if request is None or password is None:
            return
        group, member = f"password/{fingerprint(password)}", fingerprint(f"{name}\0{password}")
        seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
        if not rate_limiter().admit_member(group, member, MAX_NAMES_PER_PASSWORD, seconds):
            request.axes_locked_out = True  # type: ignore[attr-defined]
            raise PermissionDenied


def fingerprint(text: str) -> str:
    """A keyed hash, too short to confirm a guess with."""
    return salted_hmac("login", text.encode(errors="replace"), algorithm="sha256").hexdigest()[:5]


def client_address(request: HttpRequest) -> str | None:
    """The nearest address that is not a trusted proxy's. Anything further off may be forged."""
    hops = request.headers.get("X-Forwarded-For", "").split(",")
    client = parse_address(request.META.get("REMOTE_ADDR", ""))
    while client and hops and any(client in proxy for proxy in settings.TRUSTED_PROXIES):
        if not (forwarded := parse_address(hops.pop().strip())):
            break
        client = forwarded
    if client and client.version == 6:  # one subscriber has a whole /64
        client = ip_network((int(client), 64), strict=False).network_address
    return str(client) if client else None


def parse_address(text: str) -> Address | None:
    """Some proxies add the port, and a dual-stack socket reports IPv4 inside IPv6."""
    address = literal_address(text) or literal_address(text.rpartition(":")[0].strip("[]"))
    return getattr(address, "ipv4_mapped", None) or address


def locked_out(request: HttpRequest, *_: object) -> HttpResponse:
    seconds = int(settings.AXES_COOLOFF_TIME.total_seconds())
    context = console.each_context(request) | {"title": "Log in", "wait_minutes": seconds // 60}
    response = render(request, "console/login.html", context, status=429)
    response["Retry-After"] = seconds
    return response
