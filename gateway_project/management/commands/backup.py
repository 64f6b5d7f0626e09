import os
import tempfile
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gateway_project.backups import write_backup
from gateways.management.base import ProductCommand


class Command(ProductCommand):
    help = "Write all records and stored files to one file. Servers may keep running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *, file: Path, **options: Any) -> None:
        if file.exists():
            raise CommandError(f"{file} exists already")
        try:
            # Named only once whole, and readable by its owner alone.
            with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                    manifest = write_backup(draft)
                    draft.flush()
                    os.fsync(draft.fileno())
                Path(draft.name).rename(file)
        except OSError as error:
            raise CommandError(f"cannot write {file}: {error.strerror or error}") from None
        rows = sum(table.rows for table in manifest.tables.values())
        key = settings.SECRET_KEY_FILE or "CONTEXTGW_SECRET_KEY"
        self.stdout.write(f"Wrote {rows:,} rows to {file}.")
        self.stdout.write(f"Keep {key} too: the backup's credentials are encrypted with it.")
