"""The table of contents of one gather's artifact."""

from typing import Literal

import msgspec

from repocontext.probes.facts import Confidence, Status

SCHEMA_VERSION = 1
# The version of the secret rules. Raising it redacts stored facts on read, and gathers them again.
REDACTION_VERSION = 5

Mode = Literal["incremental", "force", "cached_only"]


class ProbeRecord(msgspec.Struct):
    """One probe's entry. `blob` and `attachments` are the SHA-256 names of stored blobs."""

    version: int
    cache_key: str | None
    status: Status
    confidence: Confidence
    blob: str
    attachments: list[str] = []
    hidden_from: str = ""  # if it hides secrets, a digest of all the files that held one


class Manifest(msgspec.Struct):
    schema_version: int
    commit: str
    probes: dict[str, ProbeRecord]
    last_trace: int = 0  # the id up to which traces were cleared of this commit's secrets
    redaction_version: int = 0
