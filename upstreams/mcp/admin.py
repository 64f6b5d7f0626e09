"""The form of the kind MCP."""

import contextlib
from typing import Any

from yarl import URL

from gateways.console import fields, ui
from gateways.console.forms import DocumentForm
from gateways.console.roles import Role
from upstreams.admin.base import UpstreamForm, kind_form
from upstreams.mcp.documents import METHOD_KINDS, SESSIONS, TRANSPORTS
from upstreams.mcp.transports.stdio.sandbox import why_not_sandboxed
from upstreams.mcp.transports.stdio.servers import BadEntry, entries
from upstreams.models import Upstream

TLS = "Private certificates"
OVER_HTTP = ("transport", "streamable-http", "sse")
AS_ONE, AS_EACH = ("kind", "OAUTH2_CLIENT_CREDENTIALS"), ("kind", "OAUTH2_USER")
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
    token_url = fields.Line("/oauth2ClientCredentials/tokenUrl", "Token URL", when=AS_ONE)
    client = fields.Line("/oauth2ClientCredentials/clientId", "Client ID", when=AS_ONE)
    secret = fields.Secret("/oauth2ClientCredentials/clientSecret", "Client secret", when=AS_ONE)
    scopes = Scopes("/oauth2ClientCredentials/scopes", "Scopes", when=AS_ONE)
    user_client = fields.Line(
        "/oauth2User/clientId", "Client ID", placeholder="Blank registers one", when=AS_EACH
    )
    user_secret = fields.Secret("/oauth2User/clientSecret", "Client secret", when=AS_EACH)
    user_scopes = Scopes(
        "/oauth2User/scopes", "Scopes", placeholder="Blank asks the server", when=AS_EACH
    )

    def adjust(self) -> None:
        for field in self.fields.values():
            if self.stored and isinstance(field, fields.Secret):
                field.widget.attrs["placeholder"] = fields.BLANK_KEEPS_STORED

    def document(self) -> dict[str, Any]:
        method = super().document()
        own = (member for member, kind in METHOD_KINDS.items() if kind == method.get("kind"))
        return {"kind": method.get("kind")} | {member: method.get(member, {}) for member in own}


@kind_form
class McpForm(UpstreamForm):
    kind = "MCP"
    label = "MCP server"
    icon = "dns"
    summary = "Any server that speaks MCP."

    transport = fields.Select(
        "/mcp/transport", "Transport", initial="streamable-http", required=True
    )
    server = fields.Select(
        "/mcp/server",
        "stdio server",
        "An entry of the operator's file of stdio servers. It runs on the gateway's host, under "
        "one identity for all callers.",
        when=("transport", "stdio"),
    )
    endpoint = fields.Line(
        "/mcp/endpoint",
        "Server URL",
        "A secret in it is moved to the credentials.",
        placeholder="https://example.com/mcp",
        when=OVER_HTTP,
    )
    sessions = fields.Select(
        "/mcp/sessions",
        "Sessions",
        "A server may keep state in a session or a process, such as a browser's open pages. With "
        "one for each caller, no key or person sees another's. Share one only if the server keeps "
        "no such state, or cannot run twice: callers then see whatever the others left there.",
        choices=SESSIONS,
        initial="PER_CALLER",
    )
    credentials = fields.Rows(
        "/mcp/authentication/methods",
        "Credentials",
        "Stored encrypted. Agents never see them, and neither does this console.",
        form=CredentialForm,
        add="Add a credential",
        when=OVER_HTTP,
    )
    authority = fields.Paragraph(
        "/mcp/tls/caCertificate",
        "Certificate authority",
        "In PEM form, if a private authority signed the server's certificate.",
        section=TLS,
        when=OVER_HTTP,
        clears="",
    )
    certificate = fields.Paragraph(
        "/mcp/tls/clientCertificate",
        "Client certificate",
        "In PEM form, if the server asks for one.",
        section=TLS,
        when=OVER_HTTP,
        clears="",
    )
    client_key = fields.Secret(
        "/mcp/tls/clientKey", "Client key", multiline=True, section=TLS, when=OVER_HTTP
    )

    def adjust(self) -> None:
        super().adjust()
        endpoint = self.stored.get("mcp", {}).get("endpoint")
        if endpoint and self.page.user_role < Role.ADMINISTRATOR:
            self.initial["endpoint"] = f"{origin_of(endpoint)}/…"
        transports, names = dict(TRANSPORTS), []
        if self.page.tenant.is_operators:
            with contextlib.suppress(BadEntry):  # saving says what is wrong with the file
                names = list(entries())
        else:
            del transports["stdio"]
        if stored := self.stored.get("mcp", {}).get("server"):
            names.append(stored)
        self.offer("transport", transports.items())
        self.offer("server", [(name, name) for name in dict.fromkeys(names)])

    def document(self) -> dict[str, Any]:
        document = super().document()
        if "tls" in self.stored.get("mcp", {}):
            document["mcp"].setdefault("tls", None)
        return document

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        endpoint = upstream.settings.get("endpoint")
        return origin_of(endpoint) if endpoint else f"stdio: {upstream.settings['server']}"

    @classmethod
    def facts(cls, upstream: Upstream) -> dict[str, Any]:
        facts = {"Address": ui.code(cls.location(upstream))}
        if name := upstream.settings.get("server"):
            with contextlib.suppress(BadEntry):  # nothing can be started then
                facts["Sandbox"] = sandbox_state(entries().get(name))
        return facts


def sandbox_state(entry: object) -> str:
    if cause := why_not_sandboxed(entry):
        detail = f"It can read the data directory and the gateway's environment: {cause}."
        return ui.stacked(ui.badge("Not sandboxed", "warning"), detail)
    detail = "It sees neither the data directory nor the gateway's processes."
    return ui.stacked(ui.badge("Sandboxed", "good"), detail)


def origin_of(endpoint: str) -> str:
    """All that a viewer sees of it, in case a secret in its path looks like an ordinary word."""
    return str(URL(endpoint).origin())
