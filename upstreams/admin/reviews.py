"""Changes to a catalog that wait for an administrator."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.http import Http404
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from gateways.console import ui
from gateways.console.form_pages import ConfirmPage
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url
from gateways.console.text_diff import side_by_side
from upstreams.admin.base import UpstreamPage
from upstreams.admin.tools import policy_badges
from upstreams.catalog import actions
from upstreams.catalog.check import check_upstream
from upstreams.catalog.diff import NOUNS, TOOLS, Change, pending_changes
from upstreams.models import CatalogUpdates, PendingCatalog
from upstreams.queries import read_pending, revisions_of

TONES: dict[str, ui.Tone] = {"added": "good", "removed": "bad", "changed": "warning"}


@page("upstreams/<str:pk>/changes/", "upstream-changes", tab="Changes", order=20)
class ReviewPage(UpstreamPage, ListPage):
    @cached_property
    def pending(self) -> PendingCatalog | None:
        return read_pending(self.object)

    @cached_property
    def changes(self) -> list[Change]:
        return pending_changes(self.pending) if self.pending else []

    def rows(self) -> Sequence[Change]:
        return self.changes

    def buttons(self) -> Iterable[str]:
        return [self.action("Check now", "upstream-check", self.object)]

    def content(self) -> Iterable[str]:
        check = getattr(self.object, "last_check", None)
        if check and check.error:
            title = ui.join(["The check failed ", ui.when(check.checked_at)])
            yield ui.notice("bad", title, check.error)
        if self.pending:
            yield self.decision(self.pending)
        yield from super().content()

    def decision(self, pending: PendingCatalog) -> str:
        reviewed = {"revision": pending.revision}
        accept = self.action(
            "Accept all", "upstream-accept", self.object, style="primary", **reviewed
        )
        dismiss = self.action("Dismiss", "upstream-dismiss", self.object, **reviewed)
        state = "dismissed" if pending.dismissed else "to review"
        found = ["Found ", ui.when(pending.found_at), ". Agents keep the approved definitions."]
        return ui.notice(
            "info" if pending.dismissed else "warning",
            f"{ui.count(len(self.rows()), 'change')} {state}",
            ui.join(found),
            ui.join([not pending.dismissed and dismiss, accept]),
        )

    def table(self, shown: list[Change]) -> str:
        blocks = (change_block(change, self.policy_link(change)) for change in shown)
        return ui.tag("div", "comparison", *blocks)

    def policy_link(self, change: Change) -> str:
        """A new tool can be switched off or redacted before agents get it."""
        if change.listing != TOOLS or change.before:
            return ""
        name = change.after["name"]
        policy = self.object.tool_policies.get(name)
        button = self.action("Set its policy", "tool", self.object, style="small", name=name)
        return ui.join([policy_badges(policy) if policy else "", button])

    def empty_state(self) -> str:
        is_automatic = self.object.catalog_updates == CatalogUpdates.AUTO
        fate = "published as soon as they are found" if is_automatic else "held here for review"
        checked_at = getattr(getattr(self.object, "last_check", None), "checked_at", None)
        detail = [f"Changed definitions are {fate}. Last checked: ", ui.when(checked_at, "never")]
        return ui.empty("task_alt", "Nothing to review", ui.join([*detail, "."]))


def change_block(change: Change, policy: str) -> str:
    label = f"{change.change.capitalize()} {NOUNS[change.listing]}"
    rows = (
        [ui.code(each.pointer[1:]), *side_by_side(each.before, each.after)]
        for each in change.differences
    )
    return ui.join(
        [
            ui.tag("h2", "", ui.code(change.name), ui.badge(label, TONES[change.change]), policy),
            ui.table(["Member", "Approved", "Offered now"], rows),
        ]
    )


class ReviewActionPage(UpstreamPage, ConfirmPage):
    instant = True

    @property
    def revision(self) -> str:
        if revision := self.request.GET.get("revision"):
            return revision
        raise Http404

    def cancel_url(self) -> str:
        return url("upstream-changes", self.object)


@page("upstreams/<str:pk>/changes/check/", "upstream-check", icon="sync")
class CheckNow(ReviewActionPage):
    title = submit = "Check now"

    def question(self) -> str:
        return "Ask the Upstream whether its definitions have changed."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        before = revisions_of(self.object)
        upstream = check_upstream(self.object)
        if revisions_of(upstream) != before:
            return self.done("Published what it offers now.", self.cancel_url())
        if not hasattr(upstream, "pending"):
            messages.success(self.request, "Nothing has changed.")
        return redirect(self.cancel_url())


@page("upstreams/<str:pk>/changes/accept/", "upstream-accept", icon="check")
class AcceptChanges(ReviewActionPage):
    title = submit = "Accept the changes"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        actions.accept_pending(self.object, self.revision, actor=self.actor)
        return self.done("Accepted. Agents have the new definitions.", self.cancel_url())


@page("upstreams/<str:pk>/changes/dismiss/", "upstream-dismiss")
class DismissChanges(ReviewActionPage):
    title = submit = "Dismiss the changes"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        actions.dismiss_pending(self.object, self.revision, actor=self.actor)
        return self.done(
            "Dismissed. You will be asked again if it changes further.", self.cancel_url()
        )
