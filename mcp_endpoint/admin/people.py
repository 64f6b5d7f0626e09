from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet

from gateways.admin.people import PersonPage
from gateways.console import ui
from gateways.console.list_pages import ListPage
from gateways.console.site import page
from gateways.models import Gateway
from mcp_endpoint.effective_tools import EffectiveTools

TOOLS_SHOWN = 300


@page("people/<str:pk>/tools/", "person-tools", tab="Tools", order=10)
class PersonTools(PersonPage, ListPage):
    columns = ["Gateway", "Tools that they may call"]

    def rows(self) -> QuerySet[Gateway]:
        self.effective = EffectiveTools(self.tenant, self.object)
        return self.effective.gateways

    def cells(self, row: Gateway) -> Sequence[Any]:
        names = self.effective.tool_names(row)
        more = len(names) - TOOLS_SHOWN
        return [
            ui.stacked(ui.record(row), ui.count(len(names), "tool")),
            ui.group(
                *map(ui.badge, names[:TOOLS_SHOWN]), more > 0 and ui.muted(f"and {more} more")
            ),
        ]

    def empty_state(self) -> str:
        return ui.empty("lock", "No tools", "No Gateway is open to this person.")
