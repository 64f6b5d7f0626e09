"""A whole deployment in one zip file, which restores onto SQLite or PostgreSQL alike.

`manifest.json` names the migrations that the rows fit, so a later release restores them into
that schema and then migrates. Each table is a file of JSON arrays; stored files follow.
"""

import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import msgspec
from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.core.management import CommandError
from django.core.management.color import no_style
from django.db import connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models import CharField, IntegerField, Model, TextField
from django.utils.crypto import salted_hmac

from gateways import VERSION
from gateways.core.bulk_insert import insert_rows
from gateways.models import Tenant
from gateways.reencryption import declare_key_lost
from gateways.schema_upgrade import migrate
from gateways.secret_key import require_secret_key

FORMAT = 1
BATCH_ROWS = 2000
STORED_AS_IN_JSON = (CharField, TextField, IntegerField)
# Rebuilt by themselves, or worthless later. Permissions are not used, and `migrate` numbers them.
EXCLUDED_MODELS = (
    "admin.",
    "auth.group",
    "auth.permission",
    "auth.user_",
    "axes.",
    "contenttypes.",
    "sessions.",
    "surfaces.entityindex",
    "surfaces.skippedrecord",
)
REMOVED_APP = "django_q"  # backups of version 0.1 name its migrations and tables


class Table(msgspec.Struct):
    columns: list[str]
    rows: int


class Manifest(msgspec.Struct):
    format: int
    version: str
    key_fingerprint: str
    migrations: list[tuple[str, str]]
    tables: dict[str, Table]


def fingerprint(secret_key: str) -> str:
    return salted_hmac("contextgw.backup", "", secret_key, algorithm="sha256").hexdigest()[:16]


def models_at(executor: MigrationExecutor, targets: list[tuple[str, str]]) -> dict[str, Any]:
    registry = executor.loader.project_state(targets).apps
    return {
        model._meta.label_lower: model
        for model in registry.get_models(include_auto_created=True)
        if not model._meta.proxy and not model._meta.label_lower.startswith(EXCLUDED_MODELS)
    }


def write_backup(file: IO[bytes]) -> Manifest:
    executor = MigrationExecutor(connection)
    leaves = executor.loader.graph.leaf_nodes()
    manifest = Manifest(FORMAT, VERSION, fingerprint(settings.SECRET_KEY), leaves, {})
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with snapshot():
            for label, model in models_at(executor, leaves).items():
                with archive.open(f"tables/{label}.jsonl", "w", force_zip64=True) as entry:
                    manifest.tables[label] = write_table(model, entry)
        # After the rows: files never change, and are there before a row names them.
        for name in stored_files(""):
            try:
                source = default_storage.open(name)
            except FileNotFoundError:
                continue  # swept meanwhile, so no row needs it
            with source, archive.open(f"files/{name}", "w", force_zip64=True) as entry:
                shutil.copyfileobj(source, entry)
        archive.writestr("manifest.json", msgspec.json.encode(manifest))
    return manifest


@contextmanager
def snapshot() -> Iterator[None]:
    """One moment's rows, read while the servers go on writing."""
    sqlite = connection.vendor == "sqlite"
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED" if sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def write_table(model: type[Model], entry: IO[bytes]) -> Table:
    table = Table([field.attname for field in model._meta.concrete_fields], 0)
    encoder = msgspec.json.Encoder()
    rows = model._base_manager.values_list(*table.columns).iterator(BATCH_ROWS)
    while batch := list(islice(rows, BATCH_ROWS)):
        entry.write(encoder.encode_lines(batch))
        table.rows += len(batch)
    return table


def stored_files(folder: str) -> Iterator[str]:
    try:
        folders, files = default_storage.listdir(folder)
    except FileNotFoundError:
        return
    yield from (folder + name for name in files)
    for name in folders:
        yield from stored_files(f"{folder}{name}/")


def restore_backup(archive: zipfile.ZipFile, *, any_key: bool) -> Manifest:
    manifest = msgspec.json.decode(archive.read("manifest.json"), type=Manifest)
    manifest.migrations = [each for each in manifest.migrations if each[0] != REMOVED_APP]
    manifest.tables = {
        label: table
        for label, table in manifest.tables.items()
        if not label.startswith(REMOVED_APP)
    }
    executor = MigrationExecutor(connection)
    require_secret_key()
    check_restorable(manifest, executor, any_key=any_key)
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    for name in archive.namelist():
        if (path := name.removeprefix("files/")) != name and not default_storage.exists(path):
            with archive.open(name) as entry:
                content = File(entry)
                content.size = archive.getinfo(name).file_size
                default_storage.save(path, content)
    executor.migrate(manifest.migrations)
    models = models_at(executor, manifest.migrations)
    with transaction.atomic(), connection.cursor() as cursor:
        for label, table in manifest.tables.items():
            with archive.open(f"tables/{label}.jsonl") as entry:
                load_table(models[label], table, entry)
        for statement in connection.ops.sequence_reset_sql(no_style(), list(models.values())):
            cursor.execute(statement)
        declare_key_lost()
    migrate()
    return manifest


def check_restorable(manifest: Manifest, executor: MigrationExecutor, *, any_key: bool) -> None:
    known = executor.loader.graph.nodes
    if manifest.format > FORMAT or any(target not in known for target in manifest.migrations):
        raise CommandError(f"the backup is from version {manifest.version}; upgrade this one first")
    if Tenant._meta.db_table in connection.introspection.table_names() and Tenant.objects.exists():
        raise CommandError("the database is in use; restore into an empty one")
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    if not any_key and manifest.key_fingerprint not in map(fingerprint, keys):
        raise CommandError(
            "the backup was made under another secret key: set it as CONTEXTGW_SECRET_KEY, or "
            "pass --without-secrets and enter every stored credential again"
        )


def load_table(model: type[Model], table: Table, entry: IO[bytes]) -> None:
    by_name: dict[str, Any] = {field.attname: field for field in model._meta.concrete_fields}
    fields, database = [by_name[name] for name in table.columns], connections["default"]
    converted = [each for each in enumerate(fields) if not isinstance(each[1], STORED_AS_IN_JSON)]

    def row(line: bytes) -> list[Any]:
        values = msgspec.json.decode(line, type=list)
        for position, field in converted:
            values[position] = field.get_db_prep_save(field.to_python(values[position]), database)
        return values

    insert_rows(model._meta.db_table, [field.column for field in fields], map(row, entry))
