"""Reads the `CONTEXTGW_` variables. A bad one is an error that names it and hides its value."""

import ipaddress
import os
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from gateways.core.key_file import create_key, read_key

T = TypeVar("T")
D = TypeVar("D")

LOOPBACK = r"localhost|::1|127(\.\d+){3}"
GROUP_NAME = r"[^,]+|[^,=]+=[^,]+(,[^,=]+=[^,]+)+"  # plain, or an LDAP name


def read(name: str, parse: Callable[[str], T], default: D) -> T | D:
    text = os.environ.get(f"CONTEXTGW_{name}", "").strip()
    return parsed(name, parse, text) if text else default


def parsed(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except (ValueError, OSError) as error:
        raise ImproperlyConfigured(f"CONTEXTGW_{name}: {error}") from None


def words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def switch(text: str) -> bool:
    if text.lower() not in {"1", "on", "true", "yes", "0", "off", "false", "no"}:
        raise ValueError("must be on or off")
    return text.lower() in {"1", "on", "true", "yes"}


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ValueError("must be a whole number above 0")
    return int(text)


def whole_number_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 0 < int(text) <= most:
            raise ValueError(f"must be a whole number from 1 to {most}")
        return int(text)

    return parse


def interval(text: str) -> int:
    """Seconds, where 0 means never."""
    return 0 if text == "0" else whole_number_up_to(365 * 86_400)(text)


def share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise ValueError("must be a number between 0 and 1, such as 0.4")
    return float(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return text.lower()

    return parse


def path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def paths(text: str) -> list[Path]:
    return [path(word) for word in words(text)]


def writable_directory(text: str) -> Path:
    directory = path(text)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        raise ValueError(f"{directory} is not writable")
    return directory


def url(text: str, *schemes: str) -> str:
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018 - raises for a port that is no number
    except ValueError:
        raise ValueError("is not a valid URL; percent-encode any password") from None
    if parts.scheme not in schemes:
        raise ValueError(f"must be a URL that starts with {':// or '.join(schemes)}://")
    return text


def http_url(text: str) -> str:
    return url(text, "http", "https")


def origin(text: str) -> str:
    parts = urlsplit(http_url(text))
    if not parts.hostname or parts.path.strip("/") or parts.query or "@" in parts.netloc:
        raise ValueError("must be an origin such as https://gateway.example.com, with no path")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def secure_url(text: str) -> str:
    parts = urlsplit(http_url(text))
    if not re.fullmatch(LOOPBACK if parts.scheme == "http" else ".+", parts.hostname or ""):
        raise ValueError("must be an https:// URL; http:// is for loopback only")
    return text


def audiences(text: str) -> list[str]:
    if "api://redis-iris" in words(text):
        raise ValueError("api://redis-iris is shared by other products; give the gateway its own")
    return words(text)


def role_mappings(text: str) -> list[tuple[str, str]]:
    """A claim's value may itself hold commas and equals signs, as an LDAP name does."""
    *entries, rest = re.split(r"=\s*(gateway_(?:user|viewer|admin))\s*(?:,|$)", text)
    values = [value.strip() for value in entries[::2]]
    if rest.strip() or not all(re.fullmatch(GROUP_NAME, value) for value in values):
        raise ValueError(
            "must be value=role,value=role; a role is gateway_user, gateway_viewer or gateway_admin"
        )
    return list(zip(values, entries[1::2], strict=True))


def postgresql(text: str) -> dict[str, Any]:
    return dict(environ.Env.db_url_config(url(text, "postgresql", "postgres")))


def redis_url(text: str) -> str:
    return url(text, "redis", "rediss", "unix")


def redis_cache(address: str) -> dict[str, Any]:
    return {
        "BACKEND": "django_redis.cache.RedisCache",
        "LOCATION": address,
        "KEY_PREFIX": "contextgw",
        "OPTIONS": {
            "SERIALIZER": "django_redis.serializers.json.JSONSerializer",
            "SOCKET_CONNECT_TIMEOUT": 2,
            "SOCKET_TIMEOUT": 2,
        },
    }


def redis_databases(text: str) -> dict[str, str]:
    databases: dict[str, str] = {}
    for entry in words(text):
        name, _, address = entry.partition("=")
        name = name.strip().lower()
        if not re.fullmatch(r"[a-z0-9-]{1,32}", name):
            raise ValueError("must be id=url,id=url; an id has 1-32 letters, digits or hyphens")
        if name in databases or name == "default":
            raise ValueError(f"the id {name} is already taken")
        databases[name] = redis_url(address.strip())
    return databases


def s3_storage(text: str) -> dict[str, Any]:
    parts = urlsplit(url(text, "s3"))
    options = dict(parse_qsl(parts.query))
    if not parts.hostname or options.keys() - {"endpoint_url", "region_name"}:
        raise ValueError("must be s3://[key:secret@]bucket[/prefix][?endpoint_url=&region_name=]")
    if parts.username:
        options |= {
            "access_key": unquote(parts.username),
            "secret_key": unquote(parts.password or ""),
        }
    return {
        "BACKEND": "storages.backends.s3.S3Storage",
        "OPTIONS": {"bucket_name": parts.hostname, "location": parts.path.strip("/"), **options},
    }


def networks(text: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [ipaddress.ip_network(word, strict=False) for word in words(text)]


def certificate_file(text: str) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path(text))
    except OSError:
        raise ValueError(f"{text} is not a readable file of PEM certificates") from None
    return path(text)


def stored_secret_key(file: Path, database: Path) -> str:
    """Empty if it is lost. Only `require_secret_key` can tell whether a new one will do."""
    try:
        return read_key(file) or ("" if database.exists() else create_key(file))
    except (OSError, UnicodeError) as error:
        raise ImproperlyConfigured(f"cannot use the secret key in {file}: {error}") from None
