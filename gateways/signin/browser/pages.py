"""What the pages for people share: the current person, the sign-in URL and the page layout."""

from collections.abc import Iterable
from urllib.parse import urlencode

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.cache import add_never_cache_headers

from gateways.console import ui
from gateways.console.pages import CONTENT_POLICY
from gateways.console.roles import role_of
from gateways.console.site import console
from gateways.models import Person

HOME = "/me/"


def person_of(request: HttpRequest) -> Person | None:
    """The visitor, if they signed in through the identity provider. They may be blocked."""
    person: Person | None = getattr(request.user, "person", None)
    return person if person and person.issuer == settings.OIDC_ISSUER else None


def sign_in_url(next_path: str) -> str:
    """A URL that signs the visitor in, then redirects to a path of this site."""
    return f"{settings.PUBLIC_URL}/oauth/login?{urlencode({'next': next_path})}"


def show(
    request: HttpRequest,
    title: str,
    content: Iterable[str],
    status: int = 200,
    *,
    wide: bool = False,
) -> HttpResponse:
    context = {
        "title": title,
        "content": ui.join(content),
        "wide": wide,
        "person": person_of(request),
        "has_console": bool(role_of(request)),
    }
    response = render(request, "signin/page.html", console.each_context(request) | context)
    response.status_code = status
    response["Content-Security-Policy"] = CONTENT_POLICY
    add_never_cache_headers(response)
    return response


def refuse(
    request: HttpRequest, status: int, title: str, detail: str, action: str = ""
) -> HttpResponse:
    return show(request, title, [ui.card("", ui.empty("lock", title, detail, action))], status)
