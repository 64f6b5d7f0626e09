from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef

from gateways.admin.gateways import GatewayPage
from gateways.console import ui
from gateways.console.pages import Page
from gateways.console.site import page, url
from mcp_endpoint.admin.charts import charts, figures
from mcp_endpoint.calllog.queries import ANY_FAILURE, logged_calls, logged_gateways, usage
from mcp_endpoint.calllog.totals import DAY, HOUR, MINUTE
from mcp_endpoint.models import UpstreamActivity
from upstreams.admin.base import Notice, notices_of
from upstreams.models import Catalog, Upstream

# Each period's label, span and number of steps.
PERIODS = {
    "hour": ("1 hour", MINUTE, 60),
    "day": ("24 hours", HOUR, 24),
    "month": ("30 days", DAY, 30),
}
UPSTREAMS_SHOWN = 8
LAST_CHECK = ("last_check__checked_at", "last_check__error")


class State(NamedTuple):
    rank: int  # the worst is listed first
    label: str
    tone: ui.Tone


NEEDS_ATTENTION = State(2, "", "warning")  # its kind's notice gives the label


@page("", "index", menu="Dashboard", icon="space_dashboard", group="", order=0)
class Dashboard(Page):
    def gateway_ids(self) -> list[str]:
        return logged_gateways(self.tenant)

    def content(self) -> Iterable[str]:
        gateway_ids = self.gateway_ids()
        yield reviews_waiting(gateway_ids)
        period = self.request.GET.get("period", "")
        period = period if period in PERIODS else "day"
        _, span, steps = PERIODS[period]
        total, series = usage(gateway_ids, span, steps)
        if not total.sums["calls"] and not logged_calls(gateway_ids).exists():
            yield self.empty_state()
        else:
            choices = {name: label for name, (label, *_) in PERIODS.items()}
            context = {"periods": choices, "period": period, "log": url("calls", **self.scope())}
            yield ui.partial("console/periods.html", context, self.request)
            yield figures(total)
            yield charts(series, span)
        yield self.health(gateway_ids)

    def scope(self) -> dict[str, str]:
        return {}

    def empty_state(self) -> str:
        gateway = self.tenant.gateways.order_by("-created_at").first()
        has_tools = Catalog.objects.filter(upstream__gateway=gateway).exists()
        steps = [
            {
                "title": "Create a Gateway",
                "detail": "One MCP endpoint for a team or a project.",
                "done": gateway is not None,
                "action": self.action("New Gateway", "gateway-new", style="primary"),
            },
            {
                "title": "Add a server",
                "detail": "Paste its URL. Its tools are discovered at once.",
                "done": has_tools,
                "action": gateway
                and self.action("Add Upstream", "upstream-new", gateway, style="primary"),
            },
            {
                "title": "Connect an agent",
                "detail": "Mint a key, and copy a ready configuration for your client.",
                "action": has_tools
                and ui.button("Connect", url("connect", gateway), style="primary"),
            },
        ]
        return ui.card(
            "Connect your first agent",
            ui.partial("console/steps.html", {"steps": steps}),
            note="It takes about two minutes. Charts appear here with the first call.",
        )

    def health(self, gateway_ids: list[str]) -> str:
        upstreams = Upstream.objects.filter(gateway__in=gateway_ids, enabled=True)
        rows = upstreams.annotate(
            discovered=Exists(Catalog.objects.filter(upstream=OuterRef("pk")))
        ).values_list("pk", "name", "gateway__name", "discovered", *LAST_CHECK, named=True)
        seen = UpstreamActivity.objects.filter(pk__in=upstreams.values("pk")).in_bulk()
        notices = {pk: each for pk, each in notices_of(upstreams).items() if each.tone != "info"}
        states = [
            (row, seen.get(row.pk) or UpstreamActivity(), notices.get(row.pk)) for row in rows
        ]
        states.sort(key=lambda each: (state_of(*each).rank, -each[1].failed_at, each[0].name))
        unhealthy = sum(state_of(*each).tone in ("bad", "warning") for each in states)
        summary = (
            f"{unhealthy:,} of {len(states):,} in trouble" if unhealthy else "None is in trouble"
        )
        table = ui.table(
            ["Upstream", "State", "Last error", ">Last answer"],
            (health_cells(*each) for each in states[:UPSTREAMS_SHOWN]),
        )
        everything = ui.button("All Upstreams", url("upstreams"), style="small")
        note = f"{summary}, going by the latest call or index of each."
        return table and ui.card("Upstream health", table, note=note, actions=everything)


def reviews_waiting(gateway_ids: list[str]) -> str:
    waiting = Upstream.objects.filter(gateway__in=gateway_ids, pending__dismissed=False)
    found = list(waiting.order_by("pending__found_at").values_list("pk", "name"))
    links = [ui.link(name, url("upstream-changes", pk)) for pk, name in found[:UPSTREAMS_SHOWN]]
    title = f"Changed definitions wait for review on {ui.count(len(found), 'Upstream')}"
    return ui.notice("warning", title, ui.group(*links)) if found else ""


def state_of(upstream: Any, activity: UpstreamActivity, notice: Notice | None) -> State:
    if activity.failed_at > activity.answered_at:
        return State(0, "Failing", "bad")
    if not upstream.discovered:
        return State(1, "No tools", "bad")
    if notice:
        return NEEDS_ATTENTION
    if activity.answered_at:
        return State(3, "Answering", "good")
    return State(4, "Not called yet", "plain")


def health_cells(upstream: Any, activity: UpstreamActivity, notice: Notice | None) -> Sequence[Any]:
    def ago(seconds: float) -> str:
        return ui.when(datetime.fromtimestamp(seconds, UTC) if seconds else None)

    state, error = state_of(upstream, activity, notice), ""
    if upstream.last_check__error and not upstream.discovered:
        error = ui.stacked(ui.when(upstream.last_check__checked_at), upstream.last_check__error)
    elif activity.error:
        failures = url("calls", upstream=upstream.pk, outcome=ANY_FAILURE)
        error = ui.stacked(ui.link(ago(activity.failed_at), failures), activity.error)
    badge = ui.badge(state.label, state.tone)
    return [
        ui.stacked(ui.link(upstream.name, url("upstream", upstream.pk)), upstream.gateway__name),
        notice.badge() if notice and state == NEEDS_ATTENTION else badge,
        error,
        ago(activity.answered_at),
    ]


@page("gateways/<str:pk>/usage/", "gateway-usage", tab="Usage", order=30)
class GatewayUsage(GatewayPage, Dashboard):
    def gateway_ids(self) -> list[str]:
        return [self.object.pk]

    def scope(self) -> dict[str, str]:
        return {"gateway": self.object.pk}

    def empty_state(self) -> str:
        connect = ui.button("Connect an agent", url("connect", self.object))
        return ui.card("", ui.empty("monitoring", "No calls yet", "", connect))
