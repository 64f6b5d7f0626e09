"""Expiring byte storage for cached results and handles: one store per Gateway database."""

import logging
import sqlite3
from functools import cache

from django.conf import settings

from gateways.core.stores.base import Quota, Store, StoreError, StoreRefusal
from gateways.core.stores.local import LocalStore

__all__ = ["Quota", "Store", "StoreError", "StoreRefusal", "get_store", "recover_local_store"]

logger = logging.getLogger(__name__)


@cache
def get_store(database_id: str) -> Store:
    if database_id not in settings.GATEWAY_DATABASES:
        raise StoreError(f"the database {database_id!r} is not registered")
    if settings.GATEWAY_DATABASES[database_id] is None:
        return LocalStore(settings.DATA_DIR / "store.sqlite3")

    from django_redis import get_redis_connection

    from gateways.core.stores.redis import RedisStore

    return RedisStore(get_redis_connection(database_id))


def recover_local_store() -> None:
    """Replace the local store if any part of it is damaged. Calls can do without one."""
    if not settings.REDIS_URL and isinstance(store := get_store("default"), LocalStore):
        try:
            store.file.with_recovery(store.verify)
        except (sqlite3.Error, OSError) as error:
            logger.warning(
                "Cannot use %s, so no result is held or cached: %s", store.file.path, error
            )
