from typing import Any

from django.core.management.commands import migrate

from gateways.management.base import ProductCommand
from gateways.schema_upgrade import migration_lock
from gateways.secret_key import require_secret_key


class Command(ProductCommand, migrate.Command):
    help = "Bring the database up to date. Several replicas may run it at once."
    prepares_database = False

    def handle(self, *arguments: Any, **options: Any) -> None:
        with migration_lock():
            require_secret_key()
            super().handle(*arguments, **options)
