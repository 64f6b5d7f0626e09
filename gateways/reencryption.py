"""Moves stored secrets to the current secret key. Encrypted columns are named `sealed_…`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.db import connection, transaction
from django.db.models import Model

from gateways.core.encryption import (
    KEY_LOST,
    can_decrypt,
    configured_keys,
    decrypt,
    encrypt,
    is_under_current_key,
    should_be_decryptable,
)
from gateways.freshness import invalidating_transaction


@dataclass(frozen=True)
class EncryptedValue:
    model: type[Model]
    pk: Any
    column: str
    text: str

    def __str__(self) -> str:
        return f"{self.model._meta.verbose_name} {self.pk}"

    @property
    def readable(self) -> bool:
        return can_decrypt(self.text, configured_keys())

    def replace_with(self, text: str) -> int:
        """Update the row only if unchanged, since a token may have been refreshed meanwhile."""
        row = self.model._base_manager.filter(pk=self.pk, **{self.column: self.text})
        return row.update(**{self.column: text})


def stored_secrets() -> Iterator[EncryptedValue]:
    """Every encrypted value in the database, even one that is not yet migrated."""
    tables = connection.introspection.table_names()
    for model in apps.get_models():
        names = [one.name for one in model._meta.concrete_fields if one.name.startswith("sealed_")]
        if names and model._meta.db_table in tables and not model._meta.proxy:
            for name in sorted(_columns_of(model).intersection(names)):
                rows = model._base_manager.exclude(**{name: ""}).order_by().values_list("pk", name)
                yield from (EncryptedValue(model, pk, name, text) for pk, text in rows if text)


def _columns_of(model: type[Model]) -> set[str]:
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {connection.ops.quote_name(model._meta.db_table)} LIMIT 0")
        return {column[0] for column in cursor.description}


def under_other_keys() -> Iterator[EncryptedValue]:
    return (secret for secret in stored_secrets() if not is_under_current_key(secret.text))


@transaction.atomic
def declare_key_lost() -> None:
    """Mark the secrets that no configured key decrypts, so that they no longer prevent a start."""
    for secret in stored_secrets():
        if should_be_decryptable(secret.text) and not secret.readable:
            secret.replace_with(KEY_LOST + secret.text)


@invalidating_transaction()
def reencrypt() -> tuple[int, list[EncryptedValue]]:
    """Returns how many were moved, and those that no configured key decrypts."""
    moved, unreadable = 0, []
    for secret in under_other_keys():
        if secret.readable:
            moved += secret.replace_with(encrypt(decrypt(secret.text)))
        else:
            unreadable.append(secret)
    return moved, unreadable
