import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from gateway_project.config_as_code.actions import apply_file
from gateway_project.config_as_code.plans import SIGNS, Plan
from gateway_project.config_as_code.yaml_io import MAX_BYTES, BadFile
from gateway_project.management.confirmation import confirm
from gateways.management.base import ACTOR, ProductCommand, content_of, find_tenant
from gateways.models import DEFAULT_TENANT


class Command(ProductCommand):
    help = "Make the configuration match a YAML file."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help="as `contextgw export` prints it; - is standard input")
        parser.add_argument("--dry-run", action="store_true", help="only print the plan")
        parser.add_argument("--prune", action="store_true", help="remove what the file leaves out")
        parser.add_argument("--yes", action="store_true", help="send variables without asking")
        parser.add_argument("--tenant", default=DEFAULT_TENANT, help="default: %(default)s")

    def handle(self, **options: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the locale
        path = Path("/dev/stdin" if options["file"] == "-" else options["file"])

        def approves(plan: Plan) -> bool:
            for line in steps_of(plan):
                print(line, flush=True)
            reads_variables = any(each.read for step in plan.steps for each in step.variables)
            if reads_variables and not (options["dry_run"] or options["yes"]):
                confirm("Send these variables?", input_is_taken=options["file"] == "-")
            return not options["dry_run"]

        try:
            plan = apply_file(
                find_tenant(options["tenant"]),
                content_of(path, MAX_BYTES),
                actor=ACTOR,
                prune=options["prune"],
                approves=approves,
                environment=os.environ,
            )
        except BadFile as bad:
            print(*bad.faults, sep="\n", file=sys.stderr)
            raise CommandError("nothing was changed") from None
        for note in plan.notes:
            print(f"Note, {note}")
        print(plan.summary if plan.applied else f"Dry run: {plan.summary}")


def steps_of(plan: Plan) -> Iterator[str]:
    for step in plan.steps:
        yield f"{SIGNS[step.action]} {step.title}"
        for each in step.differences:
            was = "" if step.action == "create" else f"{each.before or '(none)'} -> "
            yield f"    {each.pointer[1:]}: {was}{each.after or '(none)'}"
        yield from dict.fromkeys(f"    {variable}" for variable in step.variables)
