"""The form of the kind MCP."""

import contextlib
from typing import Any

from gateways.console import fields, ui
from upstreams.auth.forms import HttpUpstreamForm, credentials_field, tls_fields
from upstreams.mcp.documents import SESSIONS, TRANSPORTS
from upstreams.mcp.transports.stdio.sandbox import why_not_sandboxed
from upstreams.mcp.transports.stdio.servers import BadEntry, entries
from upstreams.models import Upstream

OVER_HTTP = ("transport", "streamable-http", "sse")


class McpForm(HttpUpstreamForm):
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
    credentials = credentials_field("mcp", when=OVER_HTTP)
    authority, certificate, client_key = tls_fields("mcp", when=OVER_HTTP)

    def adjust(self) -> None:
        super().adjust()
        transports, names = dict(TRANSPORTS), []
        if self.page.tenant.is_operators:
            with contextlib.suppress(BadEntry):  # saving says what is wrong with the file
                names = list(entries())
        else:
            del transports["stdio"]
        if stored := self.stored.get("mcp", {}).get("server"):
            names.append(stored)
        self.set_choices("transport", transports.items())
        self.set_choices("server", [(name, name) for name in dict.fromkeys(names)])

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        name = upstream.settings.get("server")
        return f"stdio: {name}" if name else super().location(upstream)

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
