"""Moves the secrets in stored URLs to the encrypted column, and erases the copies of them.

Every command loads this module, so its slow imports wait until there is an Upstream to migrate.
"""

from typing import Any

import msgspec
from django.db import migrations, transaction

from gateways.core.encryption import UnreadableSecrets, decrypt, encrypt
from upstreams.auth.url_secrets import encodings_of

# Errors that quote an Upstream, which may have repeated the URL that it was called at.
QUOTING_COLUMNS = [
    ("mcp_endpoint.LoggedCall", "error"),
    ("mcp_endpoint.UpstreamActivity", "error"),
    ("upstreams.CatalogCheck", "error"),
    ("upstreams.Catalog", "withheld_tools"),
    ("upstreams.PendingCatalog", "withheld_tools"),
]
SHORTEST_SECRET = 4


def encrypt_url_secrets(apps: Any, schema_editor: Any) -> None:
    moved: dict[str, set[str]] = {}
    with transaction.atomic():
        for upstream in apps.get_model("upstreams.Upstream").objects.filter(kind="MCP"):
            from upstreams.mcp.configuration import check_stored

            try:
                check_stored(upstream.settings)
                secrets = decrypt(upstream.sealed_secrets)
            except (msgspec.ValidationError, UnreadableSecrets):
                continue  # the right key may come back; saving its settings moves them too
            if "endpoint" not in upstream.settings:
                continue
            before = msgspec.json.encode(upstream.settings)
            found = move_from_endpoint(apps, upstream, secrets)
            found |= move_from_token_url(upstream.settings, secrets)
            if msgspec.json.encode(upstream.settings) != before:
                upstream.sealed_secrets = encrypt(secrets)
                upstream.save(update_fields=["settings", "sealed_secrets"])
                moved[upstream.pk] = found
        for label, column in QUOTING_COLUMNS:
            redact_column(apps.get_model(label), column, moved)
    erase_freed_space(schema_editor.connection)


def move_from_endpoint(apps: Any, upstream: Any, secrets: dict[str, str]) -> set[str]:
    from upstreams.auth import methods as url_methods
    from upstreams.auth.configuration import merge_url
    from upstreams.auth.oauth.account_settings import consent_digest

    settings, old_endpoint = upstream.settings, upstream.settings["endpoint"]
    settings |= merge_url("endpoint", settings, {})
    methods = url_methods.methods_of(settings)
    for method in methods:
        name, options = url_methods.url_secret_name(method), method.get(url_methods.QUERY)
        if name and (value := (options or method[url_methods.PLACEHOLDER]).pop("value", None)):
            secrets[name] = value
    # People's connections hold only for the endpoint that they were made for.
    for account_options in (
        method[url_methods.USER] for method in methods if url_methods.USER in method
    ):
        old, new = (
            consent_digest(address, account_options)
            for address in (
                old_endpoint,
                url_methods.full_address(settings["endpoint"], settings, secrets),
            )
        )
        for label in ("upstream_oauth.Connection", "upstream_oauth.Attempt"):
            apps.get_model(label).objects.filter(upstream=upstream, terms=old).update(terms=new)
    return encodings_of(
        *(
            url_methods.values_of(methods, m, secrets)
            for m in (url_methods.QUERY, url_methods.PLACEHOLDER)
        )
    )


def move_from_token_url(settings: dict[str, Any], secrets: dict[str, str]) -> set[str]:
    from upstreams.auth import methods as url_methods

    for method in url_methods.methods_of(settings):
        if options := method.get(url_methods.CLIENT_CREDENTIALS):
            url, query = url_methods.split_token_url(options["tokenUrl"])
            if query:
                client_secret = secrets.pop(url_methods.client_secret_name(options), "")
                options["tokenUrl"] = url
                secrets[url_methods.client_secret_name(options)] = client_secret
                secrets[url_methods.token_query_name(url)] = query
                return encodings_of({}, {"query": query})
    return set()


def redact_column(model: Any, column: str, moved: dict[str, set[str]]) -> None:
    rows = model.objects.filter(upstream_id__in=moved).exclude(**{column: ""})
    changed = [
        model(pk=pk, **{column: clean})
        for pk, upstream_id, value in rows.values_list("pk", "upstream_id", column).iterator()
        if (clean := redacted(value, moved[upstream_id])) != value
    ]
    model.objects.bulk_update(changed, [column], batch_size=500)


def redacted(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, list):
        return [tool | {"reason": redacted(tool["reason"], secrets)} for tool in value]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            value = value.replace(secret, "[redacted]")
    return value


def erase_freed_space(connection: Any) -> None:
    """Old versions of rows, those of deleted Upstreams too, stay in the files until then."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            cursor.execute("VACUUM FULL upstreams_upstream")


class Migration(migrations.Migration):
    atomic = False  # VACUUM cannot run in a transaction. Running it all again does no harm.
    dependencies = [
        ("mcp_endpoint", "0001_initial"),
        ("upstream_oauth", "0001_initial"),
        ("upstreams", "0002_handle_epochs_and_redaction_matches"),
    ]
    operations = [migrations.RunPython(encrypt_url_secrets)]
