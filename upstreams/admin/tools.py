"""An Upstream's tools, and the policy of each."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import Http404
from django.http.response import HttpResponseBase
from django.utils.text import Truncator

from gateways.console import fields, ui
from gateways.console.form_pages import FormPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url, url_of
from gateways.core.errors import Problem
from upstreams.actions import update_tool_policy
from upstreams.admin.base import UpstreamPage, form_of
from upstreams.admin.settings import warn_of_dropped_policies
from upstreams.api.documents import ToolPolicySerializer
from upstreams.api.policies import ToolPolicyUpdate
from upstreams.catalog.policy_fit import guards_of_absent_tools, not_cacheable_reason
from upstreams.policies import EMPTY_POLICY, ToolPolicy
from upstreams.protocol.tool_definitions import Definition
from upstreams.queries import find_tool, policy_revision, published_tools
from upstreams.redaction_matches import first_matches

NOT_CACHEABLE = {
    "DESTRUCTIVE": "it is marked as destructive",
    "NOT_READ_ONLY": "it is marked as one that writes",
    "INVALID_ANNOTATION": "its annotations are not valid",
    "ALWAYS_FRESH": "its answers must always be fresh",
}
KEPT_GUARDS = "The switch and the redaction paths apply again if it comes back."


def hint_badges(tool: Definition) -> str:
    hints = tool.annotations or {}
    if hints.get("destructiveHint") is True:
        return ui.badge("Destructive", "warning")
    return ui.badge("Read-only", "info") if hints.get("readOnlyHint") is True else ""


def policy_badges(policy: ToolPolicy, unmatched_paths: int = 0) -> str:
    labels = [
        not policy.is_enabled and "Off",
        policy.redact and "Redacted",
        policy.cache and f"Cached {policy.cache.ttl_seconds:,} s",
        policy.handle_ttl_seconds and f"Handles last {policy.handle_ttl_seconds:,} s",
        policy.forbids_capture and "Never a handle",
    ]
    badges = [ui.badge(str(label)) for label in labels if label]
    if unmatched_paths:
        badges.append(ui.badge(f"{ui.count(unmatched_paths, 'path')} never matched", "warning"))
    return ui.group(*badges) or ui.muted("Default")


@page("upstreams/<str:pk>/", "upstream", tab="Tools", order=0)
class UpstreamTools(UpstreamPage, ListPage):
    columns = ["Tool", "", "Policy"]
    search_fields = ["name", "description"]

    def rows(self) -> list[Definition]:
        return published_tools(self.object)

    def search(self, rows: list[Definition], words: str) -> list[Definition]:
        return [tool for tool in rows if words.lower() in f"{tool.name} {tool.description}".lower()]

    def cells(self, row: Definition) -> Sequence[Any]:
        description = Truncator((row.description or "")[:400]).chars(200)
        return [
            ui.stacked(self.link(row.name), description),
            hint_badges(row),
            self.policy(row.name),
        ]

    def link(self, tool: str) -> str:
        return ui.link(ui.code(tool), url("tool", self.object, name=tool))

    @cached_property
    def matches(self) -> dict[str, dict[str, datetime | None]]:
        return first_matches(self.object)

    def policy(self, tool: str) -> str:
        unmatched = list(self.matches.get(tool, {}).values()).count(None)
        return policy_badges(self.object.policy_of(tool), unmatched)

    def buttons(self) -> Iterable[str]:
        connect = ui.button(
            "Connect an agent", url("connect", self.object.gateway), style="primary"
        )
        return [*super().buttons(), connect if self.object.active_catalog else ""]

    def empty_state(self) -> str:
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
        if absent := guards_of_absent_tools(upstream):
            guards = ui.table(["Tool", "Policy"], ([self.link(n), self.policy(n)] for n in absent))
            yield ui.card("Guarded tools that the catalog lacks", guards, note=KEPT_GUARDS)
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
        initial=EMPTY_POLICY.is_enabled,
    )
    redact = fields.Lines(
        "/redact",
        "Values to redact",
        "One JSONPath a line; $..email finds that name at any depth. A result that is not all JSON "
        "is then withheld.",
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
        initial=not EMPTY_POLICY.forbids_capture,
    )
    handle_life = fields.Number(
        "/compression/ttlSeconds",
        "Seconds that its handles last",
        f"Blank is {settings.COMPRESSION_TTL_SECONDS:,}.",
        when=("capture", True),
    )

    def document(self) -> dict[str, Any]:
        """With `null` for each stored member that the form has emptied."""
        given = {part: value for part, value in super().document().items() if value != {}}
        return dict.fromkeys(self.stored) | given


@page("upstreams/<str:pk>/tool/", "tool")
class ToolPage(UpstreamPage, FormPage):
    request_document = ToolPolicyUpdate
    submit = "Save policy"

    @property
    def name(self) -> str:
        return self.request.GET.get("name", "")

    @cached_property
    def tool(self) -> Definition | None:
        try:
            return find_tool(self.object, self.name)
        except Problem:
            raise Http404 from None

    def heading(self) -> str:
        return self.name

    def badges(self) -> Iterable[str]:
        return [hint_badges(self.tool)] if self.tool else []

    def content(self) -> Iterable[str]:
        if tool := self.tool:
            schema = ui.code_block(ui.as_json(tool.input_schema))
            yield ui.card("", ui.text(tool.description), ui.folded("Input schema", schema))
            if reason := not_cacheable_reason(self.object, tool):
                yield ui.notice("info", f"It cannot be cached: {NOT_CACHEABLE[reason]}.")
        else:
            yield ui.notice("info", "The catalog lacks this tool.", KEPT_GUARDS)
        if matches := first_matches(self.object).get(self.name):
            rows = ([ui.code(path), match_state(at)] for path, at in matches.items())
            note = "A path that has never matched hides nothing. Call the tool to check a new one."
            yield ui.card("Redaction paths", ui.table(["Path", "In results"], rows), note=note)

    def stored(self) -> dict[str, Any]:
        return {"revision": policy_revision(self.object, self.name)}

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        policy = dict(ToolPolicySerializer(self.object.policy_of(self.name)).data)
        return PolicyForm(data, page=self, stored=policy, prefix="policy")

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        outcome = update_tool_policy(self.object, self.name, actor=self.actor, **values)
        others = [one for one in outcome.dropped_policies if one.tool != self.name]
        warn_of_dropped_policies(self.request, others)
        return self.done(f"Saved the policy of {self.name}.", url_of(self.object))


def match_state(first_matched_at: datetime | None) -> str:
    if first_matched_at is None:
        return ui.badge("Never matched", "warning")
    return ui.group(ui.badge("Matched", "good"), ui.when(first_matched_at))
