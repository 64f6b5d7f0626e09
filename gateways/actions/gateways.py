from typing import Any

from django.db.models import ProtectedError

from gateways.audit import record_change
from gateways.core.errors import InvalidData, Problem
from gateways.databases import UNREGISTERED, database_ids, evicts_keys, holds_records
from gateways.freshness import invalidating_transaction
from gateways.models import Gateway, Tenant, random_hex


def no_such_gateway() -> Problem:
    return Problem(404, "gateway-not-found", "There is no such Gateway.")


def find_gateway(tenant: Tenant, gateway_id: str) -> Gateway:
    try:
        return tenant.gateways.get(pk=gateway_id)
    except Gateway.DoesNotExist:
        raise no_such_gateway() from None


def draft_gateway(tenant: Tenant, **values: Any) -> Gateway:
    """A new Gateway, checked and not saved."""
    gateway = Gateway(tenant=tenant, **values)
    gateway.updated_at = gateway.created_at
    check_database(gateway, ["database_id"])
    try:
        check_fit_for_handles(gateway)
    except Problem:
        if "compression" in values:
            raise
        gateway.compression = False
    return gateway


def create_gateway(tenant: Tenant, *, actor: str, **values: Any) -> Gateway:
    gateway = draft_gateway(tenant, **values)
    with invalidating_transaction():
        gateway.save(force_insert=True)
        record_change(tenant, actor, "created", gateway)
    return gateway


def revise_gateway(gateway: Gateway, values: dict[str, Any]) -> list[str]:
    """Set and check the values without saving, and return the names of those that changed."""
    changed = gateway.assign(values)
    check_database(gateway, changed)
    if "compression" in changed or "database_id" in changed:
        check_fit_for_handles(gateway)
    return changed


def update_gateway(gateway: Gateway, revision: str, *, actor: str, **values: Any) -> Gateway:
    gateway = find_gateway(gateway.tenant, gateway.pk)
    gateway.require_revision(revision)
    changed = revise_gateway(gateway, values)
    with invalidating_transaction():
        current = find_gateway(gateway.tenant, gateway.pk)
        current.require_revision(revision)
        if changed:
            gateway.cache_epoch = current.cache_epoch  # a purge leaves the revision alone
            gateway.save_new_revision()
            record_change(gateway.tenant, actor, "changed", gateway, changed)
    return gateway


@invalidating_transaction()
def purge_cache(gateway: Gateway, *, actor: str) -> None:
    Gateway.objects.filter(pk=gateway.pk).update(cache_epoch=random_hex())
    record_change(gateway.tenant, actor, "purged cache", gateway)


@invalidating_transaction()
def delete_gateway(gateway: Gateway, revision: str, *, actor: str) -> None:
    find_gateway(gateway.tenant, gateway.pk).require_revision(revision)
    record_change(gateway.tenant, actor, "deleted", gateway)
    try:
        gateway.delete()
    except ProtectedError:
        raise Problem(409, "gateway-not-empty", "Delete the Gateway's Upstreams first.") from None


def check_database(gateway: Gateway, changed: list[str]) -> None:
    features = [name for name in ("cache", "compression") if getattr(gateway, name)]
    if gateway.database_id:
        relied_on = "database_id" in changed or any(name in changed for name in features)
        if relied_on and gateway.database_id not in database_ids(gateway.tenant):
            raise InvalidData({"/databaseId": UNREGISTERED})
        if relied_on and holds_records(gateway.database_id):
            raise InvalidData({"/databaseId": "A Context Surface reads its records from there."})
    elif features and "database_id" in changed:
        raise InvalidData({"/databaseId": "Turn cache and compression off to detach it."})
    elif features:
        raise InvalidData({f"/{name}": "The Gateway needs a database first." for name in features})


def check_fit_for_handles(gateway: Gateway) -> None:
    if gateway.compression and evicts_keys(gateway.database_id):
        fault = "The database must allow INFO, and its maxmemory-policy must be noeviction."
        raise InvalidData({"/compression": fault})
