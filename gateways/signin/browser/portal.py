"""A person's own page: their Gateways, how to connect, and the clients that they signed in to."""

import json
from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.text import slugify
from django.views.decorators.http import require_POST, require_safe

from gateways.actions.people import end_authorization
from gateways.console import ui
from gateways.console.tool_rules import describe_rules
from gateways.models import Gateway, Person
from gateways.people.permissions import clients_of, groups_of, permissions_of, usable_gateways
from gateways.signin.browser.pages import HOME, person_of, show, sign_in_url
from gateways.tool_rules import Rules

Section = Callable[[HttpRequest, Person, list[Gateway]], str]
# Cards that other apps add, given the visitor and the Gateways that they may use.
sections: list[Section] = []


@require_safe
def home(request: HttpRequest) -> HttpResponse:
    person = person_of(request)
    if person is None:
        return HttpResponseRedirect(sign_in_url(HOME))
    grants = permissions_of(person, groups_of(person)).grants
    gateways = list(usable_gateways(grants))
    intro = "Paste an address into your MCP client. It sends you here to sign in; you need no key."
    advice = f"Ask an administrator to grant one to {person.identifier}."
    none = ui.empty("hub", "No Gateways yet", advice)
    content = [
        ui.tag("div", "", ui.tag("h1", "", "My Gateways"), ui.tag("p", "muted", intro)),
        *([gateway_card(one, grants[one.pk]) for one in gateways] or [ui.card("", none)]),
        *(section(request, person, gateways) for section in sections),
        clients_card(request, person),
        ui.tag("p", "muted", "Your user id is ", ui.code(person.subject)),
    ]
    return show(request, "My Gateways", content, wide=True)


def gateway_card(gateway: Gateway, rules: Rules | None) -> str:
    name, address = slugify(gateway.name).strip("-") or "gateway", gateway.mcp_endpoint

    def file(document: dict[str, Any]) -> str:
        return ui.code_block(json.dumps(document, indent=2))

    return ui.card(
        gateway.name,
        ui.facts({"Address": ui.copyable(address), "Your tools": describe_rules(rules)}),
        ui.folded(
            "Claude Code", ui.code_block(f"claude mcp add --transport http {name} {address}")
        ),
        ui.folded("Cursor: .cursor/mcp.json", file({"mcpServers": {name: {"url": address}}})),
        ui.folded(
            "VS Code: .vscode/mcp.json", file({"servers": {name: {"type": "http", "url": address}}})
        ),
        note=gateway.description,
    )


def clients_card(request: HttpRequest, person: Person) -> str:
    rows = (
        [
            client.client_name,
            client.gateway.name,
            ui.when(client.renewed_at),
            ui.post_button(
                request, "Sign out", reverse("my-client-end", args=[client.pk]), style="small"
            ),
        ]
        for client in clients_of(person)
    )
    table = ui.table(["Client", "Gateway", "Last renewed", ">"], rows)
    return table and ui.card("My clients", table, note="These act as you until you sign them out.")


@require_POST
def end_client(request: HttpRequest, pk: str) -> HttpResponse:
    if (person := person_of(request)) and (found := person.authorizations.filter(pk=pk).first()):
        end_authorization(found, actor=f"user {request.user.get_username()}")
    return HttpResponseRedirect(HOME)
