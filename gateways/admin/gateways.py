from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.http.response import HttpResponseBase

from gateways.actions.gateways import create_gateway, delete_gateway, purge_cache, update_gateway
from gateways.api.derived_fields import bounds_of
from gateways.api.gateways import GatewayCreate, GatewaySerializer, GatewaySettings, GatewayUpdate
from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.site import page, url
from gateways.databases import database_ids
from gateways.models import Gateway

SWITCH: dict[str, Any] = {"on": "ENABLED", "off": "DISABLED"}
CONTEXT, CLIENTS, ACCESS = "Keeping context small", "Clients", "Access"


class NewGatewayForm(DocumentForm):
    name = fields.Line("/name", "Name", placeholder="Engineering", required=True)
    description = fields.Paragraph("/description", "Description")
    mode = fields.Options(
        "/toolExposureMode",
        "How agents find tools",
        "With search, an agent starts with a few tools and looks the others up when it needs them.",
        choices=Gateway.Mode.choices,
    )

    def defaults(self) -> dict[str, Any]:
        return dict(GatewaySettings(Gateway()).data)


class GatewayForm(NewGatewayForm):
    cache = fields.Toggle(
        "/cache",
        "Cache results",
        "For the tools that you give a cache policy.",
        section=CONTEXT,
        **SWITCH,
    )
    compression = fields.Toggle(
        "/compression",
        "Hold big results as handles",
        "The agent gets a preview, then pages and queries the rest.",
        section=CONTEXT,
        **SWITCH,
    )
    widen = fields.Toggle(
        "/widenOutputSchemas",
        "Allow handles for tools with an output schema",
        "Their schemas are widened, so that strict clients accept a handle.",
        section=CONTEXT,
    )
    database = fields.Select(
        "/databaseId", "Database", "Where cached results and handles are kept.", section=CONTEXT
    )
    name_length = fields.Number(
        "/maxToolNameLength",
        "Longest tool name",
        "{min_value} to {max_value} characters. Longer names are shortened.".format_map(
            bounds_of(Gateway.max_tool_name_length)
        ),
        section=CLIENTS,
        required=True,
    )
    instructions = fields.Paragraph(
        "/instructions",
        "Instructions",
        "Sent to agents when they connect. Left blank, they name the Upstreams and explain search "
        "and handles.",
        section=CLIENTS,
    )
    sign_in = fields.Toggle(
        "/signIn", "Let people sign in", "When off, only keys work.", section=ACCESS
    )
    limit = fields.Number(
        "/callerRateLimit/callsPerMinute",
        "Calls a minute for each caller",
        "Blank is no limit.",
        clears="/callerRateLimit",
        section=ACCESS,
    )
    suspended = fields.Toggle(
        "/suspended", "Suspended", "Refuse every agent until this is off again.", section=ACCESS
    )

    def adjust(self) -> None:
        bound = filter(None, [self.stored.get("databaseId")])
        known = dict.fromkeys([*database_ids(self.page.tenant), *bound])
        self.set_choices("database", [*((name, name) for name in known), ("", "None")])


class GatewayPage(Page):
    model = Gateway
    section = "gateways"
    object: Gateway

    def badges(self) -> Iterable[str]:
        return [gateway_state(self.object)] if self.nav_item.tab else []


def gateway_state(gateway: Gateway) -> str:
    return ui.badge("Suspended", "warning") if gateway.is_suspended else ui.badge("Active", "good")


@page("gateways/", "gateways", menu="Gateways", icon="hub", order=10)
class GatewayList(ListPage):
    intro = "A Gateway is one MCP endpoint, with the tools of all its Upstreams."
    columns = ["Name", "State", "Tools are", ">Upstreams", ">Tools", ">Changed"]
    search_fields = ["name", "description", "id"]

    def rows(self) -> QuerySet[Gateway]:
        return self.tenant.gateways.annotate(
            upstream_count=Count("upstreams"),
            tool_count=Sum(
                "upstreams__catalog__tool_count", filter=Q(upstreams__enabled=True), default=0
            ),
        ).order_by("name", "pk")

    def cells(self, row: Any) -> Sequence[Any]:
        return [
            ui.stacked(ui.record(row), row.description),
            gateway_state(row),
            "Searched" if row.searches_tools else "Listed",
            f"{row.upstream_count:,}",
            f"{row.tool_count:,}",
            ui.when(row.updated_at),
        ]

    def buttons(self) -> Iterable[str]:
        return [
            self.action("Import", "gateway-import"),
            self.action("New Gateway", "gateway-new", style="primary"),
        ]

    def empty_state(self) -> str:
        detail = "Create one, add your MCP servers to it, and give agents its address."
        return ui.empty("hub", "No Gateways yet", detail, ui.join(self.buttons()))


@page("gateways/new/", "gateway-new", icon="add")
class NewGateway(FormPage):
    section = "gateways"
    title = "New Gateway"
    intro = "One endpoint for a team or a project. You can change all of this later."
    form_class = NewGatewayForm
    request_document = GatewayCreate
    submit = "Create Gateway"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        gateway = create_gateway(self.tenant, actor=self.actor, widen_output_schemas=True, **values)
        return self.done(f"Created {gateway}. Now add a server.", url("upstream-new", gateway))


@page("gateways/<str:pk>/settings/", "gateway-settings", tab="Settings", order=90)
class GatewaySettingsPage(GatewayPage, FormPage):
    form_class = GatewayForm
    request_document = GatewayUpdate

    def stored(self) -> dict[str, Any]:
        return {**GatewaySerializer(self.object).data, "databaseId": self.object.database_id}

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        update_gateway(self.object, actor=self.actor, **values)
        return self.done("Saved. It applies to the next request.")

    def footer_buttons(self) -> str:
        return ui.group(
            self.object.cache and self.action("Empty the cache", "gateway-purge", self.object),
            self.action("Delete Gateway", "gateway-delete", self.object, style="danger"),
        )


@page("gateways/<str:pk>/purge/", "gateway-purge", icon="mop")
class PurgeCache(GatewayPage, ConfirmPage):
    title = submit = "Empty the cache"
    works_while_suspended = True

    def question(self) -> str:
        return "The next call of each cached tool goes to its Upstream. Handles are kept."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        purge_cache(self.object, actor=self.actor)
        return self.done("The cache is empty.", url("gateway-settings", self.object))


@page("gateways/<str:pk>/delete/", "gateway-delete", icon="delete")
class DeleteGateway(GatewayPage, RemovalPage):
    def question(self) -> str:
        return "Its endpoint stops answering at once, and keys lose their grants on it."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        delete_gateway(self.object, self.seen_revision, actor=self.actor)
        return self.done(f"Deleted {self.object}.", url("gateways"))
