"""The URL, headers and TLS context with which the gateway authenticates to an Upstream."""

import re
import ssl

from gateways.core.encryption import UnreadableSecrets
from gateways.core.errors import ToolFailure, printable
from gateways.core.outbound.tls import tls_context
from upstreams.auth.methods import (
    CLIENT_KEY,
    PLACEHOLDER,
    QUERY,
    header_name,
    methods_of,
    secret_name,
    stored_url,
    values_of,
)
from upstreams.auth.url_secrets import encodings_of, with_secrets
from upstreams.models import Upstream


class Credentials:
    def __init__(self, upstream: Upstream) -> None:
        try:
            self.secrets = upstream.secrets()
        except UnreadableSecrets:
            raise ToolFailure(
                "upstream_credentials_unavailable",
                "The Upstream's stored credential cannot be read; an administrator must set it.",
                stage="credentials",
                cause="It was encrypted under another CONTEXTGW_SECRET_KEY.",
            ) from None
        self._tls = upstream.settings.get("tls")
        methods = methods_of(upstream.settings)
        self.query = values_of(methods, QUERY, self.secrets)
        self._placeholders = values_of(methods, PLACEHOLDER, self.secrets)
        self.url = with_secrets(stored_url(upstream), self.query, self._placeholders)
        self.headers = {
            header_name(method): ("Bearer " if "bearer" in method else "")
            + self.secrets[secret_name(method)]
            for method in methods
            if "bearer" in method or "header" in method
        }

    def tls(self, *, with_client_certificate: bool = True) -> ssl.SSLContext | None:
        """Only the Upstream's own origin is shown the client certificate."""
        if not self._tls:
            return None
        if not with_client_certificate:
            return tls_context(self._tls.get("caCertificate", ""))
        certificates = (self._tls.get(name, "") for name in ("caCertificate", "clientCertificate"))
        return tls_context(*certificates, self.secrets.get(CLIENT_KEY, ""))

    def quote(self, text: str, *tokens: str) -> str:
        """Redact secrets from an Upstream's text, which may repeat a rejected credential."""
        in_url = encodings_of(self.query, self._placeholders)
        secrets = filter(None, [*self.secrets.values(), *in_url, *tokens])
        for secret in sorted(secrets, key=len, reverse=True):
            for part in (secret, secret.rpartition(" ")[2]):
                # A very short one would otherwise be found inside ordinary words.
                pattern = re.escape(part) if len(part) > 3 else rf"(?<!\w){re.escape(part)}(?!\w)"
                text = re.sub(pattern, "[redacted]", text)
        return printable(text, 1000)
