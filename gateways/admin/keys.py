from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Model, Prefetch, QuerySet
from django.http.response import HttpResponseBase

from gateways.actions.keys import (
    create_key,
    normalized_grants,
    revoke_key,
    revoke_secret,
    rotate_key,
    update_key,
)
from gateways.api.keys import PRODUCT, RESOURCE_TYPE, KeyCreate, KeySerializer, KeyUpdate
from gateways.console import fields, ui
from gateways.console.form_pages import FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.site import page, url, url_of
from gateways.console.tenant_view import not_found
from gateways.console.tool_rules import ToolRulesForm
from gateways.key_rotation import current_keys, secrets_of
from gateways.models import AgentKey, Grant
from gateways.people.permissions import people_of

GRANT = {"product": PRODUCT, "resourceType": RESOURCE_TYPE, "actions": ["use"]}
GRACE_PERIODS = [(0, "Not at all"), (3600, "An hour"), (86_400, "A day"), (604_800, "A week")]
GATEWAYS_SHOWN = 3
OWNER_LABEL_FIELDS = ("name", "email", "subject")


class GrantForm(ToolRulesForm):
    gateway = fields.Select("/resourceId", "Gateway", required=True)
    field_order = ["gateway"]

    def adjust(self) -> None:
        super().adjust()
        choices = self.page.gateway_choices
        if "actions" in self.stored:  # saved, so a key with many grants does not list each in each
            choices = [choice for choice in choices if choice[0] == self.stored["resourceId"]]
        self.set_choices(
            "gateway", choices if len(choices) == 1 else [("", "Choose one"), *choices]
        )

    def document(self) -> dict[str, Any]:
        return GRANT | super().document()


class KeyForm(DocumentForm):
    name = fields.Line(
        "/name",
        "Name",
        "Who or what uses it. The call log shows this name.",
        placeholder="ci-agent",
        required=True,
    )
    grants = fields.Rows("/grants", "Gateways it may use", form=GrantForm, add="Add a Gateway")
    limit = fields.Number(
        "/rateLimit/callsPerMinute", "Calls a minute", "Blank is no limit.", clears="/rateLimit"
    )
    expires = fields.Moment("/expiresAt", "Expires", "In UTC. Left blank, it never does.")
    owner = fields.Select("/ownerId", "Owner", "Blocking this person revokes the key.")

    def adjust(self) -> None:
        people = people_of(self.page.tenant).order_by(*OWNER_LABEL_FIELDS).only(*OWNER_LABEL_FIELDS)
        if owners := [(one.pk, f"{one} ({one.email or one.subject})") for one in people]:
            self.set_choices("owner", [("", "Nobody"), *owners])
        else:
            del self.fields["owner"]
        if not self.stored:
            self.fields["grants"].initial = [{"resourceId": self.page.request.GET.get("gateway")}]


class KeyPage(Page):
    model = AgentKey
    section = "keys"
    object: AgentKey

    def find_object(self, model: type[Model]) -> None:
        """The id of any secret leads to the whole key, represented by its current secret."""
        super().find_object(model)
        self.requested = self.object
        self.object, *self.earlier = secrets_of(self.requested) or [self.requested]

    def badges(self) -> Iterable[str]:
        return [key_state(self.object)] if self.nav_item.tab else []


def key_state(key: AgentKey) -> str:
    return ui.badge("Expired", "warning") if key.has_expired else ui.badge("Active", "good")


@page("keys/", "keys", menu="Keys", icon="key", order=40)
class KeyList(ListPage):
    intro = "An agent sends its key with every request. Revoking one takes effect at once."
    columns = ["Name", "State", "Gateways", ">Created", ">Expires"]
    search_fields = ["name", "id"]

    def rows(self) -> QuerySet[AgentKey]:
        grants = Prefetch("grants", Grant.objects.select_related("gateway"))
        return current_keys(self.tenant).prefetch_related(grants).order_by("-created_at", "pk")

    def search(self, rows: Any, words: str) -> Any:
        secrets = super().search(self.tenant.keys.all(), words)
        return rows.filter(caller_id__in=secrets.values("caller_id"))

    def cells(self, row: AgentKey) -> Sequence[Any]:
        gateways = list(dict.fromkeys(grant.gateway for grant in row.grants.all()))
        return [
            ui.stacked(ui.record(row), ui.code(f"iris_{row.pk[:8]}…")),
            key_state(row),
            ui.group(ui.first_few(gateways, GATEWAYS_SHOWN, ui.record) or ui.muted("None")),
            ui.when(row.created_at),
            ui.when(row.expires_at),
        ]

    def buttons(self) -> Iterable[str]:
        return [self.action("New key", "key-new", style="primary")]

    def empty_state(self) -> str:
        detail = "Give each agent its own, so that you can tell them apart and revoke one alone."
        return ui.empty("key", "No keys yet", detail, ui.join(self.buttons()))


