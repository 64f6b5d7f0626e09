from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import Count, QuerySet
from django.http.response import HttpResponseBase

from gateways.console import fields, ui
from gateways.console.form_pages import FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.pages import Page
from gateways.console.site import page, url
from repocontext import credentials
from repocontext.api.documents import CredentialCreate, CredentialSerializer, CredentialUpdate
from repocontext.models import Credential

TOKEN, SSH_KEY = ("kind", Credential.Kind.TOKEN), ("kind", Credential.Kind.SSH_KEY)


class CredentialForm(DocumentForm):
    name = fields.Line("/name", "Name", required=True)
    host = fields.Line(
        "/host", "Host", "It is never sent to any other.", placeholder="github.com", required=True
    )
    kind = fields.Options("", "Type", choices=Credential.Kind.choices, required=True)
    token = fields.Secret("/token", "Token", when=TOKEN)
    username = fields.Line("/username", "User name", "If the host needs one.", when=TOKEN)
    ssh_key = fields.Secret("/sshKey", "Private key", multiline=True, when=SSH_KEY)
    host_key = fields.Paragraph("/hostKey", "Host key", "As ssh-keyscan prints it.", when=SSH_KEY)

    def adjust(self) -> None:
        self.initial["kind"] = stored = self.stored.get("kind", Credential.Kind.TOKEN)
        keeps = self.stored and self["kind"].value() == stored
        for name in ("token", "ssh_key"):
            self.fields[name].required = not keeps
            self.fields[name].widget.attrs["placeholder"] = (
                fields.BLANK_KEEPS_STORED if keeps else ""
            )


class CredentialPage(Page):
    model = Credential
    section = "repos"
    object: Credential


@page("repo-credentials/", "repo-credentials")
class CredentialList(ListPage):
    section = "repos"
    title = "Repo credentials"
    intro = "Tokens and ssh keys for private repos. Many repos can share one."
    columns = ["Name", "Host", "Type", ">Repos", ">Changed"]

    def rows(self) -> QuerySet[Credential]:
        return self.tenant.repo_credentials.annotate(uses=Count("repos")).order_by("name", "pk")

    def cells(self, row: Any) -> Sequence[Any]:
        return [ui.record(row), row.host, row.get_kind_display(), row.uses, ui.when(row.updated_at)]

    def buttons(self) -> Iterable[str]:
        return [self.action("New credential", "repo-credential-new", style="primary")]

    def empty_state(self) -> str:
        return ui.empty("lock", "No credentials yet", "Public repos need none.")


@page("repo-credentials/new/", "repo-credential-new", icon="add")
class NewCredential(FormPage):
    section = "repos"
    title = "New repo credential"
    form_class = CredentialForm
    request_document = CredentialCreate
    submit = "Create credential"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        credential = credentials.create_credential(self.tenant, actor=self.actor, **values)
        return self.done(f"Created {credential}.", url("repo-credentials"))


@page("repo-credentials/<str:pk>/", "repo-credential", tab="Settings")
class CredentialSettings(CredentialPage, FormPage):
    form_class = CredentialForm
    request_document = CredentialUpdate

    def stored(self) -> dict[str, Any]:
        return dict(CredentialSerializer(self.object).data)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        credentials.update_credential(self.object, actor=self.actor, **values)
        return self.done("Saved.", url("repo-credentials"))

    def footer_buttons(self) -> str:
        return self.action(
            "Delete credential", "repo-credential-delete", self.object, style="danger"
        )


@page("repo-credentials/<str:pk>/delete/", "repo-credential-delete", icon="delete")
class DeleteCredential(CredentialPage, RemovalPage):
    def question(self) -> str:
        return "Its secret is erased. This works only once no repo uses it."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        credentials.delete_credential(self.object, self.seen_revision, actor=self.actor)
        return self.done(f"Deleted {self.object}.", url("repo-credentials"))
