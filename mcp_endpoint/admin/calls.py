"""The call log."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase

from gateways.console import ui
from gateways.console.csv_export import csv_file
from gateways.console.list_pages import ROWS_PER_PAGE
from gateways.console.pages import Page
from gateways.console.site import page, url
from gateways.key_rotation import secrets_of
from gateways.models import Person
from mcp_endpoint.admin.console_caller import CONSOLE_CALLER
from mcp_endpoint.calllog.queries import ANY_FAILURE, logged_calls, logged_gateways, logged_ids
from mcp_endpoint.models import LoggedCall
from upstreams.models import Upstream

# The call path pays for every index, so most filters read rows. One page reads at most so many.
ROWS_SEARCHED = 300_000
FILTERS = {"key": "key_id", "upstream": "upstream_id", "outcome": "outcome"}
COLUMNS = ["When (UTC)", "Tool", "Caller", "Outcome", ">Time", ">Result"]


def outcome_badge(outcome: str) -> str:
    if outcome == "ok":
        return ui.badge("OK", "good")
    mild = outcome in ("tool_error", "cancelled")
    return ui.badge(outcome.replace("_", " ").capitalize(), "warning" if mild else "bad")


class CallPage(Page):
    section = "calls"

    @cached_property
    def gateway_names(self) -> dict[str, str]:
        return dict(self.gateway_choices)

    def callers(self, ids: set[str]) -> dict[str, str]:
        """Names for ids that this tenant's log holds."""
        numbers = [name.removeprefix(CONSOLE_CALLER) for name in ids if CONSOLE_CALLER in name]
        users = User.objects.filter(pk__in=numbers).values_list("pk", "username")
        return {
            **{name: f"{name[:8]} (removed)" for name in ids},
            **dict(self.tenant.keys.filter(pk__in=ids).values_list("pk", "name")),
            **{person.pk: str(person) for person in Person.objects.filter(pk__in=ids)},
            **{f"{CONSOLE_CALLER}{number}": f"{name} (playground)" for number, name in users},
        }


