"""The pages behind a connect link, and the card "My accounts"."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from gateways.console import ui
from gateways.console.site import url, url_of
from gateways.core.errors import Problem, ToolFailure, printable
from gateways.core.outbound.fetch import FetchFailed
from gateways.models import Gateway, Person
from gateways.signin.browser.pages import HOME, person_of, refuse, show, sign_in_url
from upstreams.auth.oauth import actions
from upstreams.auth.oauth.account_settings import connect_url, site_of
from upstreams.auth.oauth.connect_permissions import ConnectLink, administers, authorize_link
from upstreams.auth.oauth.models import Connection
from upstreams.auth.oauth.queries import belonging_to, upstreams_with_accounts, with_key_names
from upstreams.catalog.actions import rediscover_upstream

logger = logging.getLogger(__name__)

FAILED = "Nothing was connected"


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def connect(request: HttpRequest, upstream_id: str, caller_id: str = "") -> HttpResponse:
    if not isinstance(request.user, User):
        return ask_to_sign_in(request, caller_id)
    try:
        link = authorize_link(request.user, upstream_id, caller_id)
    except Problem as problem:
        other = sign_in_buttons(request) if person_of(request) is None else ""
        return refuse(request, problem.status, "You cannot use this link", problem.detail, other)
    if request.method != "POST":
        return ask_to_confirm(request, link)
    try:
        return HttpResponseRedirect(actions.begin_connecting(link))
    except (FetchFailed, ToolFailure) as error:
        return provider_failed(request, link, error)


def ask_to_sign_in(request: HttpRequest, caller_id: str) -> HttpResponse:
    is_for_person = Person.objects.filter(pk=caller_id).exists()
    if not settings.OIDC_CLIENT_ID:
        if not is_for_person:
            return HttpResponseRedirect(url("login", next=request.path))
        detail = "The operator has not set up signing in with a browser: CONTEXTGW_OIDC_CLIENT_ID."
        return refuse(request, 403, "You cannot sign in here", detail)
    if is_for_person:
        return HttpResponseRedirect(sign_in_url(request.path))
    detail = "This link is for a key's owner or an administrator."
    return refuse(request, 200, "Sign in to connect an account", detail, sign_in_buttons(request))


def sign_in_buttons(request: HttpRequest) -> str:
    single = ui.button("Sign in", sign_in_url(request.path), style="primary")
    console = ui.button("Use a console password", url("login", next=request.path))
    return ui.join(
        [bool(settings.OIDC_CLIENT_ID) and single, request.user.is_anonymous and console]
    )


def ask_to_confirm(request: HttpRequest, link: ConnectLink) -> HttpResponse:
    upstream, key = link.upstream, link.key
    if key:
        used_by = f"The key {key}"
        note = "Whoever holds this key will act as you there. Go on only if you trust them."
    elif link.named_caller_id:
        used_by, note = "You alone", "Your agents will act as you there."
    else:
        used_by = "Discovery, and your own calls"
        note = "Your account lists its tools for everyone. Nobody else calls them as you."
    facts = {"Server": ui.code(site_of(upstream)), "Gateway": upstream.gateway, "Used by": used_by}
    onward = ui.post_button(request, f"Continue to {upstream}", request.path, style="primary")
    title = f"Connect your {upstream} account"
    card = ui.card(title, ui.facts(facts), ui.tag("footer", "", onward), note=note)
    return show(request, title, [card])


@never_cache
@require_GET
def callback(request: HttpRequest, site: str) -> HttpResponse:
    if not isinstance(request.user, User):
        return refuse(request, 403, FAILED, "You are not signed in. Open the connect link again.")
    again = ""
    try:
        attempt = actions.take_attempt(request.user, request.GET.get("state", ""))
        link = actions.reauthorize(attempt)
        again = try_again(link)
        actions.finish_connecting(attempt, site, request.GET.dict())
    except Problem as problem:
        return refuse(request, problem.status, FAILED, problem.detail, again)
    except (FetchFailed, ToolFailure) as error:
        return provider_failed(request, link, error)
    if not link.named_caller_id:
        return discover(request, link)
    title, detail = f"{link.upstream} is connected", "You can close this tab and go back to work."
    mine = ui.button("My accounts", HOME) if person_of(request) else ""
    return show(request, title, [ui.card("", ui.empty("check_circle", title, detail, mine))])


def discover(request: HttpRequest, link: ConnectLink) -> HttpResponse:
    try:
        upstream = rediscover_upstream(link.upstream, actor=f"user {link.user.get_username()}")
        found = ui.count(upstream.catalog.tool_count, "tool")
        if upstream.pending_catalog:
            found = "changes that wait for review"
        messages.success(request, f"Connected your account, and found {found}.")
    except Problem as problem:
        messages.error(request, f"Connected your account, but discovery failed. {problem.detail}")
    return HttpResponseRedirect(url_of(link.upstream))


def provider_failed(request: HttpRequest, link: ConnectLink, error: Exception) -> HttpResponse:
    """The cause may name hosts, so it is for administrators."""
    cause = printable(str(error), 1000).rstrip(".")
    logger.warning("Cannot connect an account at Upstream %s: %s", link.upstream.pk, cause)
    refused = isinstance(error, FetchFailed) and bool(error.error)
    detail = f"{link.upstream} {'refused the request' if refused else 'cannot sign you in'}"
    if administers(link.user, link.upstream.tenant):
        detail += f": {cause}."
    else:
        detail += ". The gateway's log has the cause."
    return refuse(request, 400 if refused else 424, FAILED, detail, try_again(link))


def try_again(link: ConnectLink) -> str:
    return ui.button(
        "Try again", connect_url(link.upstream.pk, link.named_caller_id), style="primary"
    )


def my_accounts(request: HttpRequest, person: Person, gateways: list[Gateway]) -> str:
    table = ui.table(["Upstream", "Used by", "State", ">"], my_rows(request, person, gateways))
    note = "These servers see you as yourself, once you have connected your account there."
    return table and ui.card("My accounts", table, note=note)


def my_rows(
    request: HttpRequest, person: Person, gateways: list[Gateway]
) -> Iterator[Sequence[Any]]:
    connections = with_key_names(Connection.objects.filter(belonging_to(person)))
    for one in connections:
        address = reverse("my-account-end", args=[one.pk])
        whose = "" if one.person == person else f"as {one.account_holder}"
        yield [
            ui.stacked(one.upstream.name, one.upstream.gateway.name),
            ui.stacked(f"The key {one.key_name}", whose) if one.key_id else "You",
            ui.group(ui.badge("Connected", "good"), ui.muted(ui.when(one.created_at))),
            ui.post_button(request, "Disconnect", address, style="small"),
        ]
    connected = {one.upstream_id for one in connections if one.caller_id == person.pk}
    for upstream in upstreams_with_accounts(gateways):
        if upstream.pk not in connected:
            yield [
                ui.stacked(upstream.name, upstream.gateway.name),
                "You",
                ui.badge("Not connected"),
                ui.button("Connect", connect_url(upstream.pk, person.pk), style="primary small"),
            ]


@require_POST
def disconnect_my_account(request: HttpRequest, pk: str) -> HttpResponse:
    if person := person_of(request):
        mine = Connection.objects.filter(belonging_to(person), pk=pk)
        actions.disconnect(mine, actor=f"user {request.user.get_username()}")
    return HttpResponseRedirect(HOME)


urlpatterns = [
    path("connect/callback/<str:site>", callback),
    path("connect/<slug:upstream_id>", connect),
    path("connect/<slug:upstream_id>/<slug:caller_id>", connect),
    path("me/accounts/<slug:pk>/end", disconnect_my_account, name="my-account-end"),
]
