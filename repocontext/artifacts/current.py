"""Reading a repo's current artifact from cold storage."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from django.db.models import F

from gateways.core.errors import Problem
from repocontext.artifacts.blobs import Blobs, MissingBlob
from repocontext.gather_queue import queue_gather
from repocontext.models import Gather
from repocontext.probes.manifest import REDACTION_VERSION, SCHEMA_VERSION, Manifest

if TYPE_CHECKING:
    from repocontext.artifacts.redact_on_read import StoredFactRedactor


class NotGathered(Exception):
    """There is no artifact to serve. The message says why."""


class Artifact:
    """The stored outputs of one gather."""

    def __init__(self, gather: Gather) -> None:
        self.gather = gather
        self.manifest = msgspec.convert(gather.manifest, Manifest)
        self.blobs = Blobs(gather.repo_id)

    def output(self, probe: str) -> bytes:
        return self.read(self.manifest.probes[probe].blob)

    def read(self, blob: str) -> bytes:
        """Read an output or a trace, redacted under the current rules."""
        content = self.blobs.read(blob)
        return self._redactor.data(content) if self._redactor else content

    def files(self, bundle: str) -> dict[str, str]:
        """Read a skill's files by path, redacted under the current rules."""
        files = msgspec.json.decode(self.blobs.read(bundle), type=dict[str, str])
        if redactor := self._redactor:
            return {path: redactor.file(path, text) for path, text in files.items()}
        return files

    @cached_property
    def _redactor(self) -> "StoredFactRedactor | None":
        if self.manifest.redaction_version >= REDACTION_VERSION:
            return None
        from repocontext.artifacts.redact_on_read import StoredFactRedactor  # slow to import

        return StoredFactRedactor(self.blobs, self.manifest, self.gather.repo.builds)


def current_gather(repo_id: str) -> Gather | None:
    return Gather.objects.filter(repo_id=repo_id, repo__current=F("pk")).first()


@contextmanager
def open_artifact(gather: Gather | None) -> Iterator[Artifact]:
    """Open a gather's artifact, or raise NotGathered. An unreadable one queues a repair."""
    if gather is None:
        raise NotGathered("Its first gather has not finished. Try again in a moment.")
    if gather.manifest is None:
        raise NotGathered(f"No gather has succeeded yet. The latest said: {gather.error}")
    if gather.manifest.get("schema_version") == SCHEMA_VERSION:
        with suppress(MissingBlob, msgspec.ValidationError):
            yield Artifact(gather)
            return
    if gather.trigger == Gather.Trigger.REPAIR and gather.error:  # reads must not retry forever
        raise NotGathered(f"Its facts cannot be read, and gathering them failed: {gather.error}")
    with suppress(Problem):  # deleted meanwhile
        if not gather.repo.gathers.filter(status__in=Gather.UNFINISHED).exists():
            queue_gather(gather.repo, Gather.Trigger.REPAIR)
    raise NotGathered("Its stored facts cannot be read, so it is being gathered again.")
