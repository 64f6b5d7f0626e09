"""A tenant's admin tokens for the REST API."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http.response import HttpResponseBase

from gateways.actions import tenants
from gateways.admin.tenants import NameForm
from gateways.console import ui
from gateways.console.form_pages import FormPage, RemovalPage
from gateways.console.list_pages import ListPage
from gateways.console.roles import Role
from gateways.console.site import page, url
from gateways.core.paths import CONTROL_PLANE
from gateways.models import AdminToken, Person


@page("tokens/", "tokens", menu="Admin tokens", icon="terminal", group="Administration", order=85)
class TokenList(ListPage):
    role = Role.ADMINISTRATOR
    intro = "For the REST API, which does for scripts what this console does for people."
    columns = ["Name", "Owner", ">Created", ">"]

    def rows(self) -> QuerySet[AdminToken]:
        return self.tenant.admin_tokens.select_related("owner").order_by("name")

    def cells(self, row: AdminToken) -> Sequence[Any]:
        revoke = self.action("Revoke", "token-revoke", row, style="small danger")
        owner = ui.record(row.owner) if row.owner else ""
        return [row.name, owner, ui.when(row.created_at), revoke]

    def buttons(self) -> Iterable[str]:
        reference = ui.button("API reference", f"{CONTROL_PLANE}/docs", icon="menu_book")
        return [reference, self.action("New token", "token-new", style="primary")]

    def empty_state(self) -> str:
        return ui.empty("terminal", "No admin tokens yet", "Make one for each script or pipeline.")

    def content(self) -> Iterable[str]:
        if settings.ADMIN_TOKEN and self.tenant.is_operators:
            yield ui.notice("info", "", "The token in CONTEXTGW_ADMIN_TOKEN works as well.")
        yield from super().content()


@page("tokens/new/", "token-new", icon="add")
class NewToken(FormPage):
    role = Role.ADMINISTRATOR
    section = "tokens"
    title = "New admin token"
    intro = "It can read and change everything in this tenant."
    form_class = NameForm
    submit = "Create token"

    @property
    def owner(self) -> Person | None:
        return getattr(self.request.user, "person", None)

    def content(self) -> Iterable[str]:
        if self.owner:
            detail = "For one that outlasts your account, ask the operator."
            yield ui.notice("info", "It works while you are an administrator here", detail)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        token = tenants.create_admin_token(
            self.tenant, values["name"], actor=self.actor, owner=self.owner
        )
        return self.show_secret(f"Token {values['name']} is ready", token, url("tokens"))


@page("tokens/<int:pk>/revoke/", "token-revoke")
class RevokeToken(RemovalPage):
    model = AdminToken
    role = Role.ADMINISTRATOR
    section = "tokens"
    submit = "Revoke"

    def question(self) -> str:
        return "Scripts that use it are refused from their next request."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        tenants.revoke_admin_token(self.object, actor=self.actor)
        return self.done(f"Revoked {self.object}.", url("tokens"))
