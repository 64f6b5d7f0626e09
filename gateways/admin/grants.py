from collections.abc import Iterable, Sequence
from typing import Any

from django.conf import settings
from django.db.models import Model, QuerySet
from django.http.response import HttpResponseBase

from gateways.actions.people import apply_grants
from gateways.admin.gateways import GatewayPage
from gateways.admin.people import sign_in_off
from gateways.api.fields import Name
from gateways.api.tool_rules import GrantTerms
from gateways.console import fields, ui
from gateways.console.form_pages import FormPage, RemovalPage
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.site import page, url, url_of
from gateways.console.tool_rules import ToolRulesForm, describe_rule
from gateways.core.errors import InvalidData, Problem
from gateways.freshness import invalidating_transaction
from gateways.people.emails import resolve_subject
from gateways.people.models import SubjectGrant
from gateways.people.permissions import USER_ROLE
from gateways.tool_rules import Rule


@page("gateways/<str:pk>/people/", "gateway-people", tab="People", order=60)
class GatewayGrants(GatewayPage, ListPage):
    columns = ["Granted to", "Kind", "Tools"]
    search_fields = ["group", "person__name", "person__email", "person__subject"]

    def rows(self) -> QuerySet[SubjectGrant]:
        return self.object.subject_grants.select_related("person").order_by("-group", "pk")

    def cells(self, row: SubjectGrant) -> Sequence[Any]:
        note = "Not signed in yet" if row.person and not row.person.seen_at else ""
        if row.issuer != settings.OIDC_ISSUER:
            note = "Another issuer"
        return [
            ui.stacked(ui.link(row.person or row.group, url_of(row)), note),
            ui.badge("Person" if row.person else "Group"),
            describe_rule(Rule.of(row.tools)),
        ]

    def content(self) -> Iterable[str]:
        yield sign_in_off()
        holders = [value for value, role in settings.OIDC_ROLE_MAPPINGS if role == USER_ROLE]
        if not self.object.sign_in:
            yield ui.notice("warning", "Only keys work here", "Turn sign-in on under Settings.")
        elif holders and self.tenant.is_operators:
            detail = f"They have the role {USER_ROLE}, which no grant narrows."
            yield ui.notice("info", f"Members of {', '.join(holders)} may use every tool", detail)
        yield from super().content()

    def buttons(self) -> Iterable[str]:
        if not settings.OIDC_ISSUER:
            return []
        return [self.action("Grant access", "grant-new", self.object, style="primary")]

    def empty_state(self) -> str:
        detail = "Grant it to a group or a person. They paste its address and sign in."
        return ui.empty("badge", "No grants yet", detail, ui.join(self.buttons()))


class TermsForm(ToolRulesForm):
    def document(self) -> dict[str, Any]:
        return {"actions": self.stored.get("actions", ["use"]), **super().document()}


class NewGrantForm(TermsForm):
    kind = fields.Options(
        "", "Grant to", choices=[("group", "A group"), ("person", "A person")], initial="group"
    )
    group = fields.Line(
        "/group",
        "Group",
        "As your identity provider's tokens name it. A person's page shows theirs.",
        when=("kind", "group"),
        required=True,
    )
    subject = fields.Line(
        "/subject",
        "Person",
        "Their user id, or an email address that your identity provider has verified.",
        when=("kind", "person"),
        required=True,
    )
    field_order = ["kind", "group", "subject"]


class NewGrantDocument(GrantTerms):
    subject = Name(max_length=255, required=False)
    group = Name(max_length=255, required=False)


@page("gateways/<str:pk>/people/new/", "grant-new", icon="add")
class NewGrant(GatewayPage, FormPage):
    title = "Grant access"
    form_class = NewGrantForm
    request_document = NewGrantDocument
    submit = "Grant"

    @invalidating_transaction()
    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        issuer, group = settings.OIDC_ISSUER, values.pop("group", "")
        if not issuer:
            raise Problem(409, "not-allowed", "Sign-in is off.")
        subject = resolve_subject(issuer, values.pop("subject", ""))
        holder = {"group": group} if group else {"person__subject": subject}
        if not (group or subject):
            raise InvalidData({"": "Choose a group or a person."})
        if self.object.subject_grants.filter(issuer=issuer, **holder).exists():
            raise InvalidData(
                {"/group" if group else "/subject": "They already have a grant here."}
            )
        person, _ = apply_grants(
            self.tenant,
            actor=self.actor,
            issuer=issuer,
            grants={self.object.pk: values},
            subject=subject,
            group=group,
        )
        if person and person.seen_at is None:
            message = (
                f"Nobody has signed in as {subject} yet. The grant waits for someone with that "
                "user id or verified email address."
            )
        else:
            message = (
                f"Granted to {person or f'the group {group}'}. It applies to the next request."
            )
        return self.done(message, self.cancel_url())

    def cancel_url(self) -> str:
        return url("gateway-people", self.object)


class GrantPage(Page):
    model = SubjectGrant
    tenant_path = "gateway__tenant"
    section = "gateways"
    object: SubjectGrant

    def parents(self) -> Iterable[Model]:
        return [self.object.gateway]

    def apply(self, terms: dict[str, Any] | None) -> str:
        """Returns the address of the Gateway's grants."""
        grant = self.object
        apply_grants(
            self.tenant,
            actor=self.actor,
            issuer=grant.issuer,
            grants={grant.gateway_id: terms},
            subject=grant.person.subject if grant.person else "",
            group=grant.group,
        )
        return url("gateway-people", grant.gateway_id)


@page("grants/<int:pk>/", "grant", tab="Tools", order=0)
class GrantSettings(GrantPage, FormPage):
    form_class = TermsForm
    request_document = GrantTerms

    def heading(self) -> str:
        return f"Grant to {self.object.person or f'the group {self.object.group}'}"

    def stored(self) -> dict[str, Any]:
        return dict(GrantTerms(self.object).data)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        return self.done("Saved. It applies to the next request.", self.apply(values))

    def footer_buttons(self) -> str:
        return self.action("Remove grant", "grant-delete", self.object, style="danger")


@page("grants/<int:pk>/delete/", "grant-delete", icon="delete")
class RemoveGrant(GrantPage, RemovalPage):
    submit = "Remove"

    def question(self) -> str:
        return "It stops counting from the next request. Their other grants stay."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        return self.done("Removed the grant.", self.apply(None))
