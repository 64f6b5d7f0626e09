"""What a probe is, and the only window it has on a repository."""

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
from repocontext.probes.skills_library import SkillLibrary
from repocontext.secrets.known_values import NONE_KNOWN, KnownSecrets, is_distinctive
from repocontext.secrets.redaction import distinctive_secrets, redact_file

OtherData = TypeVar("Upstream")
Parsed = TypeVar("Parsed")
Hits = list[tuple[str, int]]  # what a scan found in one file: (rule, line)

LOCKFILES = frozenset(
    {"package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml", "bun.lock"}
    | {"uv.lock", "poetry.lock", "Pipfile.lock", "go.sum", "go.work.sum", "Cargo.lock"}
)
_SNIFFED_BYTES = 8000  # as far as git looks for a NUL


class ProbeFailure(Exception):
    """The probe cannot give an answer. The message says why."""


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
    """The secrets in all of a commit's files."""

    known: KnownSecrets = NONE_KNOWN
    sources: str = ""  # a digest of the files that hold them
    hits: Sequence[tuple[str, str, int]] = ()  # (path, rule, line)
    warnings: Iterable[str] = ()
    failure: Exception | None = None


@dataclass(frozen=True)
class Probe(Generic[Data]):
    """Raise `version` whenever the same inputs would give another output."""

    name: str
    version: int
    data: type[Data]
    run: Callable[["Inputs"], Data | None]  # None means that the probe does not apply
    globs: tuple[str, ...] = ()  # in any case; of base names, unless one holds a slash
    upstream: tuple["Probe[Any]", ...] = ()
    settings: Callable[[ProbeContext], object] = lambda context: None
    # Called before the cache key is made. Each file it asks about becomes an input.
    follow: Callable[["Inputs"], object] | None = None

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
    """A probe's files and upstream outputs, and the warnings it has raised so far."""

    def __init__(
        self,
        probe: Probe[Any],
        tree: Tree,
        context: ProbeContext,
        survey: SecretScan,
        outputs: Callable[[Probe[Any]], Any],
    ) -> None:
        self.context = context
        self.survey = survey
        self.hid_surveyed = False  # whether the output depends on the survey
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
        self._following = True
        if probe.follow:
            probe.follow(self)
        self._following = False

    def output(self, probe: Probe[OtherData]) -> Output[OtherData]:
        if probe not in self._probe.upstream:
            raise LookupError(f"{probe.name} is not upstream of {self._probe.name}")
        output: Output[OtherData] = self._outputs(probe)
        return output

    def require(self, probe: Probe[OtherData]) -> OtherData | None:
        """An upstream probe's data. This probe can be no more complete than that one."""
        output = self.output(probe)
        if output.status == "failed":
            raise ProbeFailure(f"The {probe.name} probe failed, and this one needs it.")
        if output.status == "partial":
            self.cut_short(f"The {probe.name} probe could not read everything.")
        return output.data

    def exists(self, path: str) -> bool:
        return self._entry(path) is not None

    def children(self, folder: str) -> list[str]:
        """A folder's listing. It is no input, so only `follow` may ask."""
        if not self._following:
            raise LookupError("Only a probe's `follow` may list folders.")
        return self._tree.children(folder)

    def text(self, path: str) -> str | None:
        """An input's text with LF line ends, or None after a warning."""
        with self.reading(path):
            return self.read(path)
        return None

    def script(self, path: str) -> str:
        """The text of a file that is run. A compiled program has none, and that is no fault."""
        with self.reading(path):
            content = self._content(path)
            return "" if _is_binary(content) else decode(content)
        return ""

    def read(self, path: str) -> str:
        """Like `text`, but raises Unreadable."""
        return decode(self._content(path))

    @contextmanager
    def reading(self, path: str) -> Iterator[None]:
        """Turn a file that is broken into a warning, and carry on."""
        try:
            yield
        except UnreadableFile as problem:
            self.cut_short(f"{path} {problem}.")

    def once(self, parse: Callable[["Inputs", str], Parsed], path: str) -> Parsed | None:
        """For a file that many others refer to. None after a warning, or when it is missing."""
        if (parse, path) not in self._computed:
            self._computed[parse, path] = None
            with self.reading(path):
                self._computed[parse, path] = parse(self, path) if self.exists(path) else None
        parsed: Parsed | None = self._computed[parse, path]
        return parsed

    def scan(
        self, kinds: Iterable[tuple[TreeFile, str]], scanner: Callable[[bytes, str], Hits]
    ) -> Iterator[tuple[str, str, int]]:
        """(path, rule, line) for text files of a given kind. A blob is only ever scanned once."""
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
        """Store files beside the output. Returns their blob's name, and them as they are stored."""
        own = set().union(*(distinctive_secrets(path, texts[path].encode()) for path in texts))
        self.secrets |= own
        known = KnownSecrets(own, self.surveyed_in(texts))
        stored = {path: redact_file(path, text, known) for path, text in texts.items()}
        content = canonical(stored)
        self.attachments[name := digest(content)] = content
        return name, stored

    def surveyed_in(self, data: object) -> KnownSecrets:
        """The secrets of the whole commit, if any of them is in `data`."""
        known = self.survey.known
        if known and known.found_in(json.dumps(data, ensure_ascii=False).encode(errors="replace")):
            self.hid_surveyed = True
            return known
        return NONE_KNOWN

    def hide(self, secret: str) -> None:
        """Keep a value out of the output, wherever it turns up."""
        if is_distinctive(secret):
            self.secrets.add(secret)

    def warn(self, warning: str) -> None:
        self.warnings.add(warning)

    def cut_short(self, warning: str) -> None:
        self.warn(warning)
        self.partial, self.confidence = True, "low"

    def rest_on(self, confidences: Sequence[Confidence]) -> None:
        """The probe is as sure as the least sure of its facts."""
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
        if self._following and (entry := self._tree.lookup(path)):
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