@page("calls/", "calls", menu="Call log", icon="receipt_long", group="Activity", order=60)
class CallList(CallPage):
    intro = "Every tool call, without its arguments or its result."

    @cached_property
    def query(self) -> dict[str, str]:
        """The parameters that narrow the list."""
        given = self.request.GET
        return {
            name: given.get(name, "")
            for name in ("q", "gateway", "before", *FILTERS)
            if name in given
        }

    @cached_property
    def lookups(self) -> dict[str, Any]:
        given = self.request.GET
        lookups: dict[str, Any] = {
            column: given[name] for name, column in FILTERS.items() if given.get(name)
        }
        if key := self.tenant.keys.filter(pk=given.get("key", "")).first():
            current, *earlier = secrets_of(key) or [key]
            if earlier and key == current:
                lookups["key_id__in"] = [lookups.pop("key_id"), *(one.pk for one in earlier)]
        if words := given.get("q", "").strip():
            lookups["trace_id" if re.fullmatch("[0-9a-f]{32}", words) else "tool__contains"] = words
        return lookups

    def calls(self, **more: Any) -> QuerySet[LoggedCall]:
        gateways = logged_gateways(self.tenant)
        if chosen := self.request.GET.get("gateway"):
            gateways = [chosen] if chosen in gateways else []
        return logged_calls(gateways, **self.lookups, **more)

    def one_page(self) -> tuple[list[LoggedCall], int | None]:
        """Its calls, and where the next page begins."""
        calls, ids, floor = self.calls(), logged_ids(), None
        given = self.request.GET.get("before", "")
        before = int(given) if re.fullmatch("[0-9]{1,18}", given) else ids.stop
        reads_rows = self.lookups and "trace_id" not in self.lookups
        if reads_rows and before - ROWS_SEARCHED > ids.start:
            floor = before - ROWS_SEARCHED
        found = list(calls.filter(pk__gte=floor or 0, pk__lt=before)[: ROWS_PER_PAGE + 1])
        shown = found[:ROWS_PER_PAGE]
        return shown, shown[-1].pk if len(found) > ROWS_PER_PAGE else floor

    def content(self) -> Iterable[str]:
        shown, older = self.one_page()
        if not shown and not any(self.query.values()):
            detail = "Calls appear here within a second, whether from an agent or the playground."
            return [ui.card("", ui.empty("receipt_long", "No calls yet", detail))]
        callers = self.callers({call.key_id for call in shown})
        table = ui.table(COLUMNS, (self.cells(call, callers) for call in shown))
        scope = f" among the {ROWS_SEARCHED:,} searched" if older else ""
        context = {
            "table": table or ui.empty("search_off", f"No call matches{scope}"),
            "older": older,
            "gateways": self.gateway_choices,
            "any_failure": ANY_FAILURE,
            "narrowed": self.narrowed(callers),
        }
        return [ui.partial("console/calls.html", context, self.request)]

    def narrowed(self, callers: dict[str, str]) -> list[tuple[str, str, str]]:
        """The filters that come from links: each one's name, value and label."""
        key, upstream = self.request.GET.get("key", ""), self.request.GET.get("upstream", "")
        own = Upstream.objects.filter(gateway__tenant=self.tenant, pk=upstream)
        filters = [
            ("key", key, f"Caller: {callers.get(key, key[:8])}"),
            ("upstream", upstream, f"Upstream: {upstream and (own.first() or upstream[:11])}"),
        ]
        return [one for one in filters if one[1]]

    def cells(self, call: LoggedCall, callers: dict[str, str]) -> Sequence[Any]:
        gateway = self.gateway_names.get(call.gateway_id, "A deleted Gateway")
        return [
            ui.moment(call.at),
            ui.stacked(ui.link(ui.code(call.tool or "?"), url("call", call)), gateway),
            ui.link(callers[call.key_id], url("calls", key=call.key_id)),
            ui.group(
                outcome_badge(call.outcome),
                call.cache == "hit" and ui.badge("Cached", "info"),
                call.saved_bytes > 0 and ui.badge(f"Saved {ui.size(call.saved_bytes)}", "info"),
            ),
            ui.duration(call.duration_us),
            ui.size(call.response_bytes),
        ]

    def buttons(self) -> Iterable[str]:
        return [ui.button("Export CSV", url("calls-export", **self.query), icon="download")]


@page("calls/export/", "calls-export")
class CallExport(CallList):
    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        columns = [field.name for field in LoggedCall._meta.fields if not field.primary_key]
        # With a lookup, several Gateways' calls are read in order, and not sorted for each batch.
        return csv_file("calls", self.calls(pk__gt=0), columns)


@page("calls/<int:call>/", "call")
class CallDetail(CallPage):
    @cached_property
    def call(self) -> LoggedCall:
        call = LoggedCall.objects.filter(pk=self.kwargs["call"]).first()
        if call is None or call.gateway_id not in logged_gateways(self.tenant):
            raise Http404
        return call

    def heading(self) -> str:
        return self.call.tool or "A call without a name"

    def badges(self) -> Iterable[str]:
        return [outcome_badge(self.call.outcome)]

    def content(self) -> Iterable[str]:
        call = self.call
        gateway = self.tenant.gateways.filter(pk=call.gateway_id).first()
        upstream = Upstream.objects.filter(pk=call.upstream_id).first()
        caller = self.callers({call.key_id})[call.key_id]
        facts = {
            "When": f"{call.at:%Y-%m-%d %H:%M:%S} UTC",
            "Caller": ui.link(caller, url("calls", key=call.key_id)),
            "Gateway": ui.record(gateway) if gateway else call.gateway_id,
            "Upstream": ui.record(upstream) if upstream else call.upstream_id,
            "Time in all": ui.duration(call.duration_us),
            "Time at the Upstream": ui.duration(call.upstream_us),
            "Cache": call.cache.capitalize(),
            "Arguments": ui.size(call.request_bytes),
            "Result": ui.size(call.response_bytes),
            "Context saved": call.saved_bytes > 0 and ui.size(call.saved_bytes),
            "Trace id": ui.copyable(call.trace_id),
        }
        if call.error:
            yield ui.notice("bad", "", call.error)
        yield ui.card("", ui.facts(facts))
