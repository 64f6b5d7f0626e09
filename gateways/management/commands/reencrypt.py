from typing import Any

from django.core.management.base import CommandError, CommandParser

from gateways.management.base import ProductCommand
from gateways.reencryption import declare_key_lost, reencrypt
from gateways.schema_upgrade import prepare_database


class Command(ProductCommand):
    help = "Encrypt stored secrets again under the current secret key."
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--key-is-lost",
            action="store_true",
            help="go on without the secrets that no configured key opens",
        )

    def handle(self, *, key_is_lost: bool, **options: Any) -> None:
        if key_is_lost:
            declare_key_lost()
        prepare_database()
        moved, unreadable = reencrypt()
        self.stdout.write(f"Moved {moved} to the current key.")
        names = ", ".join(dict.fromkeys(map(str, unreadable)))
        if unreadable and key_is_lost:
            self.stdout.write(f"Enter the credentials of these again: {names}")
            return
        if unreadable:
            raise CommandError(f"no key in CONTEXTGW_SECRET_KEY_FALLBACKS opens those of: {names}")
        self.stdout.write("Nothing stored needs CONTEXTGW_SECRET_KEY_FALLBACKS any more.")
