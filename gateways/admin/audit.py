from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from gateways.console import ui
from gateways.console.csv_export import csv_file
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url
from gateways.models import AuditEntry

COLUMNS = ["at", "actor", "action", "target_type", "target_id", "target_name", "changed"]
TONES: dict[str, ui.Tone] = {"created": "good", "deleted": "bad", "revoked": "bad"}
CHANGES_SHOWN = 8


def changes(changed: list[str]) -> str:
    """A setting's name becomes words. A phrase, as about a published tool, stays as it is."""
    words = [one if " " in one else one.replace("_", " ") for one in changed]
    shown, rest = words[:CHANGES_SHOWN], words[CHANGES_SHOWN:]
    more = ui.folded(f"{len(rest):,} more", ui.muted(", ".join(rest))) if rest else ""
    return ui.join([ui.muted(", ".join(shown)), more])


@page("audit/", "audit", menu="Audit trail", icon="history", group="Activity", order=65)
class AuditTrail(ListPage):
    intro = "Every change made here, over REST or on the command line. It holds no values."
    columns = ["When (UTC)", "Who", "Did", "To", "Changed"]
    search_fields = ["actor", "action", "target_name", "target_id"]

    def rows(self) -> QuerySet[AuditEntry]:
        return self.tenant.audit_entries.order_by("-pk")

    def cells(self, row: AuditEntry) -> Sequence[Any]:
        target = ui.link(row.target_name, url("audit", q=row.target_id))
        return [
            ui.moment(row.at),
            row.actor,
            ui.badge(row.action.capitalize(), TONES.get(row.action, "plain")),
            ui.stacked(target if len(row.target_id) > 16 else row.target_name, row.target_type),
            changes(row.changed),
        ]

    def buttons(self) -> Iterable[str]:
        return [ui.button("Export CSV", url("audit-export", q=self.search_text), icon="download")]

    def empty_state(self) -> str:
        return ui.empty("history", "Nothing has been changed yet")


@page("audit/export/", "audit-export")
class AuditExport(AuditTrail):
    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        return csv_file("audit", self.matching_rows(), COLUMNS)
