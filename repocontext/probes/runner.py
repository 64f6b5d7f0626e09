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

_MAX_WARNINGS = 100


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
        self._input_digests: dict[str, str] = {}  # by probe

    @cached_property
    def _tree_digest(self) -> str:
        return digest(msgspec.msgpack.encode(self.tree.files))

    @cached_property
    def secret_scan(self) -> SecretScan:
        inputs = Inputs(SECRET_SCAN, self.tree, self.context, SecretScan(), self._output)
        with self._cached_scans(SECRET_SCAN, inputs):
            return scan_for_secrets(self.tree, inputs)

    def run(
        self,
        commit: str,
        context_now: Callable[[], ProbeContext],
        progress: Callable[[str], None] = lambda step: None,
        probes: Sequence[Probe[Any]] = PROBES,
    ) -> Manifest:
        """Run the probes. `context_now` is called at the end, to detect changed settings."""
        for probe in probes:
            self.records[probe.name], cached = self._run_probe(probe)
            progress(f"{probe.name}: {self.records[probe.name].status}{' (cached)' * cached}")
        context = context_now()
        health = check_index(
            commit,
            failed=[name for name, record in self.records.items() if record.status == "failed"],
            changed=[
                probe.name
                for probe in probes
                if self.records[probe.name].cache_key not in (None, self._cache_key(probe, context))
            ],
            trace=self.context.trace,
        )
        self.records[INDEX_HEALTH] = self._store(VERSION, None, health)
        return Manifest(SCHEMA_VERSION, commit, self.records, redaction_version=REDACTION_VERSION)

    def _run_probe(self, probe: Probe[Any]) -> tuple[ProbeRecord, bool]:
        secret_scan = self.secret_scan
        try:
            inputs = Inputs(probe, self.tree, self.context, secret_scan, self._output)
        except Exception as error:
            return self._store(probe.version, None, _failure(probe, error)), False
        self._input_digests[probe.name] = self._digest_files(inputs.entries, inputs.referenced)
        key = self._cache_key(probe, self.context)
        record = None if self.mode == "force" else self.cache.find(key)
        if record and self._is_still_redacted(record):
            return record, True
        if self.mode == "cached_only":
            raise GatherError(f"The {probe.name} probe is not cached, and the mode is cached_only.")
        output = self._execute(probe, inputs)
        record = self._store(probe.version, key, output)
        if output.status != "failed":
            record.attachments = sorted(map(self.cache.write, inputs.attachments.values()))
            record.hidden_from = secret_scan.sources if inputs.used_secret_scan else ""
            self.cache.remember(key, record)
        return record, False

    def _is_still_redacted(self, record: ProbeRecord) -> bool:
        """Whether a cached output hides today's secrets, which may be in files it never read."""
        if record.hidden_from:
            return record.hidden_from == self.secret_scan.sources
        contents = map(self.cache.read, (record.blob, *record.attachments))
        return not (self.secret_scan.known and any(map(self.secret_scan.known.found_in, contents)))

    def _execute(self, probe: Probe[Any], inputs: Inputs) -> Output[Any]:
        with self._cached_scans(probe, inputs):
            try:
                return self._build_output(probe.run(inputs), inputs)
            except Exception as error:
                return _failure(probe, error)

    @contextmanager
    def _cached_scans(self, probe: Probe[Any], inputs: Inputs) -> Iterator[None]:
        """Load and save per-file scan results. A timeout keeps them, so a retry gets further."""
        key = digest(canonical(["scans", self._versions(probe)]))
        if self.mode != "force" and (scans := self.cache.find(key)):
            inputs.scanned = msgspec.json.decode(self.cache.read(scans.blob), type=dict[str, Hits])
        before = set(inputs.scanned)
        yield
        if inputs.scanned.keys() != before:
            blob = self.cache.write(canonical(inputs.scanned))
            self.cache.remember(key, ProbeRecord(probe.version, None, "ok", "high", blob))

    def _build_output(self, data: object, inputs: Inputs) -> Output[Any]:
        if self.tree.truncated:
            limit = self.context.limits.files
            inputs.mark_partial(f"The repository is over the limit of {limit:,} files.")
        warnings = sorted(inputs.warnings)
        if (more := len(warnings) - _MAX_WARNINGS) > 0:
            warnings[_MAX_WARNINGS:] = [f"And {more:,} more."]
        status: Status = "partial" if inputs.partial else "not_applicable" if data is None else "ok"
        found = [msgspec.to_builtins(data), warnings]
        known = KnownSecrets(inputs.secrets, inputs.scanned_secrets_in(found))
        data, warnings = redact_data(found, known)
        return Output(status, inputs.confidence, data, warnings)

    def _store(self, version: int, key: str | None, output: Output[Any]) -> ProbeRecord:
        blob = self.cache.write(canonical(output))
        return ProbeRecord(version, key, output.status, output.confidence, blob)

    def _output(self, probe: Probe[Any]) -> Output[Any]:
        """Decode a probe's stored output, so that a cached one and a fresh one are identical."""
        if probe.name not in self._decoded:
            content = self.cache.read(self.records[probe.name].blob)
            self._decoded[probe.name] = probe.decoder.decode(content)
        return self._decoded[probe.name]

    def _digest_files(self, matched: list[TreeFile], referenced: dict[str, TreeFile]) -> str:
        is_every_file = matched is self.tree.files
        listing = self._tree_digest if is_every_file else digest(msgspec.msgpack.encode(matched))
        return listing + digest(canonical(referenced))

    def _versions(self, probe: Probe[Any]) -> list[object]:
        return [probe.name, probe.version, SCHEMA_VERSION, CATALOG_VERSION, REDACTION_VERSION]

    def _cache_key(self, probe: Probe[Any], context: ProbeContext) -> str:
        settings = [probe.settings(context), astuple(context.limits), self.tree.truncated]
        outputs = [self.records[one.name].blob for one in probe.depends_on]
        files = self._input_digests[probe.name]
        return digest(canonical([self._versions(probe), settings, files, outputs]))


def _failure(probe: Probe[Any], error: Exception) -> Output[Any]:
    if isinstance(error, ProbeFailure | GatherError):
        return Output("failed", "low", None, [str(error)])
    return Output("failed", "low", None, [log_unexpected(f"The {probe.name} probe", error)])
