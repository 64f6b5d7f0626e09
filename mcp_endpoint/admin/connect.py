"""From a Gateway to a connected agent: a key, a configuration, and what would trip the client."""

from collections.abc import Iterable, Iterator
from typing import Any

from asgiref.sync import async_to_sync
from django.http.response import HttpResponseBase
from django.utils.text import get_text_list

from gateways.actions.gateways import update_gateway
from gateways.actions.keys import create_key
from gateways.admin.gateways import GatewayPage
from gateways.admin.keys import GRANT
from gateways.api.keys import KeyCreate
from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage
from gateways.console.forms import DocumentForm
from gateways.console.site import page, url
from gateways.models import Gateway
from mcp_endpoint.admin.clients import CLIENTS
from mcp_endpoint.admin.console_caller import ConsoleCaller

SAFE_NAME_LENGTH = min(client.longest_name for client in CLIENTS)


class KeyNameForm(DocumentForm):
    name = fields.Line(
        "/name",
        "Name the agent's key",
        "It can use this Gateway only. The configuration below is then filled in with it.",
        placeholder="my-laptop",
        required=True,
    )


@page("gateways/<str:pk>/connect/", "connect", tab="Connect", order=10)
class Connect(GatewayPage, FormPage):
    form_class = KeyNameForm
    request_document = KeyCreate
    submit = "Mint a key"

    def validate(self, document: dict[str, Any]) -> dict[str, Any]:
        return super().validate(document | {"grants": [GRANT | {"resourceId": self.object.pk}]})

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        _, token = create_key(self.tenant, actor=self.actor, **values)
        return self.show([*self.warnings(), ui.secret(token), self.configurations(token)])

    def wrap_form(self, form: str) -> Iterable[str]:
        yield from self.warnings()
        yield ui.card("", ui.facts({"Endpoint": ui.copyable(self.object.mcp_endpoint)}))
        yield ui.tag("div", "", self.may_post and form)
        yield self.configurations("YOUR_KEY")

    def configurations(self, token: str) -> str:
        values = {"url": self.object.mcp_endpoint, "authorization": f"Bearer {token}"}
        shown = [(client, ui.code_block(client.configuration(**values))) for client in CLIENTS]
        return ui.partial("console/clients.html", {"clients": shown})

    def warnings(self) -> Iterator[str]:
        toolset = async_to_sync(ConsoleCaller(self.request.user, self.object).tools)()
        if not toolset.by_name:
            add = self.action("Add Upstream", "upstream-new", self.object, style="small")
            yield ui.notice("info", "This Gateway has no tools yet.", "", add)
        count, longest = len(toolset.listed), max(toolset.listed, key=len, default="")
        if limits := [
            f"{client.name} stops at {client.most_tools}"
            for client in CLIENTS
            if client.most_tools and count > client.most_tools
        ]:
            yield ui.notice(
                "warning",
                f"This Gateway lists {count:,} tools: {get_text_list(limits, 'and')}.",
                "With search, agents get a handful of tools and still reach all of these.",
                self.action("Turn search on", "gateway-search", self.object, style="small"),
            )
        if names := [client.name for client in CLIENTS if len(longest) > client.longest_name]:
            yield ui.notice(
                "warning",
                f"Some tool names are too long for {get_text_list(names, 'and')}.",
                f"{longest} has {len(longest)} characters, before the client's own prefix. "
                "Shortening renames these tools, so an allow list must then name the short forms.",
                self.action("Shorten names", "gateway-shorten", self.object, style="small"),
            )


class Fix(GatewayPage, ConfirmPage):
    instant = True
    change: dict[str, Any]
    outcome: str

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        update_gateway(self.object, self.object.revision, actor=self.actor, **self.change)
        return self.done(self.outcome, url("connect", self.object))


@page("gateways/<str:pk>/search/", "gateway-search")
class TurnSearchOn(Fix):
    title = submit = "Turn search on"
    intro = "Agents get a handful of tools, and search for the others."
    change = {"tool_exposure_mode": Gateway.Mode.SEARCH}
    outcome = "Agents now search for tools."


@page("gateways/<str:pk>/shorten/", "gateway-shorten")
class ShortenNames(Fix):
    title = submit = "Shorten names"
    intro = f"Tools whose names have over {SAFE_NAME_LENGTH} characters get shorter ones."
    change = {"max_tool_name_length": SAFE_NAME_LENGTH}
    outcome = f"Tool names now have at most {SAFE_NAME_LENGTH} characters."
