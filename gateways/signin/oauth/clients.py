"""MCP clients, known by registration or by a metadata document.

Anyone may register, so nothing is stored: a client's id holds its metadata, signed.
"""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from asgiref.sync import async_to_sync
from authlib.common.security import is_secure_transport
from authlib.oauth2.rfc6749 import ClientMixin
from msgspec import Meta, Struct

from gateways.core.outbound.fetch import fetch_json
from gateways.core.outbound.guard import is_loopback
from gateways.models import Tenant, token_digest
from gateways.signin.issued_tokens import read_token, sign_token
from gateways.signin.resource_metadata import SCOPE

ID_PREFIX, SECRET_PREFIX = "cgwclient_", "cgwsecret_"
AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]
GRANT_TYPES = ["authorization_code", "refresh_token"]
MAX_REDIRECT_CHARACTERS = 1000  # all of a client's together
MAX_DOCUMENT_BYTES = 2**16
MAX_NAME = 80
DOCUMENT_URL = re.compile(r"https://[A-Za-z0-9.:\[\]-]{1,260}/[!$-\[\]-~]{1,700}")
URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:/[!$-\[\]-~]+")  # no fragment, space or backslash
FORBIDDEN_SCHEMES = {"about", "blob", "data", "file", "ftp", "javascript", "vbscript", "ws", "wss"}
# Anyone may choose the document's URL, so it is fetched without access to private addresses.
UNTRUSTED = Tenant(name="")


class BadClient(Exception):
    def __init__(self, message: str, error: str = "invalid_client_metadata") -> None:
        super().__init__(message)
        self.error = error


class Metadata(Struct):
    redirect_uris: Annotated[list[str], Meta(min_length=1)]
    client_name: str | None = None
    token_endpoint_auth_method: str | None = None
    token_endpoint_auth_methods_supported: list[str] = []

    @classmethod
    def of(cls, document: Any) -> "Metadata":
        try:
            metadata = msgspec.convert(document, cls)
        except msgspec.ValidationError as error:
            raise BadClient(str(error)) from None
        if not all(map(is_safe_redirect, metadata.redirect_uris)):
            rule = "Each redirect URI must be https, http on loopback, or an app's own scheme."
            raise BadClient(rule, "invalid_redirect_uri")
        if sum(map(len, metadata.redirect_uris)) > MAX_REDIRECT_CHARACTERS:
            rule = f"The redirect URIs may have {MAX_REDIRECT_CHARACTERS} characters in all."
            raise BadClient(rule, "invalid_redirect_uri")
        return metadata

    @property
    def name(self) -> str:
        printable = "".join(filter(str.isprintable, (self.client_name or "")[:MAX_NAME]))
        return printable.strip() or "An unnamed client"


def is_safe_redirect(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        parts.port  # noqa: B018 - raises for a port that is no number
    except ValueError:
        return False
    if not URI.fullmatch(uri) or "@" in parts.netloc:
        return False
    is_web = parts.scheme in ("http", "https")
    return is_secure_transport(uri) if is_web else parts.scheme not in FORBIDDEN_SCHEMES


def without_loopback_port(uri: str) -> str:
    """A program on the person's computer listens on whichever port is free (RFC 8252)."""
    parts = urlsplit(uri)
    if parts.scheme == "http" and is_loopback(parts.hostname or ""):
        return parts._replace(netloc=parts.hostname or "").geturl()
    return uri


@dataclass(frozen=True)
class Client(ClientMixin):
    id: str
    name: str = ""
    redirect_uris: tuple[str, ...] = ()
    has_secret: bool = False

    @property
    def publisher(self) -> str | None:
        """The host that serves the client's metadata document, if it has one."""
        return urlsplit(self.id).hostname

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        return self.redirect_uris[0] if len(self.redirect_uris) == 1 else None

    def get_allowed_scope(self, scope: str | None) -> str:
        return SCOPE

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        known = map(without_loopback_port, self.redirect_uris)
        return is_safe_redirect(redirect_uri) and without_loopback_port(redirect_uri) in known

    def check_client_secret(self, client_secret: str) -> bool:
        return read_token(SECRET_PREFIX, client_secret) == [token_digest(self.id)]

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return self.has_secret == (method != "none")

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type in GRANT_TYPES


def register(document: Any) -> dict[str, Any]:
    """Register a client, and return the response document (RFC 7591)."""
    metadata = Metadata.of(document)
    method = metadata.token_endpoint_auth_method or "client_secret_basic"
    if method not in AUTH_METHODS:
        raise BadClient(f"token_endpoint_auth_method must be one of {', '.join(AUTH_METHODS)}.")
    has_secret, nonce = method != "none", secrets.token_hex(8)
    client_id = sign_token(ID_PREFIX, metadata.name, metadata.redirect_uris, has_secret, nonce)
    secret = {
        "client_secret": sign_token(SECRET_PREFIX, token_digest(client_id)),
        "client_secret_expires_at": 0,
    }
    return {
        "client_id": client_id,
        "client_id_issued_at": int(time.time()),
        "client_name": metadata.name,
        "redirect_uris": metadata.redirect_uris,
        "token_endpoint_auth_method": method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        **(secret if has_secret else {}),
    }


def client_from_id(client_id: str) -> Client | None:
    """The client as far as its id describes it, which is enough once a code is bound to it."""
    if DOCUMENT_URL.fullmatch(client_id):
        return Client(client_id)
    if registered := read_token(ID_PREFIX, client_id):
        name, redirect_uris, has_secret, _ = registered
        return Client(client_id, name, tuple(redirect_uris), has_secret)
    return None


def fetch_client(url: str) -> Client:
    """Read a client ID metadata document. Raises FetchFailed or BadClient."""
    document = async_to_sync(fetch_json)(url, UNTRUSTED, limit=MAX_DOCUMENT_BYTES)
    if document.get("client_id") != url:
        raise BadClient("Its client_id is not the document's own URL.")
    metadata = Metadata.of(document)
    preferred = metadata.token_endpoint_auth_method or "none"
    if "none" not in [preferred, *metadata.token_endpoint_auth_methods_supported]:
        raise BadClient("Its token_endpoint_auth_method must be none.")
    return Client(url, metadata.name, tuple(metadata.redirect_uris))
