"""The console's fields for credentials and TLS, shared by the kinds that speak HTTP."""

from typing import Any

from yarl import URL

from gateways.console import fields
from gateways.console.forms import DocumentForm
from gateways.console.roles import Role
from upstreams.admin.base import UpstreamForm
from upstreams.auth.documents import METHOD_KINDS
from upstreams.auth.methods import stored_url
from upstreams.kinds import KINDS
from upstreams.models import Upstream

ONE_IDENTITY, PER_CALLER = ("kind", "OAUTH2_CLIENT_CREDENTIALS"), ("kind", "OAUTH2_USER")
IN_QUERY, IN_URL = ("kind", "QUERY"), ("kind", "PLACEHOLDER")
KIND_LABELS = {
    "BEARER": "Bearer token",
    "HEADER": "Header",
    "QUERY": "Query parameter",
    "PLACEHOLDER": "Part of the URL",
    "OAUTH2_CLIENT_CREDENTIALS": "OAuth: one identity",
    "OAUTH2_USER": "OAuth: per caller",
}


class Scopes(fields.Line):
    def from_json(self, value: list[str]) -> str:
        return " ".join(value)

    def to_json(self, value: str) -> list[str] | None:
        return value.replace(",", " ").split() or None


class CredentialForm(DocumentForm):
    kind = fields.Select("/kind", "Type", choices=KIND_LABELS)
    token = fields.Secret("/bearer/value", "Token", when=("kind", "BEARER"))
    header = fields.Line("/header/name", "Name", placeholder="X-Api-Key", when=("kind", "HEADER"))
    value = fields.Secret("/header/value", "Value", when=("kind", "HEADER"))
    parameter = fields.Line("/query/name", "Name", placeholder="token", when=IN_QUERY)
    parameter_value = fields.Secret("/query/value", "Value", when=IN_QUERY)
    url_part = fields.Line("/placeholder/name", "Name", placeholder="key, for {key}", when=IN_URL)
    url_part_value = fields.Secret("/placeholder/value", "Value", when=IN_URL)
    token_url = fields.Line("/oauth2ClientCredentials/tokenUrl", "Token URL", when=ONE_IDENTITY)
    client = fields.Line("/oauth2ClientCredentials/clientId", "Client ID", when=ONE_IDENTITY)
    secret = fields.Secret(
        "/oauth2ClientCredentials/clientSecret", "Client secret", when=ONE_IDENTITY
    )
    scopes = Scopes("/oauth2ClientCredentials/scopes", "Scopes", when=ONE_IDENTITY)
    user_client = fields.Line(
        "/oauth2User/clientId", "Client ID", placeholder="Blank registers one", when=PER_CALLER
    )
    user_secret = fields.Secret("/oauth2User/clientSecret", "Client secret", when=PER_CALLER)
    user_scopes = Scopes(
        "/oauth2User/scopes", "Scopes", placeholder="Blank asks the server", when=PER_CALLER
    )

    def adjust(self) -> None:
        for field in self.fields.values():
            if self.stored and isinstance(field, fields.Secret):
                field.widget.attrs["placeholder"] = fields.BLANK_KEEPS_STORED

    def document(self) -> dict[str, Any]:
        method = super().document()
        own = (member for member, kind in METHOD_KINDS.items() if kind == method.get("kind"))
        return {"kind": method.get("kind")} | {member: method.get(member, {}) for member in own}


def credentials_field(member: str, when: tuple[str, ...] = ()) -> fields.Rows:
    return fields.Rows(
        f"/{member}/authentication/methods",
        "Credentials",
        "Stored encrypted. Agents never see them, and neither does this console.",
        form=CredentialForm,
        add="Add a credential",
        when=when,
    )


def tls_fields(member: str, when: tuple[str, ...] = ()) -> tuple[fields.DocumentField, ...]:
    """The certificate authority, the client certificate and its key."""
    shared: dict[str, Any] = {"section": "Private certificates", "when": when}
    return (
        fields.Paragraph(
            f"/{member}/tls/caCertificate",
            "Certificate authority",
            "In PEM form, if a private authority signed the server's certificate.",
            clears="",
            **shared,
        ),
        fields.Paragraph(
            f"/{member}/tls/clientCertificate",
            "Client certificate",
            "In PEM form, if the server asks for one.",
            clears="",
            **shared,
        ),
        fields.Secret(f"/{member}/tls/clientKey", "Client key", multiline=True, **shared),
    )


class HttpUpstreamForm(UpstreamForm):
    """A subclass declares the fields above, and one named as its kind's `url_member`.

    Viewers see only the URL's origin, in case a secret in its path looks like an ordinary word.
    """

    def adjust(self) -> None:
        super().adjust()
        kind = KINDS[self.kind]
        url = self.stored.get(kind.member, {}).get(kind.url_member)
        if url and self.page.user_role < Role.ADMINISTRATOR:
            self.initial[kind.url_member] = f"{URL(url).origin()}/…"

    def document(self) -> dict[str, Any]:
        document, member = super().document(), KINDS[self.kind].member
        if "tls" in self.stored.get(member, {}):
            document[member].setdefault("tls", None)
        return document

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        return str(URL(stored_url(upstream)).origin())
