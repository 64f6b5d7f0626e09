from typing import Any

from django.core.management.base import CommandError, CommandParser

from gateways.actions.tenants import create_admin_token, revoke_admin_token
from gateways.management.base import ACTOR, ProductCommand, find_tenant
from gateways.models import DEFAULT_TENANT


class Command(ProductCommand):
    help = "Create, list or revoke admin tokens for the REST API."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        for verb, description in {
            "create": "create a token and print it, this once",
            "list": "list the tokens' names",
            "revoke": "refuse a token from the next request on",
        }.items():
            command = verbs.add_parser(verb, help=description, description=description)
            command.add_argument("--tenant", default=DEFAULT_TENANT, help="default: %(default)s")
            if verb != "list":
                command.add_argument("name", help="who or what uses it, such as laptop")

    def handle(self, *, verb: str, name: str = "", **options: Any) -> None:
        tenant = find_tenant(options["tenant"])
        if verb == "create":
            self.stdout.write(create_admin_token(tenant, name, actor=ACTOR))
        elif verb == "list":
            for token in tenant.admin_tokens.order_by("name"):
                self.stdout.write(f"{token}\tcreated {token.created_at:%Y-%m-%d}")
        elif found := tenant.admin_tokens.filter(name=name).first():
            revoke_admin_token(found, actor=ACTOR)
            self.stdout.write(f"Revoked {name}.")
        else:
            raise CommandError(f"tenant {tenant} has no admin token named {name}")
