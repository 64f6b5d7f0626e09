"""Brings the database up to date, safely when several processes start together."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.core.management import CommandError, call_command, load_command_class
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from gateways.secret_key import require_secret_key

ADVISORY_LOCK = 0x63_74_78_67_77  # "ctxgw"


@contextmanager
def unpooled_connection() -> Iterator[Any]:
    driver = connection.Database  # type: ignore[attr-defined]
    options = connection.get_connection_params()
    with connection.wrap_database_errors, driver.connect(**options, autocommit=True) as opened:
        yield opened


def check_postgresql() -> None:
    # The pool would retry in silence and then report only its own timeout.
    with unpooled_connection() as probe:
        encoding = probe.info.parameter_status("server_encoding")
    if encoding != "UTF8":  # one tool name that it cannot store would stall the call log
        raise CommandError(f"the database's encoding is {encoding}; create it with ENCODING 'UTF8'")


def has_pending_migrations() -> bool:
    if connection.vendor == "postgresql":
        check_postgresql()
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_migrated() -> None:
    if has_pending_migrations():
        raise CommandError("the database is not up to date; run `contextgw migrate` first")
    require_secret_key()


def prepare_database() -> None:
    """Migrate an embedded database, and require any other to be up to date."""
    if connection.vendor == "sqlite":
        migrate()
    else:
        require_migrated()


def migrate() -> None:
    if connection.vendor != "sqlite" and not has_pending_migrations():
        require_secret_key()
        return
    with migration_lock():
        require_secret_key()
        if has_pending_migrations():
            unlocked = load_command_class("django.core", "migrate")
            call_command(unlocked, verbosity=0, interactive=False, skip_checks=True)


@contextmanager
def migration_lock() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with (settings.DATA_DIR / "migrate.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    with unpooled_connection() as holder:  # closing it frees the lock whatever happened
        holder.execute("SELECT pg_advisory_lock(%s)", [ADVISORY_LOCK])
        yield
