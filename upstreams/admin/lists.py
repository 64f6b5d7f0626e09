from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import QuerySet

from gateways.admin.gateways import GatewayPage
from gateways.console import ui
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url
from upstreams.admin.base import form_of, notices_of, upstream_state
from upstreams.models import Upstream
from upstreams.queries import without_definitions


@page("upstreams/", "upstreams", menu="Upstreams", icon="dns", order=20)
class UpstreamList(ListPage):
    intro = "The servers and data behind your Gateways."
    columns = ["Name", "State", "Gateway", "Namespace", ">Tools", ">Discovered"]
    search_fields = ["name", "namespace", "id"]

    def rows(self) -> QuerySet[Upstream]:
        upstreams = without_definitions(Upstream.objects.filter(gateway__tenant=self.tenant))
        return upstreams.select_related("gateway").order_by("name", "pk")

    def prefetch(self, shown: list[Upstream]) -> None:
        self.notices = notices_of(Upstream.objects.filter(pk__in=[row.pk for row in shown]))

    def cells(self, row: Upstream) -> Sequence[Any]:
        catalog = row.active_catalog
        return [
            ui.stacked(ui.record(row), form_of(row).location(row)),
            upstream_state(row, self.notices.get(row.pk)),
            self.placement(row),
            ui.code(row.namespace),
            f"{catalog.tool_count:,}" if catalog else 0,
            ui.when(catalog.published_at if catalog else None),
        ]

    def placement(self, upstream: Upstream) -> str:
        return ui.record(upstream.gateway)

    def empty_state(self) -> str:
        onward = ui.button("Go to Gateways", url("gateways"))
        return ui.empty("dns", "No Upstreams yet", "Open a Gateway to add one.", onward)


@page("gateways/<str:pk>/", "gateway", tab="Upstreams", order=0)
class GatewayUpstreams(GatewayPage, UpstreamList):
    intro = ""
    columns = ["Name", "State", "Kind", "Namespace", ">Tools", ">Discovered"]

    def rows(self) -> QuerySet[Upstream]:
        return super().rows().filter(gateway=self.object)

    def placement(self, upstream: Upstream) -> str:
        return getattr(form_of(upstream), "label", upstream.kind)

    def add_button(self) -> str:
        return self.action("Add Upstream", "upstream-new", self.object, style="primary")

    def buttons(self) -> Iterable[str]:
        return [*super().buttons(), self.add_button()]

    def empty_state(self) -> str:
        detail = "Paste an MCP server's URL, and its tools appear on this Gateway."
        return ui.empty("dns", "No Upstreams yet", detail, self.add_button())
