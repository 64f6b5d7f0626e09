"""An Upstream's tools, and the policy of each."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import Http404
from django.http.response import HttpResponseBase
from django.utils.text import Truncator

from gateways.api.base import validated
from gateways.console import fields, ui
from gateways.console.editing import FormPage
from gateways.console.forms import DocumentForm
from gateways.console.pages import ListPage
from gateways.console.site import page, url, url_of
from gateways.errors import InvalidData, pointer
from upstreams.actions import Outcome, read_pending, update_upstream
from upstreams.admin.base import UpstreamPage, form_of
from upstreams.admin.editing import warn_of_dropped_policies
from upstreams.api.documents import UpstreamUpdate
from upstreams.definitions import Definition, read_definitions
from upstreams.models import Upstream
from upstreams.policies import not_cacheable_reason, still_fitting

NOT_CACHEABLE = {
    "DESTRUCTIVE": "it is marked as destructive",
    "NOT_READ_ONLY": "it is marked as one that writes",
    "INVALID_ANNOTATION": "its annotations are not valid",
    "ALWAYS_FRESH": "its answers must always be fresh",
}


def tools_of(upstream: Upstream) -> list[Definition]:
    catalog = upstream.active_catalog
    return read_definitions(catalog.tools) if catalog else []


def hint_badges(tool: Definition) -> str:
    hints = tool.annotations or {}
    if hints.get("destructiveHint") is True:
        return ui.badge("Destructive", "warning")
    return ui.badge("Read-only", "info") if hints.get("readOnlyHint") is True else ""


def policy_badges(policy: dict[str, Any]) -> str:
    words = {} if policy.get("enabled", True) else {"enabled": "Off"}
    if "redact" in policy:
        words["redact"] = "Redacted"
    if cache := policy.get("cache"):
        words["cache"] = f"Cached {cache['ttlSeconds']:,} s"
    if handles := policy.get("compression"):
        seconds = handles.get("ttlSeconds")
        words["compression"] = f"Handles last {seconds:,} s" if seconds else "Never a handle"
    return ui.group(*map(ui.badge, words.values())) or ui.muted("Default")


@page("upstreams/<str:pk>/", "upstream", tab="Tools", order=0)
class UpstreamTools(UpstreamPage, ListPage):
    columns = ["Tool", "", "Policy"]
    search_fields = ["name", "description"]

    def rows(self) -> list[Definition]:
        return tools_of(self.object)

    def matching(self, rows: list[Definition], words: str) -> list[Definition]:
        return [tool for tool in rows if words.lower() in f"{tool.name} {tool.description}".lower()]

    def cells(self, row: Definition) -> Sequence[Any]:
        name = ui.link(ui.code(row.name), url("tool", self.object, name=row.name))
        return [
            ui.stacked(name, Truncator((row.description or "")[:400]).chars(200)),
            hint_badges(row),
            policy_badges(self.object.tool_policies.get(row.name, {})),
        ]

    def buttons(self) -> Iterable[str]:
        connect = ui.button(
            "Connect an agent", url("connect", self.object.gateway), style="primary"
        )
        return [*super().buttons(), connect if self.object.active_catalog else ""]

    def nothing_yet(self) -> str:
        if self.object.active_catalog:
            return ui.empty("handyman", "It offers no tools")
        check = getattr(self.object, "last_check", None)
        detail = f"Discovery has not worked yet. {check.error if check else ''}"
        return ui.empty("link_off", "No tools yet", detail, ui.join(self.buttons()))

    def content(self) -> Iterable[str]:
        upstream, catalog = self.object, self.object.active_catalog
        server = catalog.server if catalog else {}
        facts = form_of(upstream).facts(upstream) | {
            "Server": f"{server.get('name', '')} {server.get('version', '')}".strip(),
            "Agents see": ui.code(f"{upstream.namespace}__…"),
            "Discovered": ui.when(catalog.published_at if catalog else None),
        }
        yield ui.card("", ui.facts(facts))
        yield from super().content()
        if catalog and catalog.withheld_tools:
            rows = ([ui.code(tool["name"]), tool["reason"]] for tool in catalog.withheld_tools)
            note = "Agents do not see these: one bad definition makes clients refuse every tool."
            yield ui.card("Withheld tools", ui.table(["Tool", "Why"], rows), note=note)


class PolicyForm(DocumentForm):
    """Edits one member of `toolPolicies`."""

    enabled = fields.Toggle(
        "/enabled",
        "Offer this tool",
        "When off, it exists for nobody, whatever their grants.",
        on=None,
        initial=True,
    )
    redact = fields.Lines(
        "/redact",
        "Values to redact",
        "One JSONPath a line. A result that is not all JSON is then withheld.",
        placeholder="$.users[*].email",
    )
    cache = fields.Number(
        "/cache/ttlSeconds",
        "Seconds to cache its results",
        "Calls with the same arguments get the same answer for this long. Blank is no caching.",
    )
    capture = fields.Toggle(
        "/compression/capture",
        "Hold big results as handles",
        "When off, its results always come whole.",
        on=None,
        off="NEVER",
        initial=True,
    )
    handle_life = fields.Number(
        "/compression/ttlSeconds",
        "Seconds that its handles last",
        f"Blank is {settings.COMPRESSION_TTL_SECONDS:,}.",
        when=("capture", True),
    )

    def document(self) -> dict[str, Any]:
        return {
            part: value for part, value in super().document().items() if value not in (None, {})
        }


@page("upstreams/<str:pk>/tool/", "tool")
class ToolPage(UpstreamPage, FormPage):
    submit = "Save policy"

    @cached_property
    def tool(self) -> Definition:
        pending = read_pending(self.object)
        for tool in tools_of(self.object) + (read_definitions(pending.tools) if pending else []):
            if tool.name == self.request.GET.get("name"):
                return tool
        raise Http404

    def heading(self) -> str:
        return self.tool.name

    def badges(self) -> Iterable[str]:
        return [hint_badges(self.tool)]

    def content(self) -> Iterable[str]:
        schema = ui.as_json(self.tool.input_schema)
        description = ui.text(self.tool.description)
        yield ui.card("", description, ui.folded("Input schema", ui.code_block(schema)))
        if reason := not_cacheable_reason(self.object, self.tool):
            yield ui.notice("info", f"It cannot be cached: {NOT_CACHEABLE[reason]}.")

    def stored(self) -> dict[str, Any]:
        return {"revision": self.object.revision}

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        policy = self.object.tool_policies.get(self.tool.name, {})
        return PolicyForm(data, page=self, stored=policy, prefix="policy")

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        # The whole map is written, and no page could mend the policy of a tool that is gone.
        fitting, misfits = still_fitting(self.object, self.object.active_catalog)
        policies = fitting | {self.tool.name: values}
        request = {
            "expectedRevision": self.seen,
            "toolPolicies": {name: policy for name, policy in policies.items() if policy},
        }
        try:
            changes = validated(UpstreamUpdate, request, self.tenant)
            update_upstream(self.object, actor=self.actor, **changes)
        except InvalidData as invalid:
            own = pointer("toolPolicies", self.tool.name)
            faults = {place.removeprefix(own): fault for place, fault in invalid.faults.items()}
            raise InvalidData(faults) from None
        others = [misfit for misfit in misfits if misfit["tool"] != self.tool.name]
        warn_of_dropped_policies(self.request, Outcome(self.object, dropped_policies=others))
        return self.done(f"Saved the policy of {self.tool.name}.", url_of(self.object))
