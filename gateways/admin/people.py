from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import F, Model, QuerySet
from django.http.response import HttpResponseBase

from gateways.actions.people import block_person, set_console_role, unblock_person
from gateways.api.people import annotate_for_tenant, person_record
from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.roles import Role
from gateways.console.site import page, url, url_of
from gateways.console.tool_rules import describe_rule
from gateways.key_rotation import current_keys
from gateways.models import ConsoleUser, Person
from gateways.people.emails import people_matching_placeholder
from gateways.people.permissions import CONSOLE_ROLES, USER_ROLE, find_person, people_of
from gateways.tool_rules import Rule

GROUPS_SHOWN = 4


def person_state(person: Any) -> str:
    if person.blocked:
        return ui.badge("Blocked", "bad")
    if person.issuer != settings.OIDC_ISSUER:
        return ui.badge("Another issuer", "warning")
    if person.refused:
        return ui.badge("Refused by the identity provider", "warning")
    return ui.badge("Active", "good") if person.seen_at else ui.badge("Not signed in yet")


def sign_in_off() -> str:
    detail = "The operator turns it on with CONTEXTGW_OIDC_ISSUER; see docs/sign-in.md."
    return "" if settings.OIDC_ISSUER else ui.notice("info", "Sign-in is off", detail)


@page("people/", "people", menu="People", icon="badge", order=45)
class PersonList(ListPage):
    intro = "They sign in through your identity provider. Grant access on a Gateway's People tab."
    columns = ["Person", "State", "Groups", ">Last seen"]
    search_fields = ["name", "email", "subject"]

    def rows(self) -> QuerySet[Any]:
        people = annotate_for_tenant(self.tenant, people_of(self.tenant))
        return people.order_by(F("seen_at").desc(nulls_last=True), "pk")

    def cells(self, row: Any) -> Sequence[Any]:
        return [
            ui.stacked(ui.record(row), row.name and row.email),
            person_state(row),
            ui.group(ui.first_few(row.shown_groups, GROUPS_SHOWN, ui.badge)),
            ui.when(row.seen_at),
        ]

    def content(self) -> Iterable[str]:
        return [sign_in_off(), *super().content()]

    def empty_state(self) -> str:
        detail = "People paste a Gateway's address into their client and sign in. They need no key."
        return ui.empty("badge", "Nobody has signed in yet", detail)


class PersonPage(Page):
    model = Person
    section = "people"
    object: Person

    def find_object(self, model: type[Model]) -> None:
        self.object = find_person(self.tenant, self.kwargs["pk"])

    @cached_property
    def record(self) -> Any:
        return person_record(self.tenant, self.object)

    def badges(self) -> Iterable[str]:
        return [person_state(self.record)] if self.nav_item.tab else []

    def buttons(self) -> Iterable[str]:
        if not self.nav_item.tab:
            return []
        if self.record.blocked:
            return [self.action("Unblock", "person-unblock", self.object)]
        return [self.action("Block", "person-block", self.object, style="danger")]


@page("people/<str:pk>/", "person", tab="Overview", order=0)
class PersonOverview(PersonPage):
    def content(self) -> Iterable[str]:
        person = self.record
        if people_matching_placeholder(person):
            detail = (
                "The identity provider has not verified it, so what is granted here does not "
                "reach them. Grant to their user id."
            )
            yield ui.notice("warning", "Someone has signed in with this email address", detail)
        unverified = not person.email_verified and ui.badge("Not verified", "warning")
        facts = {
            "Email": person.email and ui.group(person.email, unverified),
            "User id": ui.copyable(person.subject),
            "Issuer": ui.code(person.issuer),
            "Groups": ui.group(*map(ui.badge, person.shown_groups)) or ui.muted("None"),
            "Roles": ui.group(*map(ui.code, person.roles)),
            "Last seen": ui.when(person.seen_at),
        }
        yield ui.card("", ui.facts(facts))
        yield listing("Grants", ["Gateway", "Through", "Tools"], self.grants())
        owned = current_keys(self.tenant).filter(owner=person)
        keys = ([ui.record(key), ui.when(key.expires_at)] for key in owned)
        clients = (
            [client.client_name, ui.record(client.gateway), ui.when(client.renewed_at)]
            for client in person.clients
        )
        yield ui.columns(
            listing("Signed-in clients", ["Client", "Gateway", ">Last renewed"], clients),
            listing("Keys they own", ["Name", ">Expires"], keys),
        )

    def grants(self) -> Iterable[Sequence[Any]]:
        if USER_ROLE in self.record.roles:
            yield ["Every Gateway", f"The role {USER_ROLE}", describe_rule(Rule())]
        for grant in self.record.held_grants:
            through = f"The group {grant.group}" if grant.group else "Their own grant"
            rule = describe_rule(Rule.of(grant.tools))
            yield [ui.record(grant.gateway), ui.link(through, url_of(grant)), rule]


def listing(title: str, headings: list[str], rows: Iterable[Sequence[Any]]) -> str:
    return ui.card(title, ui.table(headings, rows) or ui.text(ui.muted("None")))


class ConsoleRoleForm(DocumentForm):
    role = fields.Options(
        "/role",
        "Role in this tenant's console",
        "They log in through the identity provider.",
        choices=[("", "None"), *ConsoleUser.Role.choices],
    )


@page("people/<str:pk>/console/", "person-console", tab="Console access", order=90)
class ConsoleAccess(PersonPage, FormPage):
    role = Role.ADMINISTRATOR
    form_class = ConsoleRoleForm

    @classmethod
    def applies_to(cls, record: Any) -> bool:
        return bool(settings.OIDC_CLIENT_ID)

    def content(self) -> Iterable[str]:
        if mapped := [role for role in CONSOLE_ROLES if role in self.record.roles]:
            title = f"Their groups give them the role {mapped[0]}"
            yield ui.notice("info", title, "It comes before what you choose here.")

    def stored(self) -> dict[str, Any]:
        member = self.tenant.console_users.filter(user__person=self.object).first()
        return {"role": member.role if member else ""}

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        self.forbid_own_account()
        set_console_role(self.tenant, self.object, values.get("role"), actor=self.actor)
        return self.done("Saved.")


@page("people/<str:pk>/block/", "person-block", icon="block")
class BlockPerson(PersonPage, RemovalPage):
    submit = "Block"

    def question(self) -> str:
        return (
            "They are refused from their next request, whatever their grants. Their keys, admin "
            "tokens, signed-in clients, Upstream connections and console access end for good."
        )

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        self.forbid_own_account()
        block_person(self.tenant, self.object, actor=self.actor)
        return self.done(f"Blocked {self.object}.", url_of(self.object))


@page("people/<str:pk>/unblock/", "person-unblock", icon="undo")
class UnblockPerson(PersonPage, ConfirmPage):
    submit = "Unblock"
    instant = True

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        unblock_person(self.tenant, self.object, actor=self.actor)
        return self.done(f"Unblocked {self.object}. Their grants apply again.", url("people"))
