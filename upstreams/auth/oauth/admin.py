"""The Accounts tabs of an Upstream, a person and a key."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import QuerySet
from django.http.response import HttpResponseBase

from gateways.admin.keys import KeyPage
from gateways.admin.people import PersonPage
from gateways.console import ui
from gateways.console.form_pages import RemovalPage
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url
from upstreams.admin.base import UpstreamPage
from upstreams.auth.oauth.account_settings import connect_url, has_accounts, redirect_uri
from upstreams.auth.oauth.actions import disconnect
from upstreams.auth.oauth.models import Connection
from upstreams.auth.oauth.queries import (
    belonging_to,
    connections_in,
    upstreams_with_accounts,
    with_key_names,
)


class ConnectionList(ListPage):
    columns = ["Account of", "Upstream", "Used by", ">Connected", ">"]

    def cells(self, row: Any) -> Sequence[Any]:
        if row.key_id:
            used_by = ui.link(f"The key {row.key_name}", url("key", row.key_id))
        else:
            used_by = ui.group(
                ui.badge("Their own calls" if row.person else "Their playground"),
                row.discovers and ui.badge("Discovery", "info"),
            )
        return [
            ui.record(row.person) if row.person else row.account_holder,
            ui.stacked(ui.record(row.upstream), row.upstream.gateway.name),
            used_by,
            ui.when(row.created_at),
            self.action("Disconnect", "connection-delete", row, style="small"),
        ]

    def empty_state(self) -> str:
        detail = "A caller gets a link to connect one with their first call that needs it."
        return ui.empty("link_off", "No account is connected", detail)


@page("upstreams/<str:pk>/accounts/", "upstream-accounts", tab="Accounts", order=40)
class UpstreamAccounts(UpstreamPage, ConnectionList):
    search_fields = ["person__name", "person__email", "user__username"]

    @classmethod
    def applies_to(cls, record: Any) -> bool:
        return has_accounts(record)

    def rows(self) -> QuerySet[Any]:
        return with_key_names(self.object.connections.all())

    def content(self) -> Iterable[str]:
        upstream = self.object
        if has_accounts(upstream):
            discoverer = self.rows().filter(discovers=True).first()
            facts = {
                "Discovers as": discoverer.account_holder if discoverer else ui.muted("Nobody yet"),
                "Redirect URI": ui.copyable(redirect_uri(upstream)),
            }
            style = "" if discoverer else "primary"
            mine = ui.button("Connect my account", connect_url(upstream.pk), style=style)
            yield ui.card(
                "Each caller uses their own account",
                ui.facts(facts),
                note="An administrator's account discovers the tools.",
                actions=self.may_post and mine,
            )
        yield from super().content()


@page("people/<str:pk>/accounts/", "person-accounts", tab="Accounts", order=20)
class PersonAccounts(PersonPage, ConnectionList):
    def rows(self) -> QuerySet[Any]:
        return with_key_names(connections_in(self.tenant).filter(belonging_to(self.object)))


@page("keys/<str:pk>/accounts/", "key-accounts", tab="Accounts", order=20)
class KeyAccounts(KeyPage, ConnectionList):
    @classmethod
    def applies_to(cls, record: Any) -> bool:
        return bool(upstreams_with_accounts(record.grants.values("gateway")))

    def rows(self) -> QuerySet[Any]:
        return with_key_names(connections_in(self.tenant).filter(caller_id=self.object.caller_id))

    def content(self) -> Iterable[str]:
        yield from super().content()
        links = (
            [ui.record(upstream), ui.copyable(connect_url(upstream.pk, self.object.caller_id))]
            for upstream in upstreams_with_accounts(self.object.grants.values("gateway"))
        )
        if table := ui.table(["Upstream", "Link"], links):
            yield ui.card("Connect links", table, note="For the key's owner or an administrator.")


@page("connections/<str:pk>/delete/", "connection-delete", icon="link_off")
class DeleteConnection(RemovalPage):
    model = Connection
    tenant_path = "upstream__gateway__tenant"
    section = "upstreams"
    submit = "Disconnect"

    def question(self) -> str:
        return "The gateway forgets the tokens. The next call that needs them gets a connect link."

    def cancel_url(self) -> str:
        return url("upstream-accounts", self.object.upstream)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        disconnect(Connection.objects.filter(pk=self.object.pk), actor=self.actor)
        return self.done(f"Disconnected {self.object}.", self.cancel_url())
