from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError, OperationalError, connection

from gateways.core.errors import InvalidData, Problem
from gateways.models import Tenant
from gateways.schema_upgrade import prepare_database

ACTOR = "command line"


class ProductCommand(BaseCommand):
    """Reports a refusal or an unreachable database in one line."""

    requires_system_checks = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }
    prepares_database = True

    def execute(self, *arguments: Any, **options: Any) -> Any:
        embedded = connection.vendor == "sqlite"
        try:
            if self.prepares_database:
                prepare_database()
            return super().execute(*arguments, **options)
        except InvalidData as invalid:
            # A JSON Pointer means nothing on a command line.
            faults = (f"{place.lstrip('/')}: {fault}" for place, fault in invalid.faults.items())
            raise CommandError(" ".join(faults)) from None
        except Problem as problem:
            raise CommandError(problem.detail) from None
        except OperationalError as error:
            setting = f"DATA_DIR ({settings.DATA_DIR})" if embedded else "DATABASE_URL"
            cause = str(error).partition("\n")[0]
            raise CommandError(f"CONTEXTGW_{setting}: cannot use the database: {cause}") from None
        except DatabaseError as error:
            # SQLite's driver keeps the base class for a file that it cannot make sense of.
            if not embedded or type(error) is not DatabaseError:
                raise
            file = connection.settings_dict["NAME"]
            raise CommandError(
                f"{file} is damaged ({error}); move it away and restore a backup"
            ) from None


def content_of(path: Path, limit: int) -> bytes:
    """At most one byte over the limit, which is enough to refuse it."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None


def find_tenant(name: str) -> Tenant:
    try:
        return Tenant.objects.get(name=name)
    except Tenant.DoesNotExist:
        raise CommandError(f"there is no tenant {name}; see `contextgw tenant list`") from None
