"""The console's import page. It takes no command and reads nothing of the host."""

from typing import Any

from django.http.response import HttpResponseBase

from gateway_project.client_import.actions import EntryResult, import_servers
from gateway_project.client_import.files import read_file
from gateways.actions.gateways import find_gateway
from gateways.api.fields import Document, Name, Text
from gateways.console import fields, ui
from gateways.console.form_pages import FormPage
from gateways.console.forms import DocumentForm
from gateways.console.site import page, url_of
from gateways.core.errors import InvalidData

NEW = "new"


class ImportRequest(Document):
    file = Text()
    gateway = Text()
    name = Name(required=False)


class ImportForm(DocumentForm):
    problem_places = {"unusable-file": "/file"}

    file = fields.Secret(
        "/file",
        "Configuration",
        "Paste all of .mcp.json, .cursor/mcp.json, .vscode/mcp.json or the like.",
        multiline=True,
        strip=False,
        required=True,
    )
    gateway = fields.Select("/gateway", "Add the servers to", required=True)
    name = fields.Line("/name", "Name", initial="Imported", when=("gateway", NEW), required=True)

    def adjust(self) -> None:
        self.set_choices("gateway", [(NEW, "A new Gateway"), *self.page.gateway_choices])
        self.fields["file"].widget.attrs |= {"rows": 14, "class": "mono", "spellcheck": "false"}


@page("gateways/import/", "gateway-import", icon="upload")
class ImportPage(FormPage):
    section = "gateways"
    title = "Import a client's servers"
    intro = (
        "Turns the MCP configuration of Claude, Cursor or VS Code into a Gateway. "
        "stdio servers need contextgw import on the gateway's host."
    )
    form_class = ImportForm
    request_document = ImportRequest
    submit = "Import"

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        file = read_file(values["file"].encode())
        is_new = values["gateway"] == NEW
        into = values["name"] if is_new else find_gateway(self.tenant, values["gateway"])
        report = import_servers(self.tenant, file, actor=self.actor, into=into)
        if report.gateway is None:
            reasons = " ".join(f"{result.name}: {result.problem}" for result in report.results)
            raise InvalidData({"/file": f"Nothing could be imported. {reasons}"})
        kept = f"It does not replace: {', '.join(report.to_keep)}." if report.to_keep else ""
        return self.show_secret(
            f"Gateway {report.gateway} is ready",
            report.token,
            url_of(report.gateway),
            ui.card("Servers", ui.table(["Entry", "State", "Outcome"], map(row, report.results))),
            ui.card(
                "Your client's new entry",
                ui.code_block(report.replacement(vs_code=file.is_vs_code)),
                note=f"It replaces the imported ones, and holds the key above. {kept}",
            ),
        )


def row(result: EntryResult) -> list[str]:
    if result.upstream is None:
        return [result.name, ui.badge("Not imported", "bad"), result.problem]
    state = ui.badge("No tools", "warning") if result.problem else ui.badge("Ready", "good")
    return [ui.record(result.upstream), state, result.summary]
