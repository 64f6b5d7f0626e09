"""Signing a browser in through the gateway's one application at the identity provider."""

import logging
import secrets
from datetime import timedelta

from asgiref.sync import async_to_sync
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from django.conf import settings
from django.contrib import auth
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_POST

from gateways.actions.people import get_or_create_account
from gateways.console import ui
from gateways.console.roles import role_of
from gateways.core.outbound.fetch import FetchFailed
from gateways.signin.browser.pages import HOME, refuse, show, sign_in_url
from gateways.signin.idp.account_check import record_sign_in
from gateways.signin.idp.claims import BadToken
from gateways.signin.idp.id_tokens import identity_from_tokens
from gateways.signin.idp.provider import provider

logger = logging.getLogger(__name__)

CALLBACK = "/oauth/callback"
ATTEMPT_LIFETIME = timedelta(minutes=15)
SESSION_LIFETIME = timedelta(hours=8)
MAX_COOKIE_BYTES = 4000
FAILED = "Signing in failed"
PROMPT_ERRORS = ("invalid_request", "consent_required")  # from a provider that cannot prompt


def cookie_name(state: str) -> str:
    """Each attempt has its own cookie, so tabs do not clash and anonymous visitors add no rows."""
    return f"signin_{state}"


@never_cache
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    next_path = request.GET.get("next", "")
    path = next_path.partition("?")[0]  # Django's check fails any URL over 2,048 characters
    if not (path.startswith("/") and url_has_allowed_host_and_scheme(path, None)):
        next_path = HOME
    return redirect_to_provider(request, next_path, prompt=True)


def redirect_to_provider(request: HttpRequest, next_path: str, *, prompt: bool) -> HttpResponse:
    state, nonce, verifier = (secrets.token_hex(size) for size in (16, 16, 32))
    try:
        offline = async_to_sync(provider.offline_parameters)() if prompt else {}
        address = prepare_grant_uri(
            async_to_sync(provider.endpoint)("authorization_endpoint"),
            settings.OIDC_CLIENT_ID,
            "code",
            settings.PUBLIC_URL + CALLBACK,
            async_to_sync(provider.scope)(),
            state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
            **offline,
        )
    except FetchFailed as error:
        return provider_failed(request, error, next_path)
    attempt_values = [nonce, verifier, next_path, bool(offline)]
    attempt = signing.dumps(attempt_values, salt=cookie_name(state), compress=True)
    if len(attempt) > MAX_COOKIE_BYTES:
        return refuse(request, 400, FAILED, "The address that you came from is too long.")
    response = HttpResponseRedirect(address)
    response.set_cookie(
        cookie_name(state),
        attempt,
        ATTEMPT_LIFETIME,
        path=CALLBACK,
        secure=settings.SESSION_COOKIE_SECURE,
        httponly=True,
        samesite="Lax",
    )
    return response


@never_cache
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    name = cookie_name(request.GET.get("state", ""))
    try:
        attempt = signing.loads(request.COOKIES.get(name, ""), salt=name, max_age=ATTEMPT_LIFETIME)
    except signing.BadSignature:
        detail = "This sign-in was not started in this browser, or is used or too old."
        return refuse(request, 400, FAILED, detail, try_again(HOME))
    response = finish(request, *attempt)
    response.delete_cookie(name, CALLBACK)
    return response


def finish(
    request: HttpRequest, nonce: str, verifier: str, next_path: str, prompted: bool = False
) -> HttpResponse:
    if prompted and request.GET.get("error") in PROMPT_ERRORS:
        return redirect_to_provider(request, next_path, prompt=False)
    if "code" not in request.GET:
        reason = request.GET.get("error_description") or request.GET.get("error", "nothing")
        detail = f"The identity provider said: {reason[:500]}"
        return refuse(request, 403, FAILED, detail, try_again(next_path))
    try:
        tokens = async_to_sync(provider.request_tokens)(
            grant_type="authorization_code",
            code=request.GET["code"],
            redirect_uri=settings.PUBLIC_URL + CALLBACK,
            code_verifier=verifier,
            scope=async_to_sync(provider.scope)(),
        )
        identity = identity_from_tokens(tokens, nonce)
    except FetchFailed as error:
        return provider_failed(request, error, next_path)
    except BadToken as error:
        return refuse(request, 403, FAILED, str(error), try_again(next_path))
    person = record_sign_in(identity, tokens.get("refresh_token"))
    auth.login(request, get_or_create_account(person), "django.contrib.auth.backends.ModelBackend")
    request.session.set_expiry(SESSION_LIFETIME)
    lacks_console = next_path.startswith("/admin/") and not role_of(request)
    return HttpResponseRedirect(HOME if lacks_console else next_path)


def provider_failed(request: HttpRequest, error: FetchFailed, next_path: str) -> HttpResponse:
    logger.warning("Cannot sign a person in: %s", error)
    problem = "refused the request" if error.error else "cannot be used just now"
    detail = f"The identity provider {problem}. The gateway's log has the cause."
    return refuse(request, 400 if error.error else 503, FAILED, detail, try_again(next_path))


def try_again(next_path: str) -> str:
    return ui.button("Try again", sign_in_url(next_path), style="primary")


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    again = ui.button("Sign in", sign_in_url(HOME), style="primary")
    title, detail = "You are signed out", "Your MCP clients stay signed in."
    return show(request, title, [ui.card("", ui.empty("logout", title, detail, again))])
