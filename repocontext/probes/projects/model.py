"""What the `projects` probe reports, in the same shape for every ecosystem."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from repocontext.probes.base import Inputs, Parsed
from repocontext.probes.facts import Confidence, Finding
from repocontext.probes.formats import Document

Ecosystem = Literal["node", "python", "go", "java", "rust"]


class Dependency(msgspec.Struct, omit_defaults=True):
    """A dependency declared in a manifest. `requires` holds indexes into `Projects.locked`."""

    name: str
    constraint: str | None
    dev: bool
    evidence: list[str]
    confidence: Confidence
    indirect: bool = False
    alias: str | None = None
    extras: list[str] = []
    locked_version: str | None = None
    requires: list[int] = []


class LockEntry(msgspec.Struct):
    """An entry of a lockfile. `dev` is set only where the lockfile says so."""

    name: str
    version: str | None
    evidence: list[str]
    dev: bool = False
    requires: list[int] = []
    confidence: Confidence = "high"


class Package(msgspec.Struct):
    """One ecosystem's part of a project."""

    ecosystem: Ecosystem
    evidence: list[str]
    name: str | None = None
    package_manager: str | None = None
    runtime_version: str | None = None
    workspaces: list[str] = []  # the members that it declares
    workspace: str | None = None  # the project that declares it a member
    lockfile: str | None = None
    dependencies: list[Dependency] = []
    unexplained: list[int] = []  # lockfile entries that no manifest depends on
    install_scripts: list[str] = []
    builds_native_code: list[str] = []
    confidence: Confidence = "high"


class Project(msgspec.Struct):
    path: str
    packages: list[Package]


class Projects(msgspec.Struct):
    projects: list[Project]
    locked: list[LockEntry]
    findings: list[Finding]


@dataclass
class LockGraph:
    """A lockfile as a graph, with keys of the format's own choosing.

    `locate` gives the keys of a dependency of the member at a path relative to the lockfile.
    """

    locate: Callable[[str, Dependency], Sequence[str]] = lambda member, dependency: ()
    entries: dict[str, LockEntry] = field(default_factory=dict)
    needs: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class EcosystemReader:
    """The manifests and lockfiles of one ecosystem, and their parsers."""

    globs: tuple[str, ...]
    # The folder of the project that a file is a manifest of, if it is one.
    project_folder: Callable[[str], str | None]
    read: Callable[[Inputs, str, list[str]], Package]
    # By file name: the package manager, and the parser of a lockfile that has a graph.
    lockfiles: dict[str, tuple[str, Callable[[Document], LockGraph] | None]]
    package_manager: str | None = None  # when neither a manifest nor a lockfile tells
    needs_lockfile: bool = False


def manifests_named(*names: str) -> Callable[[str], str | None]:
    return lambda path: posixpath.dirname(path) if posixpath.basename(path) in names else None


def ancestors(folder: str) -> Iterator[str]:
    """The folder and each one above it. The root is the empty string."""
    while folder:
        yield folder
        folder = posixpath.dirname(folder)
    yield ""


def find_upwards(
    inputs: Inputs, folder: str, name: str, parse: Callable[[Inputs, str], Parsed | None]
) -> Iterator[Parsed]:
    """The files of this name in the folder and in those above it, the nearest first."""
    for parent in ancestors(folder):
        if (parsed := inputs.parse_once(parse, posixpath.join(parent, name))) is not None:
            yield parsed


def pinned_version(inputs: Inputs, folder: str, *names: str) -> str | None:
    """The first word of the nearest version file, such as .nvmrc."""
    texts = (text for name in names for text in find_upwards(inputs, folder, name, Inputs.read))
    lines = next(texts, "").splitlines()
    return next((line.split()[0][:64] for line in lines if line.strip()[:1] not in "#"), None)
