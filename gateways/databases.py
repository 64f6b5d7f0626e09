"""The registry of databases that a Gateway or an Upstream can be bound to."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings

from gateways.core.errors import Problem
from gateways.core.outbound.guard import is_loopback
from gateways.models import DEFAULT_DATABASE, Gateway, Tenant

if TYPE_CHECKING:
    from redis import Redis

UNREGISTERED = "No such database is registered."

# Apps that read users' own records add a function that lists the databases they read.
record_sources: list[Callable[[], Iterable[str]]] = []


def database_ids(tenant: Tenant) -> list[str]:
    return list(settings.GATEWAY_DATABASES) if tenant.is_operators else [DEFAULT_DATABASE]


def server_and_number(database_id: str) -> tuple[str, int, str]:
    """The host, port and database number, which two registry entries may share."""
    if not (url := settings.GATEWAY_DATABASES.get(database_id)):
        return (database_id, 0, "")
    parts = urlsplit(url)
    host, number = (parts.hostname, parts.path.strip("/")) if parts.hostname else (parts.path, "")
    number = parse_qs(parts.query).get("db", [number])[0].lstrip("0")
    return ("localhost" if is_loopback(host) else host, parts.port or 6379, number)


def holds_gateway_data(database_id: str) -> bool:
    bound = Gateway.objects.values_list("database_id", flat=True).distinct()
    return server_and_number(database_id) in map(server_and_number, [DEFAULT_DATABASE, *bound])


def holds_records(database_id: str) -> bool:
    sources = (each for list_ids in record_sources for each in list_ids())
    return server_and_number(database_id) in map(server_and_number, sources)


def redis_client(database_id: str) -> "Redis | None":
    """None for the local store, which needs no server."""
    if not settings.GATEWAY_DATABASES[database_id]:
        return None
    from django_redis import get_redis_connection

    client: Redis = get_redis_connection(database_id)
    return client


def evicts_keys(database_id: str) -> bool:
    """Whether the server may drop a live handle. Raises a 503 Problem if it cannot be asked."""
    client = redis_client(database_id)
    if client is None:
        return False
    from redis.exceptions import NoPermissionError, RedisError

    try:
        client.eval("return 1", 0)  # a store needs scripts
        memory: Any = client.info("memory")
    except NoPermissionError:  # such as the reader of a Surface's records
        return True
    except RedisError:
        raise Problem(503, "service-unavailable", "The database cannot be reached.") from None
    return bool(memory.get("maxmemory_policy", "noeviction") != "noeviction")
