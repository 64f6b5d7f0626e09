"""The definition of a probe, and `Inputs`, its only access to a repository."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cached_property
from typing import Any, Generic, TypeVar

import msgspec

from repocontext.errors import UnreadableFile
from repocontext.git.tree import SYMLINK, Tree, TreeFile
from repocontext.limits import Limits
from repocontext.probes.facts import Confidence, Data, Output, lowest
from repocontext.probes.formats import Document
from repocontext.probes.skills_library import SkillLibrary
from repocontext.secrets.known_values import NONE_KNOWN, KnownSecrets, is_distinctive
from repocontext.secrets.redaction import distinctive_secrets, redact_file

OtherData = TypeVar("OtherData")
Parsed = TypeVar("Parsed")
Hits = list[tuple[str, int]]  # what a scan found in one file: (rule, line)

LOCKFILES = frozenset(
    {"package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock"}
    | {"uv.lock", "poetry.lock", "Pipfile.lock", "go.sum", "go.work.sum", "Cargo.lock"}
)
_SNIFFED_BYTES = 8000  # as far as git looks for a NUL


class ProbeFailure(Exception):
    """Raised when a probe cannot produce an output. The message says why."""


class BuildSettings(msgspec.Struct):
    target: str = ""
    build_args: dict[str, str] = {}


@dataclass(frozen=True)
class UploadedTrace:
    commit: str
    blob: str
    read: Callable[[], bytes]


@dataclass(frozen=True)
class ProbeContext:
    """Everything besides the commit that a probe's answer may depend on."""

    limits: Limits = field(default_factory=Limits)
    builds: Mapping[str, BuildSettings] = field(default_factory=dict)  # by Dockerfile path
    library: SkillLibrary = field(default_factory=SkillLibrary)
    trace: UploadedTrace | None = None


@dataclass(frozen=True)
class SecretScan:
    """The result of scanning all of a commit's files for secrets."""

    known: KnownSecrets = NONE_KNOWN
    sources: str = ""  # a digest of the files that hold them
    hits: Sequence[tuple[str, str, int]] = ()  # (path, rule, line)
    warnings: Iterable[str] = ()
    failure: Exception | None = None


@dataclass(frozen=True)
class Probe(Generic[Data]):
    """Extracts one kind of facts from a commit.

    Raise `version` whenever the same inputs would give a different output.
    """

    name: str
    version: int
    data: type[Data]
    run: Callable[["Inputs"], Data | None]  # None means that the probe does not apply
    globs: tuple[str, ...] = ()  # case-insensitive; on base names, or on paths if with a slash
    depends_on: tuple["Probe[Any]", ...] = ()
    settings: Callable[[ProbeContext], object] = lambda context: None
    # Called before the cache key is made. Each file that it accesses becomes an input.
    find_inputs: Callable[["Inputs"], object] | None = None

    @cached_property
    def decoder(self) -> msgspec.json.Decoder[Output[Data]]:
        return msgspec.json.Decoder(Output[self.data])  # type: ignore[name-defined]

    def matching(self, tree: Tree) -> list[TreeFile]:
        if self.globs in ((), ("*",)):
            return tree.files if self.globs else []
        globs = {glob.lower() for glob in self.globs}
        # Testing for an ending is many times faster than a pattern that opens with a wildcard.
        endings = tuple(glob[1:] for glob in globs if re.fullmatch(r"\*[\w.]+", glob))
        globs -= {f"*{ending}" for ending in endings}
        by_name = _matcher(glob for glob in globs if "/" not in glob)
        by_path = _matcher(glob for glob in globs if "/" in glob)
        path_endings = tuple(glob.rpartition("*")[2] for glob in globs if "/" in glob)
        return [
            entry
            for entry, name in zip(tree.files, tree.names, strict=True)
            if name.endswith(endings)
            or by_name(name)
            or (name.endswith(path_endings) and by_path(entry.path.lower()))
        ]


def _matcher(globs: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, globs)) or "(?!)").match


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def canonical(data: object) -> bytes:
    return msgspec.json.encode(data, order="sorted")


