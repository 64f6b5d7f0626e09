"""Runs the probes over one commit, through the content-addressed cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from functools import cached_property
from typing import Any, Protocol

import msgspec

from repocontext.errors import GatherError, log_unexpected
from repocontext.git.tree import Tree, TreeFile
from repocontext.probes.base import (
    Hits,
    Inputs,
    Probe,
    ProbeContext,
    ProbeFailure,
    SecretScan,
    canonical,
    digest,
)
from repocontext.probes.code.native_modules import CATALOG_VERSION
from repocontext.probes.facts import Output, Status
from repocontext.probes.index_health import INDEX_HEALTH, VERSION, check_index
from repocontext.probes.manifest import (
    REDACTION_VERSION,
    SCHEMA_VERSION,
    Manifest,
    Mode,
    ProbeRecord,
)
from repocontext.probes.registry import PROBES
from repocontext.probes.secret_scan import SECRET_SCAN, scan_for_secrets
from repocontext.secrets.known_values import KnownSecrets
from repocontext.secrets.redaction import redact_data

_MOST_WARNINGS = 100


class ProbeCache(Protocol):
    def find(self, key: str) -> ProbeRecord | None: ...

    def remember(self, key: str, record: ProbeRecord) -> None: ...

    def read(self, blob: str) -> bytes: ...

    def write(self, content: bytes) -> str: ...


class ProbeRunner:
    def __init__(self, tree: Tree, context: ProbeContext, cache: ProbeCache, mode: Mode) -> None:
        self.tree = tree
        self.context = context
        self.cache = cache
        self.mode = mode
        self.records: dict[str, ProbeRecord] = {}
        self._decoded: dict[str, Output[Any]] = {}
        self._files: dict[str, str] = {}  # the digest of each probe's input files
        self._every_file: str | None = None

    @cached_property
    def survey(self) -> SecretScan:
        inputs = Inputs(SECRET_SCAN, self.tree, self.context, SecretScan(), self._output)
        with self._remembering_scans(SECRET_SCAN, inputs):
            return scan_for_secrets(self.tree, inputs)

    def run(
        self,
        commit: str,
        context_now: Callable[[], ProbeContext],
        progress: Callable[[str], None] = lambda step: None,
        probes: Sequence[Probe[Any]] = PROBES,
    ) -> Manifest:
        """`context_now` is asked at the end, to notice settings that changed meanwhile."""
        for probe in probes:
            self.records[probe.name], cached = self._probe(probe)
            progress(f"{probe.name}: {self.records[probe.name].status}{' (cached)' * cached}")
        context = context_now()
        health = check_index(
            commit,
            failed=[name for name, record in self.records.items() if record.status == "failed"],
            changed=[
                probe.name
                for probe in probes
                if self.records[probe.name].cache_key not in (None, self._key(probe, context))
            ],
            trace=self.context.trace,
        )
        self.records[INDEX_HEALTH] = self._store(VERSION, None, health)
        return Manifest(SCHEMA_VERSION, commit, self.records, redaction_version=REDACTION_VERSION)

    def _probe(self, probe: Probe[Any]) -> tuple[ProbeRecord, bool]:
        survey = self.survey
        try:
            inputs = Inputs(probe, self.tree, self.context, survey, self._output)
        except Exception as error:
            return self._store(probe.version, None, _failure(probe, error)), False
        self._files[probe.name] = self._digest_files(inputs.entries, inputs.referenced)
        key = self._key(probe, self.context)
        if self.mode != "force" and (record := self.cache.find(key)) and self._holds(record):
            return record, True
        if self.mode == "cached_only":
            raise GatherError(f"The {probe.name} probe is not cached, and the mode is cached_only.")
        output = self._execute(probe, inputs)
        record = self._store(probe.version, key, output)
        if output.status != "failed":
            record.attachments = sorted(map(self.cache.write, inputs.attachments.values()))
            record.hidden_from = survey.sources if inputs.hid_surveyed else ""
            self.cache.remember(key, record)
        return record, False

    def _holds(self, record: ProbeRecord) -> bool:
        """Whether a cached output hides what is secret now, which files it never read decide."""
        if record.hidden_from:
            return record.hidden_from == self.survey.sources
        contents = map(self.cache.read, (record.blob, *record.attachments))
        return not (self.survey.known and any(map(self.survey.known.found_in, contents)))

    def _execute(self, probe: Probe[Any], inputs: Inputs) -> Output[Any]:
        with self._remembering_scans(probe, inputs):
            try:
                return self._conclude(probe.run(inputs), inputs)
            except Exception as error:
                return _failure(probe, error)

    @contextmanager
    def _remembering_scans(self, probe: Probe[Any], inputs: Inputs) -> Iterator[None]:
        """They are kept after a timeout too, so that the next gather gets further."""
        key = digest(canonical(["scans", self._rules(probe)]))
        if self.mode != "force" and (scans := self.cache.find(key)):
            inputs.scanned = msgspec.json.decode(self.cache.read(scans.blob), type=dict[str, Hits])
        before = set(inputs.scanned)
        yield
        if inputs.scanned.keys() != before:
            blob = self.cache.write(canonical(inputs.scanned))
            self.cache.remember(key, ProbeRecord(probe.version, None, "ok", "high", blob))

    def _conclude(self, data: object, inputs: Inputs) -> Output[Any]:
        if self.tree.cut_short:
            limit = self.context.limits.files
            inputs.cut_short(f"The repository is over the limit of {limit:,} files.")
        warnings = sorted(inputs.warnings)
        if (more := len(warnings) - _MOST_WARNINGS) > 0:
            warnings[_MOST_WARNINGS:] = [f"And {more:,} more."]
        status: Status = "partial" if inputs.partial else "not_applicable" if data is None else "ok"
        found = [msgspec.to_builtins(data), warnings]
        known = KnownSecrets(inputs.secrets, inputs.surveyed_in(found))
        data, warnings = redact_data(found, known)
        return Output(status, inputs.confidence, data, warnings)

    def _store(self, version: int, key: str | None, output: Output[Any]) -> ProbeRecord:
        blob = self.cache.write(canonical(output))
        return ProbeRecord(version, key, output.status, output.confidence, blob)

    def _output(self, probe: Probe[Any]) -> Output[Any]:
        """Always from the stored bytes, so a cached upstream and a fresh one look the same."""
        if probe.name not in self._decoded:
            content = self.cache.read(self.records[probe.name].blob)
            self._decoded[probe.name] = probe.decoder.decode(content)
        return self._decoded[probe.name]

    def _digest_files(self, matched: list[TreeFile], referenced: dict[str, TreeFile]) -> str:
        if matched is not self.tree.files:
            listing = digest(msgspec.msgpack.encode(matched))
        else:
            listing = self._every_file = self._every_file or digest(msgspec.msgpack.encode(matched))
        return listing + digest(canonical(referenced))

    def _rules(self, probe: Probe[Any]) -> list[object]:
        return [probe.name, probe.version, SCHEMA_VERSION, CATALOG_VERSION, REDACTION_VERSION]

    def _key(self, probe: Probe[Any], context: ProbeContext) -> str:
        settings = [probe.settings(context), astuple(context.limits), self.tree.cut_short]
        upstream = [self.records[one.name].blob for one in probe.upstream]
        return digest(canonical([self._rules(probe), settings, self._files[probe.name], upstream]))


def _failure(probe: Probe[Any], error: Exception) -> Output[Any]:
    if isinstance(error, ProbeFailure | GatherError):
        return Output("failed", "low", None, [str(error)])
    return Output("failed", "low", None, [log_unexpected(f"The {probe.name} probe", error)])
