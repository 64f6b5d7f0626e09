import sys
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser
from rest_framework.exceptions import ValidationError

from gateway_project.client_import.actions import ImportReport, import_servers
from gateway_project.client_import.disclosures import disclosures
from gateway_project.client_import.entries import HostAccess
from gateway_project.client_import.files import MAX_BYTES, project_of, read_file
from gateway_project.management.confirmation import confirm
from gateways.actions.gateways import find_gateway
from gateways.api.fields import Name
from gateways.management.base import ACTOR, ProductCommand, content_of, find_tenant
from gateways.models import DEFAULT_TENANT

CLAUDE_DESKTOP = "claude_desktop_config.json"  # which takes commands, and no URL


class Command(ProductCommand):
    help = "Make a Gateway of a Claude, Cursor or VS Code MCP configuration."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, help="such as .mcp.json or .vscode/mcp.json")
        target = parser.add_mutually_exclusive_group()
        target.add_argument("--name", default="Imported", help="of the new Gateway")
        target.add_argument("--gateway", metavar="ID", help="add to this Gateway instead")
        parser.add_argument("--tenant", default=DEFAULT_TENANT, help="default: %(default)s")
        parser.add_argument("--dry-run", action="store_true", help="only print the plan")
        parser.add_argument("--yes", action="store_true", help="go on without asking")
        parser.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="ID=VALUE",
            help="the value of a VS Code ${input:ID}",
        )

    def handle(self, **options: Any) -> None:
        path = options["file"].absolute()
        file = read_file(content_of(path, MAX_BYTES), project_of(path))
        tenant, gateway_id = find_tenant(options["tenant"]), options["gateway"]
        into = find_gateway(tenant, gateway_id) if gateway_id else valid_name(options["name"])
        host = HostAccess(path.parent, inputs_in(options["input"]))
        if plan := list(disclosures(file, host)):
            print(*plan, "", sep="\n", file=sys.stderr, flush=True)
        if options["dry_run"]:
            print("Dry run: nothing was imported.", file=sys.stderr)
            return
        if plan and not options["yes"]:
            confirm("Go on?")
        report = import_servers(tenant, file, actor=ACTOR, into=into, host=host)
        # Only the new entry goes to standard output, so that a script can take it from there.
        print(*explanation(report), sep="\n", file=sys.stderr, flush=True)
        if report.gateway is None:
            raise CommandError("nothing was imported")
        print(report.replacement(vs_code=file.is_vs_code, stdio_only=path.name == CLAUDE_DESKTOP))


def valid_name(name: str) -> str:
    try:
        return str(Name().run_validation(name))
    except ValidationError:
        raise CommandError("--name takes 1 to 128 characters on one line") from None


def inputs_in(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise CommandError("--input takes ID=VALUE")
    return dict(pair.split("=", 1) for pair in pairs)


def explanation(report: ImportReport) -> list[str]:
    width = min(30, max(len(result.name) for result in report.results))
    lines = [f"  {result.name:<{width}}  {result.summary}" for result in report.results]
    if report.gateway is None:
        return lines
    lines.insert(0, f"Gateway {report.gateway.name} ({report.gateway.id})")
    if report.has_stdio:
        lines += [
            "",
            "The stdio servers will run on the gateway's host under one identity: whoever calls",
            "them acts as the user that runs the gateway, with its files",
            f"and the credentials in {settings.STDIO_SERVERS}.",
        ]
    lines += ["", "This entry replaces the imported ones in your client. Its key is shown once."]
    if report.to_keep:
        lines.append(f"It does not replace: {', '.join(report.to_keep)}.")
    return [*lines, ""]
