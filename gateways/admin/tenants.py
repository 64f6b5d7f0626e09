"""Tenants, which are the operator's to manage."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Count, QuerySet
from django.http.response import HttpResponseBase

from gateways.actions import tenants
from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.roles import Role, choose_tenant
from gateways.console.site import page, url
from gateways.models import Tenant


class NameForm(DocumentForm):
    name = fields.Line("/name", "Name", "Letters, digits, hyphens and underscores.", required=True)


class OperatorPage(Page):
    role = Role.OPERATOR
    works_while_suspended = True
    section = "tenants"


class TenantPage(OperatorPage):
    model = Tenant
    tenant_path = ""
    object: Tenant


@page("tenants/", "tenants", menu="Tenants", icon="domain", group="Administration", order=90)
class TenantList(OperatorPage, ListPage):
    intro = "Each has its own Gateways, keys and users. The console shows one at a time."
    columns = ["Name", "State", ">Gateways", ">Created", ">"]
    search_fields = ["name"]

    def rows(self) -> QuerySet[Tenant]:
        return Tenant.objects.annotate(gateway_count=Count("gateways")).order_by("name")

    def cells(self, row: Any) -> Sequence[Any]:
        shown = row == self.tenant
        change = "Resume" if row.suspended else "Suspend"
        return [
            ui.group(ui.tag("span", "link", row), shown and ui.badge("Shown now", "info")),
            ui.badge("Suspended", "warning") if row.suspended else ui.badge("Active", "good"),
            row.gateway_count,
            ui.when(row.created_at),
            ui.group(
                "" if shown else self.action("Switch to", "tenant-choose", row, style="small"),
                self.action(change, f"tenant-{change.lower()}", row, style="small"),
            ),
        ]

    def buttons(self) -> Iterable[str]:
        return [self.action("New tenant", "tenant-new", style="primary")]


@page("tenants/new/", "tenant-new", icon="add")
class NewTenant(OperatorPage, FormPage):
    title = "New tenant"
    form_class = NameForm
    submit = "Create tenant"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        tenant, token = tenants.create_tenant(values["name"], actor=self.actor)
        return self.show_secret(f"The first admin token of {tenant}", token, url("tenants"))


@page("tenants/<int:pk>/choose/", "tenant-choose")
class ChooseTenant(TenantPage, ConfirmPage):
    instant = True
    submit = "Switch to it"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        choose_tenant(self.request, self.object)
        home = url("index", tenant=self.object.name)
        return self.done(f"You are looking at the tenant {self.object}.", home)


@page("tenants/<int:pk>/suspend/", "tenant-suspend")
class SuspendTenant(TenantPage, RemovalPage):
    submit = "Suspend"

    def question(self) -> str:
        return "All of its agents are refused until you resume it. Nothing is deleted."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        tenants.set_tenant_suspended(self.object, True, actor=self.actor)
        return self.done(f"Suspended {self.object}.", url("tenants"))


@page("tenants/<int:pk>/resume/", "tenant-resume")
class ResumeTenant(TenantPage, ConfirmPage):
    instant = True
    submit = "Resume"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        tenants.set_tenant_suspended(self.object, False, actor=self.actor)
        return self.done(f"Resumed {self.object}.", url("tenants"))