class Inputs:
    """What a running probe can read: its files and the outputs of the probes it depends on.

    It also collects the probe's warnings, confidence and the secrets that it has come across.
    """

    def __init__(
        self,
        probe: Probe[Any],
        tree: Tree,
        context: ProbeContext,
        secret_scan: SecretScan,
        outputs: Callable[[Probe[Any]], Any],
    ) -> None:
        self.context = context
        self.secret_scan = secret_scan
        self.used_secret_scan = False  # whether the output depends on the secret scan
        self.entries = probe.matching(tree)
        self.referenced: dict[str, TreeFile] = {}
        self.scanned: dict[str, Hits] = {}  # by blob id: earlier gathers' scans, then this one's
        self.attachments: dict[str, bytes] = {}
        self._computed: dict[tuple[object, str], Any] = {}
        self.secrets: set[str] = set()
        self.warnings: set[str] = set()
        self.confidence: Confidence = "high"
        self.partial = False
        self._probe = probe
        self._tree = tree
        self._outputs = outputs
        self._deadline = time.monotonic() + context.limits.probe_seconds
        self._finding_inputs = True
        if probe.find_inputs:
            probe.find_inputs(self)
        self._finding_inputs = False

    def output(self, probe: Probe[OtherData]) -> Output[OtherData]:
        if probe not in self._probe.depends_on:
            raise LookupError(f"{probe.name} is not a dependency of {self._probe.name}")
        output: Output[OtherData] = self._outputs(probe)
        return output

    def require(self, probe: Probe[OtherData]) -> OtherData | None:
        """The data of a dependency. If that probe failed or is partial, so is this one."""
        output = self.output(probe)
        if output.status == "failed":
            raise ProbeFailure(f"The {probe.name} probe failed, and this one needs it.")
        if output.status == "partial":
            self.mark_partial(f"The {probe.name} probe could not read everything.")
        return output.data

    def exists(self, path: str) -> bool:
        return self._entry(path) is not None

    def children(self, folder: str) -> list[str]:
        """List a folder. A listing is not in the cache key, so only `find_inputs` may call this."""
        if not self._finding_inputs:
            raise LookupError("Only a probe's `find_inputs` may list folders.")
        return self._tree.children(folder)

    def script(self, path: str) -> str:
        """The text of an executable file: empty, with no warning, if it is a binary."""
        with self.reading(path):
            content = self._content(path)
            return "" if _is_binary(content) else decode(content)
        return ""

    def read(self, path: str) -> str:
        """An input's text with LF line ends. Raises UnreadableFile."""
        return decode(self._content(path))

    def document(self, path: str) -> Document:
        return Document(path, self.read(path))

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Turn an UnreadableFile raised in the block into a warning."""
        try:
            yield
        except UnreadableFile as problem:
            self.mark_partial(f"{path} {problem}.")

    def parse_once(self, parse: Callable[["Inputs", str], Parsed], path: str) -> Parsed | None:
        """Parse a file and cache the result. None if it is missing, or after a warning."""
        if (parse, path) not in self._computed:
            self._computed[parse, path] = None
            with self.reading(path):
                self._computed[parse, path] = parse(self, path) if self.exists(path) else None
        parsed: Parsed | None = self._computed[parse, path]
        return parsed

    def scan(
        self, kinds: Iterable[tuple[TreeFile, str]], scanner: Callable[[bytes, str], Hits]
    ) -> Iterator[tuple[str, str, int]]:
        """Run `scanner` on text files, giving (path, rule, line). Results are cached by blob."""
        files, new = [], {}
        for entry, kind in kinds:
            if entry.mode == SYMLINK or not self._fits(entry):
                continue
            files.append((entry.path, key := entry.blob + kind))
            if key not in self.scanned:
                new[key] = (entry, kind)
        contents = self._tree.read_many([entry for entry, _ in new.values()])
        for (key, (_, kind)), content in zip(new.items(), contents, strict=True):
            self.check_time()
            self.scanned[key] = [] if _is_binary(content) else scanner(content, kind)
        self.scanned = {key: self.scanned[key] for _, key in files}
        return ((path, rule, line) for path, key in files for rule, line in self.scanned[key])

    def attach(self, texts: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """Store files beside the output. Returns their blob's name and their redacted texts."""
        own = set().union(*(distinctive_secrets(path, texts[path].encode()) for path in texts))
        self.secrets |= own
        known = KnownSecrets(own, self.scanned_secrets_in(texts))
        stored = {path: redact_file(path, text, known) for path, text in texts.items()}
        content = canonical(stored)
        self.attachments[name := digest(content)] = content
        return name, stored

    def scanned_secrets_in(self, data: object) -> KnownSecrets:
        """The secrets of the whole commit, if any of them is in `data`."""
        known = self.secret_scan.known
        if known and known.found_in(json.dumps(data, ensure_ascii=False).encode(errors="replace")):
            self.used_secret_scan = True
            return known
        return NONE_KNOWN

    def add_secret(self, secret: str) -> None:
        """Redact this value wherever it appears in the output."""
        if is_distinctive(secret):
            self.secrets.add(secret)

    def warn(self, warning: str) -> None:
        self.warnings.add(warning)

    def mark_partial(self, warning: str) -> None:
        self.warn(warning)
        self.partial, self.confidence = True, "low"

    def cap_confidence(self, confidences: Iterable[Confidence]) -> None:
        """Lower the probe's confidence to the lowest of these."""
        self.confidence = lowest([self.confidence, *confidences])

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            limit = self.context.limits.probe_seconds
            raise ProbeFailure(f"The probe took longer than the limit of {limit:g} s.")

    @cached_property
    def _by_path(self) -> dict[str, TreeFile]:
        return {entry.path: entry for entry in self.entries}

    def _entry(self, path: str) -> TreeFile | None:
        self.check_time()
        if self._finding_inputs and (entry := self._tree.lookup(path)):
            self.referenced[path] = entry
        return self.referenced.get(path) or self._by_path.get(path)

    def _content(self, path: str) -> bytes:
        if (entry := self._entry(path)) is None:
            raise UnreadableFile("is missing")
        self._check_size(entry)
        content = self._tree.read(entry)
        self.secrets |= distinctive_secrets(path, content)
        return content

    def _fits(self, entry: TreeFile) -> bool:
        if entry.size <= self.context.limits.file_bytes:
            return True
        with self.reading(entry.path):
            self._check_size(entry)
            return True
        return False

    def _check_size(self, entry: TreeFile) -> None:
        if entry.problem:
            raise UnreadableFile(entry.problem)
        limits = self.context.limits
        is_lockfile = entry.path.rpartition("/")[2] in LOCKFILES
        if entry.size > (limit := limits.lockfile_bytes if is_lockfile else limits.file_bytes):
            raise UnreadableFile(f"is over the size limit of {limit:,} bytes")


def _is_binary(content: bytes) -> bool:
    return b"\0" in content[:_SNIFFED_BYTES]


def decode(content: bytes) -> str:
    if _is_binary(content):
        raise UnreadableFile("is binary, or in an encoding other than UTF-8")
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
