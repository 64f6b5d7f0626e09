"""Apply the current secret rules to facts that were stored under earlier ones."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gateways.core.secret_names import is_reference, is_secret
from repocontext.artifacts.blobs import Blobs
from repocontext.dockerfile.stages import hide_secret
from repocontext.probes.manifest import Manifest
from repocontext.secrets.known_values import REDACTED, KnownSecrets
from repocontext.secrets.redaction import (
    redact_arguments,
    redact_data,
    redact_file,
    redact_setting,
    suspected_secrets,
)

# The probes that serve a repository's own commands and variables.
PROBES_WITH_COMMANDS = ("dockerfiles", "ci")
_DECLARATIONS = ("ARG", "ENV", "LABEL", "ONBUILD")


class StoredFactRedactor:
    def __init__(self, blobs: Blobs, manifest: Manifest, builds: dict[str, Any]) -> None:
        """Collect the secrets in stored commands and build settings, which outputs may repeat."""
        arguments = (pair for build in builds.values() for pair in build["build_args"].items())
        secrets = [value for name, value in arguments if is_secret(name, value)]
        for probe in PROBES_WITH_COMMANDS:
            secrets += _secrets_in(msgspec.json.decode(blobs.read(manifest.probes[probe].blob)))
        self._known = KnownSecrets(secrets)

    def data(self, content: bytes) -> bytes:
        """Redact a probe's output or a trace."""
        data = msgspec.json.decode(content)
        for record in _records_in(data):
            if _is_variable(record) and not is_reference(record["value"]):
                record["value"] = redact_setting(record["name"], record["value"])
            elif record.get("keyword") in _DECLARATIONS and "arguments" in record:
                record["arguments"] = list(map(hide_secret, record["arguments"]))
        return msgspec.json.encode(redact_data(data, self._known))

    def file(self, path: str, text: str) -> str:
        return redact_file(path, text, self._known)


def _is_variable(record: dict[str, Any]) -> bool:
    return record.keys() >= {"keyword", "name", "value"}


def _records_in(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _records_in(child)


def _secrets_in(data: Any) -> Iterator[str]:
    for record in _records_in(data):
        if _is_variable(record) and not is_reference(value := record["value"]):
            yield from [value] if is_secret(record["name"], value) else []
        for member in record.values():
            items = member if isinstance(member, list) else [member]
            for text, hidden in zip(items, redact_arguments(items), strict=True):
                if isinstance(text, str):
                    yield from suspected_secrets(text)
                    if hidden != text:
                        yield text[len(hidden) - len(REDACTED) :]