@page("keys/new/", "key-new", icon="add")
class NewKey(FormPage):
    section = "keys"
    title = "New key"
    form_class = KeyForm
    request_document = KeyCreate
    submit = "Create key"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        key, token = create_key(self.tenant, actor=self.actor, **values)
        return self.show_secret(f"Key {key} is ready", token, url("keys"), self.notices_about(key))


@page("keys/<str:pk>/", "key", tab="Settings", order=0)
class KeySettings(KeyPage, FormPage):
    form_class = KeyForm
    request_document = KeyUpdate

    def stored(self) -> dict[str, Any]:
        return dict(KeySerializer(self.object).data)

    def validate(self, document: dict[str, Any]) -> dict[str, Any]:
        if document.get("name") != self.object.name:
            return super().validate(document)
        # An import gives its key a name that the API would refuse.
        del document["name"]
        return super().validate(document) | {"name": self.object.name}

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        update_key(self.object, actor=self.actor, **values)
        return self.done("Saved. It applies to the next request.")

    def content(self) -> Iterable[str]:
        grants = self.object.grants.select_related("gateway")[:5]
        gateways = dict.fromkeys(grant.gateway for grant in grants)
        views = (ui.link(one, url("playground", one, key=self.object.pk)) for one in gateways)
        facts = {
            "Id": ui.copyable(self.object.pk),
            "See its tools on": ui.group(*views),
            "Activity": ui.link("Its calls", url("calls", key=self.object.pk)),
        }
        return [ui.card("", ui.facts(facts)), self.earlier_secrets()]

    def earlier_secrets(self) -> str:
        def other_grants(secret: AgentKey) -> str:
            """Only a key that was narrowed under the first release can have any."""
            current = normalized_grants(self.object.grants.all())
            is_same = normalized_grants(secret.grants.all()) == current
            return "" if is_same else ui.badge("Has other grants until you save", "warning")

        rows = (
            [
                ui.group(ui.code(secret.pk), other_grants(secret)),
                ui.when(secret.expires_at),
                ui.group(
                    ui.link("Its calls", url("calls", key=secret.pk)),
                    self.action("End now", "key-secret-end", secret, style="small danger"),
                ),
            ]
            for secret in self.earlier
            if not secret.has_expired
        )
        table = ui.table(["Id", "Ends", ">"], rows)
        note = "They work until their grace period ends. Saving or revoking the key covers them."
        return table and ui.card("Secrets from before a rotation", table, note=note)

    def footer_buttons(self) -> str:
        return self.action("Revoke key", "key-revoke", self.object, style="danger")


class RotationForm(DocumentForm):
    grace = fields.Options(
        "/grace",
        "The old secret keeps working for",
        choices=GRACE_PERIODS,
        initial=3600,
        required=True,
    )


@page("keys/<str:pk>/rotate/", "key-rotate", button="Rotate", icon="autorenew")
class RotateKey(KeyPage, FormPage):
    title = "Rotate the key"
    intro = "The key gets a new secret and id, and keeps its grants and expiry."
    form_class = RotationForm
    submit = "Rotate"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        grace = timedelta(seconds=int(values["grace"]))
        _, key, token = rotate_key(self.object, grace, actor=self.actor)
        return self.show_secret(f"Key {key} is rotated", token, url_of(key))


@page("keys/<str:pk>/revoke/", "key-revoke", icon="block")
class RevokeKey(KeyPage, RemovalPage):
    submit = "Revoke"

    def question(self) -> str:
        return (
            "Agents that use it are refused from their next request, also with a secret from "
            "before a rotation. This cannot be undone."
        )

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        revoke_key(self.object, actor=self.actor)
        return self.done(f"Revoked {self.object}.", url("keys"))


@page("keys/<str:pk>/end/", "key-secret-end", icon="block")
class EndEarlierSecret(KeyPage, RemovalPage):
    submit = "End it"

    def find_object(self, model: type[Model]) -> None:
        super().find_object(model)
        if self.requested not in self.earlier:
            raise not_found()

    def heading(self) -> str:
        return f"End an earlier secret of {self.object}?"

    def question(self) -> str:
        return f"Agents that still send iris_{self.requested.pk[:8]}… are refused. The key stays."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        revoke_secret(self.requested, actor=self.actor)
        return self.done("The earlier secret has ended.", url_of(self.object))
