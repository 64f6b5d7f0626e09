from collections.abc import Iterable
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from gateways.admin.gateways import GatewayPage
from gateways.console import ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.site import page, url, url_of
from upstreams import actions
from upstreams.admin.base import KIND_FORMS, UpstreamForm, UpstreamPage, form_of
from upstreams.api.documents import (
    UpstreamCreate,
    UpstreamSerializer,
    UpstreamUpdate,
    as_action_values,
)
from upstreams.catalog.actions import rediscover_upstream
from upstreams.catalog.policy_fit import DroppedPolicy, dropped_policies_warning
from upstreams.catalog.publish_or_hold import auto_publish_warning
from upstreams.kinds import KINDS
from upstreams.models import CatalogUpdates, Upstream
from upstreams.queries import read_pending


@page("gateways/<str:pk>/add/", "upstream-new", icon="add")
class NewUpstream(GatewayPage, FormPage):
    title = "Add an Upstream"
    request_document = UpstreamCreate
    submit = "Add and discover tools"

    @property
    def kind_form(self) -> type[UpstreamForm]:
        if form := KIND_FORMS.get(self.request.GET.get("kind", next(iter(KIND_FORMS)))):
            return form
        raise Http404

    def content(self) -> Iterable[str]:
        forms = list(KIND_FORMS.values())
        context = {"forms": forms, "chosen": self.kind_form.kind}
        return [ui.partial("console/kinds.html", context)] if len(forms) > 1 else []

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        return self.kind_form(data, page=self, stored=stored)

    def validate(self, document: dict[str, Any]) -> dict[str, Any]:
        kind = KINDS[self.kind_form.kind]
        return as_action_values(super().validate({"kind": kind.name, **document}), kind.name)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        outcome = actions.create_upstream(self.object, actor=self.actor, **values)
        upstream = outcome.upstream
        if outcome.failure and outcome.failure.authorize_url:
            return ask_for_account(self, upstream)
        if outcome.failure:
            messages.error(self.request, f"Discovery failed. {outcome.failure.detail}")
            return redirect(url("upstream-settings", upstream))
        return self.done(f"Added {upstream} with {tool_count(upstream)}.", url_of(upstream))


def ask_for_account(form: FormPage, upstream: Upstream) -> HttpResponseBase:
    message = f"Saved {upstream}. Now connect your own account, to discover its tools."
    return form.done(message, url("upstream-accounts", upstream))


def warn_of_dropped_policies(request: HttpRequest, dropped: list[DroppedPolicy]) -> None:
    if dropped:
        messages.warning(request, dropped_policies_warning(dropped))


def discovery_report(upstream: Upstream, verb: str) -> tuple[str, str]:
    """What to say after a discovery, and the page to go to."""
    if upstream.pending_catalog:
        message = f"It has changed. Agents keep the {tool_count(upstream)} that you approved."
        return message, url("upstream-changes", upstream)
    return f"{verb} {tool_count(upstream)}.", url_of(upstream)


def tool_count(upstream: Upstream) -> str:
    return ui.count(upstream.catalog.tool_count, "tool")


@page("upstreams/<str:pk>/settings/", "upstream-settings", tab="Settings", order=90)
class UpstreamSettingsPage(UpstreamPage, FormPage):
    request_document = UpstreamUpdate

    def stored(self) -> dict[str, Any]:
        return dict(UpstreamSerializer(self.object).data)

    def make_form(self, data: Any, stored: dict[str, Any]) -> DocumentForm:
        form = form_of(self.object)(data, page=self, stored=stored)
        if held := read_pending(self.object):
            form.fields["updates"].help_text += f" {auto_publish_warning(held)}"
        return form

    def validate(self, document: dict[str, Any]) -> dict[str, Any]:
        member = KINDS[self.object.kind].member
        stored = self.stored().get(member, {})
        # So that an Upstream that is down can still be renamed or disabled.
        if all(stored.get(name) == value for name, value in document.get(member, {}).items()):
            document.pop(member, None)
        return as_action_values(super().validate(document), self.object.kind)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        had_changes = hasattr(self.object, "pending")
        outcome = actions.update_upstream(self.object, actor=self.actor, **values)
        if had_changes and outcome.upstream.catalog_updates == CatalogUpdates.AUTO:
            messages.warning(self.request, "Published the held changes, since review is now off.")
        warn_of_dropped_policies(self.request, outcome.dropped_policies)
        if outcome.failure:
            return ask_for_account(self, outcome.upstream)
        if "config" not in values:
            return self.done("Saved. It applies to the next request.")
        message, next_page = discovery_report(outcome.upstream, "It has")
        return self.done(f"Saved. {message}", next_page)

    def footer_buttons(self) -> str:
        return self.action("Delete Upstream", "upstream-delete", self.object, style="danger")


@page("upstreams/<str:pk>/refresh/", "upstream-refresh", button="Discover again", icon="refresh")
class RefreshUpstream(UpstreamPage, ConfirmPage):
    instant = True
    title = submit = "Discover again"

    def question(self) -> str:
        return "Ask the Upstream for its tools, and retire its cached results."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        upstream = rediscover_upstream(self.object, actor=self.actor)
        return self.done(*discovery_report(upstream, "Found"))


@page("upstreams/<str:pk>/delete/", "upstream-delete", icon="delete")
class DeleteUpstream(UpstreamPage, RemovalPage):
    needs_settings = False

    def question(self) -> str:
        return "Agents lose its tools at once. Its credentials and tool policies go with it."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        actions.delete_upstream(self.object, self.seen_revision, actor=self.actor)
        return self.done(f"Deleted {self.object}.", url_of(self.object.gateway))
