"""What `contextgw doctor` checks. Each check yields findings, and says what to do about them."""

import asyncio
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages
from django.db import connection
from django.template.defaultfilters import pluralize

from gateways.core.encryption import configured_keys
from gateways.core.errors import Problem
from gateways.core.outbound.guard import is_loopback
from gateways.core.stores import Quota, Store, StoreError, get_store
from gateways.core.stores.local import LocalStore
from gateways.core.stores.sqlite_file import Damaged, verify_integrity
from gateways.databases import redis_client
from gateways.models import Gateway, Tenant
from gateways.reencryption import under_other_keys
from gateways.schema_upgrade import has_pending_migrations, migrate
from gateways.secret_key import require_secret_key
from upstreams.catalog.discovery import discover_catalog
from upstreams.mcp.transports.stdio.sandbox import Unavailable, bubblewrap
from upstreams.mcp.transports.stdio.servers import entries, wants_sandbox
from upstreams.models import Upstream


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "FAILED"]
    text: str


Findings = Iterator[Finding]

# Its own pool, which is never full however full the others are.
PROBES = Quota("doctor", max_bytes=2**20, memory_share=0.01, evicts=True)


def database() -> Findings:
    if connection.vendor == "sqlite":
        file = connection.settings_dict["NAME"]
        try:
            verify_integrity(partial(sqlite3.connect, file))
        except Damaged as damage:
            yield Finding("FAILED", f"{file} is damaged ({damage}); restore a backup")
            return
        if has_pending_migrations():
            migrate()  # as every command does when embedded
    if has_pending_migrations():
        yield Finding("FAILED", "not migrated; run `contextgw migrate` or `contextgw serve`")
        return
    Tenant.objects.filter(pk=0).update(suspended=False)  # changes nothing, but needs the right to
    yield Finding("ok", f"{connection.display_name}, up to date")
    if connection.vendor == "postgresql" and not settings.REDIS_URL:
        yield Finding("warning", "without CONTEXTGW_REDIS_URL, run only one replica")


def store(database_id: str) -> Findings:
    target = get_store(database_id)
    if isinstance(target, LocalStore):
        try:
            target.verify()
        except Damaged as damage:
            yield Finding(
                "FAILED",
                f"{target.file.path} is damaged ({damage}); delete it, or restart the server",
            )
            return
    try:
        intact = asyncio.run(round_trip(target))
    except StoreError as error:
        yield Finding("FAILED", f"cannot hold a result: {error.__cause__ or error}")
        return
    if not intact:
        yield Finding("FAILED", "an entry came back changed")
    elif isinstance(target, LocalStore):
        yield Finding("ok", "the local store")
    else:
        yield from redis_settings(database_id)


async def round_trip(target: Store) -> bool:
    key = secrets.token_hex(8)
    await target.put(PROBES, key, b"probe", owner="doctor", ttl_seconds=60)
    return await target.get(PROBES, key) == b"probe" and await target.delete(PROBES, key)


def redis_settings(database_id: str) -> Findings:
    client: Any = redis_client(database_id)
    info = client.info()
    version = str(info.get("valkey_version") or info["redis_version"])
    if int(version.partition(".")[0]) < 7:
        yield Finding("FAILED", f"version {version}; 7 or later is needed")
    else:
        yield Finding("ok", f"version {version}")
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        yield Finding("warning", f"maxmemory-policy is {policy}; handles need noeviction")


def other_redis(database_id: str) -> Findings:
    """One that is no Gateway's store. A Surface's reader may not be allowed INFO."""
    client: Any = redis_client(database_id)
    client.ping()
    yield Finding("ok", "answers")


def file_storage() -> Findings:
    storage = storages["default"]
    name = storage.save(f"doctor-{secrets.token_hex(8)}", ContentFile(b"probe"))
    try:
        with storage.open(name) as file:
            intact = file.read() == b"probe"
    finally:
        storage.delete(name)
    yield Finding("ok", "writable") if intact else Finding("FAILED", "a file came back changed")
    if connection.vendor == "postgresql" and isinstance(storage, FileSystemStorage):
        yield Finding("warning", "replicas need CONTEXTGW_STORAGE_URL, or one shared directory")


def stored_secrets() -> Findings:
    require_secret_key()
    others = list(under_other_keys())
    if unreadable := [str(sealed) for sealed in others if not sealed.readable]:
        names = ", ".join(dict.fromkeys(unreadable[:5]))
        yield Finding("FAILED", f"no configured secret key opens {len(unreadable)}: {names}")
    elif others:
        yield Finding("warning", f"{len(others)} under an old key; run `contextgw reencrypt`")
    else:
        yield Finding("ok", "all under the current key")


def secret_key() -> Findings:
    if not configured_keys(fallbacks=False):
        yield Finding("warning", f"{settings.SECRET_KEY_FILE} is missing or empty")
    elif len(settings.SECRET_KEY) < 32:
        yield Finding("warning", "under 32 characters, so it may be guessed; replace it")
    else:
        yield Finding("ok", "long enough")


def public_url() -> Findings:
    url = urlsplit(settings.PUBLIC_URL)
    if url.scheme == "https" or is_loopback(url.hostname or ""):
        yield Finding("ok", settings.PUBLIC_URL)
    else:
        yield Finding("warning", f"{settings.PUBLIC_URL} carries keys without TLS")


def git() -> Findings:
    found = shutil.which("git")
    yield Finding("ok", found) if found else Finding("warning", "not found; repos need it")


def stdio_sandbox() -> Findings:
    servers = entries()
    exposure = "can read the data directory and the gateway's environment"
    try:
        program = bubblewrap()[0]
    except Unavailable as cause:
        if servers:
            yield Finding("warning", f"{cause}, so stdio servers {exposure}")
        else:
            yield Finding("ok", f"there are no stdio servers; {cause}")
        return
    yield Finding("ok", program)
    if exempt := [name for name, entry in servers.items() if not wants_sandbox(entry)]:
        yield Finding("warning", f"turned off for {', '.join(exempt)}, which {exposure}")


def gateways() -> Findings:
    lost = Gateway.objects.exclude(database_id__in=["", *settings.GATEWAY_DATABASES])
    for gateway in lost:
        yield Finding("FAILED", f"{gateway}: {gateway.database_id} is not in CONTEXTGW_DATABASES")
    if not lost:
        yield Finding("ok", f"{Gateway.objects.count():,}")


def upstream_answers(upstream: Upstream) -> Findings:
    try:
        catalog = discover_catalog(upstream)
    except Problem as problem:
        yield Finding("FAILED", problem.detail)
        return
    yield Finding("ok", f"{catalog.tool_count:,} tool{pluralize(catalog.tool_count)}")
    if not upstream.active_catalog:
        yield Finding("warning", "it answers now but has no catalog; refresh it")
    for tool in catalog.withheld_tools:
        yield Finding("warning", f"{tool['name']} is withheld. {tool['reason']}")


def findings_of(check: Callable[[], Findings]) -> list[Finding]:
    try:
        return list(check())
    except Exception as error:  # whatever a driver raises is the finding
        return [Finding("FAILED", str(error).partition("\n")[0] or type(error).__name__)]
