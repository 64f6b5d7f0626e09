"""Collects a gather's facts: fetches the repo's ref and runs the probes on it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import msgspec
from django.conf import settings
from django.db import Error as DatabaseError

from gateways.core.claims import Claim, ClaimLost
from gateways.core.errors import RecordsUnavailable
from repocontext.artifacts.blobs import Blobs, MissingBlob, mirror_path
from repocontext.errors import GatherError, log_unexpected
from repocontext.gather.source_access import access_to
from repocontext.git.mirror import Mirror
from repocontext.git.source import parse_source
from repocontext.git.tree import open_tree
from repocontext.hotviews.render import labels
from repocontext.models import CachedOutput, Gather, Repo, Trace
from repocontext.probes.base import BuildSettings, ProbeContext, UploadedTrace, canonical
from repocontext.probes.manifest import REDACTION_VERSION, Manifest, Mode, ProbeRecord
from repocontext.probes.runner import ProbeRunner
from repocontext.probes.skills_library import SkillLibrary, read_library
from repocontext.secrets.known_values import KnownSecrets
from repocontext.secrets.redaction import redact_data

Progress = Callable[[str], None]


@dataclass
class GatherResult:
    """A manifest or an error, and the commit if the ref was resolved."""

    commit: str = ""
    manifest: Manifest | None = None
    labels: list[str] = field(default_factory=list)
    error: str = ""


class StoredProbeCache:
    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.blobs = Blobs(repo.pk)
        self.contents: dict[str, bytes] = {}
        self.new: dict[str, ProbeRecord] = {}

    def find(self, key: str) -> ProbeRecord | None:
        """An entry without its blobs is a miss, so that the probe runs and stores them again."""
        if row := self.repo.cached_outputs.filter(key=key).first():
            record = msgspec.convert(row.record, ProbeRecord)
            with suppress(MissingBlob):
                for blob in (record.blob, *record.attachments):
                    self.read(blob)
                return record
        return None

    def remember(self, key: str, record: ProbeRecord) -> None:
        self.new[key] = record

    def read(self, blob: str) -> bytes:
        if blob not in self.contents:
            self.contents[blob] = self.blobs.read(blob)
        return self.contents[blob]

    def write(self, content: bytes) -> str:
        self.contents[blob := self.blobs.write(content)] = content
        return blob

    def save_index(self) -> None:
        rows = [
            CachedOutput(repo=self.repo, key=key, record=msgspec.to_builtins(record))
            for key, record in self.new.items()
        ]
        CachedOutput.objects.bulk_create(
            rows, update_conflicts=True, unique_fields=["repo", "key"], update_fields=["record"]
        )


def current_library() -> SkillLibrary:
    return read_library(settings.SKILLS_DIR, settings.REPO_LIMITS.file_bytes)


def collect(gather: Gather, claim: Claim, progress: Progress) -> GatherResult:
    """Stores blobs, but changes nothing that agents can see. Raises ClaimLost."""

    def step(name: str) -> None:
        claim.check()
        progress(name)

    result = GatherResult()
    try:
        _collect(gather, claim, result, step)
    except GatherError as error:
        result.error = str(error)
    except (DatabaseError, ClaimLost):
        raise  # no outcome can be recorded either, so the gather is left to be taken over
    except RecordsUnavailable:
        result.error = "The object store could not be used. The job worker's log has the cause."
    except OSError as error:
        result.error = f"The gather could not use its files: {error.strerror or 'I/O error'}."
    except Exception as error:
        result.error = log_unexpected("The gather", error)
    return result


def _collect(gather: Gather, claim: Claim, result: GatherResult, progress: Progress) -> None:
    repo, context = gather.repo, _context(gather.repo)
    claim.row.update(library_digest=context.library.digest)
    source, mirror = parse_source(repo.source), Mirror(mirror_path(repo.pk), context.limits)
    progress(f"fetching {repo.source}")
    tip = mirror.fetch(source, repo.ref, access_to(repo, source))
    claim.renew()
    result.commit = tip.commit
    if tip.ref != repo.resolved_ref:
        claim.row.filter(source=repo.source, ref=repo.ref).update(resolved_ref=tip.ref)
    cache = StoredProbeCache(repo)
    with open_tree(mirror, tip.commit, repo.exclude) as tree:
        progress(f"reading {len(tree.files):,} files at {tip.commit[:12]}")
        runner = ProbeRunner(tree, context, cache, cast(Mode, gather.mode))
        last_trace = _redact_traces(repo, claim, runner.secret_scan.known)
        runner.context = replace(context, trace=_as_input(last_trace))
        manifest = runner.run(tip.commit, lambda: _context(claim.row.first() or repo), progress)
    manifest.last_trace = last_trace.pk if last_trace else 0
    with claim.transaction():
        cache.save_index()
    result.labels = labels({name: cache.read(one.blob) for name, one in manifest.probes.items()})
    result.manifest = manifest


def _redact_traces(repo: Repo, claim: Claim, known: KnownSecrets) -> Trace | None:
    """Redact uploaded traces with the repo's secrets and today's rules. Returns the latest."""
    blobs, traces = Blobs(repo.pk), list(repo.traces.order_by("pk"))
    manifest = repo.current.manifest if repo.current else None
    has_new_rules = (manifest or {}).get("redaction_version") != REDACTION_VERSION
    for trace in traces if known or has_new_rules else ():
        with suppress(MissingBlob):
            content = blobs.read(trace.blob)
            if has_new_rules or known.found_in(content):
                redacted = redact_data(msgspec.json.decode(content), known)
                trace.blob = blobs.write(canonical(redacted))
                with claim.transaction():
                    stored = repo.traces.filter(pk=trace.pk)
                    stored.update(blob=trace.blob, scenario=redacted["scenario"])
    return traces[-1] if traces else None


def _context(repo: Repo) -> ProbeContext:
    builds = msgspec.convert(repo.builds, dict[str, BuildSettings])
    trace = _as_input(repo.traces.order_by("pk").last())
    return ProbeContext(settings.REPO_LIMITS, builds, current_library(), trace)


def _as_input(trace: Trace | None) -> UploadedTrace | None:
    if trace is None:
        return None
    return UploadedTrace(trace.commit, trace.blob, partial(Blobs(trace.repo_id).read, trace.blob))
