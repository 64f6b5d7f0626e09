"""The authorization endpoint: a person lets one client use one Gateway.

It asks every time. All clients share one application at the identity provider, which would
otherwise approve any of them because of an earlier sign-in.
"""

import logging
from urllib.parse import urlsplit

from authlib.oauth2 import OAuth2Error
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from gateways.console import ui
from gateways.core.outbound.fetch import FetchFailed
from gateways.core.outbound.guard import is_loopback
from gateways.models import Person
from gateways.people.permissions import groups_of, permissions_of, usable_gateways
from gateways.signin.browser.pages import person_of, refuse, show, sign_in_url
from gateways.signin.oauth.clients import DOCUMENT_URL, BadClient, fetch_client
from gateways.signin.oauth.grants import CodeGrant, InvalidTargetError, requested_gateway_id
from gateways.signin.oauth.server import Server

logger = logging.getLogger(__name__)

REFUSED = "This client cannot sign in"
MAX_URL_LENGTH = 5000  # escaped once more, it still fits a redirect


@never_cache
@require_http_methods(["GET", "POST"])
def authorize(request: HttpRequest) -> HttpResponse:
    if len(request.get_full_path()) > MAX_URL_LENGTH:
        return refuse(request, 400, REFUSED, "The address that it sent you to is too long.")
    person = person_of(request)
    sign_in = HttpResponseRedirect(sign_in_url(request.get_full_path()))
    server = Server()
    if DOCUMENT_URL.fullmatch(client_id := request.GET.get("client_id", "")):
        if person is None:  # so that anonymous visitors cannot make the gateway fetch anything
            return sign_in
        try:
            server.fetched_client = fetch_client(client_id)
        except BadClient as error:
            return refuse(request, 400, REFUSED, f"Its metadata document is not valid. {error}")
        except FetchFailed as error:
            logger.warning("Cannot read a client's metadata document: %s", error)
            return refuse(request, 400, REFUSED, "Its metadata document cannot be fetched.")
    try:
        grant = server.get_consent_grant(request, person)
    except OAuth2Error as error:
        return error_response(request, error, server.handle_error_response(request, error))
    if person is None:
        return sign_in
    assert isinstance(grant, CodeGrant)
    return ask_for_consent(request, server, grant, person)


def ask_for_consent(
    request: HttpRequest, server: Server, grant: CodeGrant, person: Person
) -> HttpResponse:
    try:
        wanted = requested_gateway_id(grant.request)
    except InvalidTargetError as error:
        answer = server.create_authorization_response(request, grant=grant, error=error)
        return error_response(request, error, answer)
    usable = usable_gateways(permissions_of(person, groups_of(person)).grants)
    offered = {gateway.pk: gateway for gateway in usable if wanted in (None, gateway.pk)}
    if request.method == "POST":
        grant.gateway_id = request.POST.get("gateway", "")
        agreed = "allow" in request.POST and grant.gateway_id in offered
        return server.create_authorization_response(request, person if agreed else None, grant)
    context = {
        "client": grant.client,
        "person": person,
        "gateways": list(offered.values()),
        "destination": destination(str(grant.redirect_uri)),
    }
    form = ui.partial("signin/consent.html", context, request)
    return show(
        request, "Allow access?" if offered else "No access", [form], 200 if offered else 403
    )


def error_response(request: HttpRequest, error: OAuth2Error, answer: HttpResponse) -> HttpResponse:
    """Redirect only to loopback. Anyone may register a website, which would be an open redirect."""
    location = answer.get("Location", "")
    parts = urlsplit(location)
    if is_loopback(parts.hostname or "") and parts.scheme == "http":
        return answer
    place = parts.netloc if parts.scheme == "https" else "the app"
    return_button = location and ui.button(f"Return to {place}", location)
    return refuse(request, 400, REFUSED, error.description or str(error.error), return_button)


def destination(redirect_uri: str) -> str:
    parts = urlsplit(redirect_uri)
    if parts.scheme not in ("http", "https"):
        return f"The app on this computer that opens {parts.scheme}: links"
    if is_loopback(parts.hostname or ""):
        return f"A program on this computer ({parts.netloc})"
    return f"The website {parts.netloc}"
