"""One project for each folder with a manifest: its workspace, runtime and dependencies."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache

from pathspec import GitIgnoreSpec

from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Finding, sorted_findings
from repocontext.probes.projects import go, java, node, python, rust
from repocontext.probes.projects.model import (
    EcosystemReader,
    LockEntry,
    LockGraph,
    Package,
    Project,
    Projects,
    ancestors,
)

_READERS = (go.READER, java.READER, node.READER, python.READER, rust.READER)


def project_finder(inputs: Inputs) -> Callable[[str], str | None]:
    """A function from a file's path to its nearest project, for probes that depend on this one."""

    @cache
    def known() -> set[str]:
        projects = inputs.output(PROJECTS).data
        return {project.path for project in projects.projects} if projects else set()

    def project_of(path: str) -> str | None:
        folders = (folder or "." for folder in ancestors(posixpath.dirname(path)))
        return next((folder for folder in folders if folder in known()), None)

    return project_of


def _run(inputs: Inputs) -> Projects | None:
    by_folder: dict[str, list[Package]] = defaultdict(list)
    locked: list[LockEntry] = []
    findings: list[Finding] = []
    for reader in _READERS:
        packages = dict(_packages(reader, inputs))
        _join_workspaces(packages)
        _read_lockfiles(reader, packages, locked, inputs)
        for folder, package in packages.items():
            package.dependencies.sort(key=lambda one: (one.name, one.dev, one.evidence))
            by_folder[folder or "."].append(package)
            findings += _findings(reader, folder or ".", package)
            inputs.cap_confidence(one.confidence for one in package.dependencies)
            inputs.cap_confidence([package.confidence])
    projects = [Project(path, by_folder[path]) for path in sorted(by_folder)]
    return Projects(projects, locked, sorted_findings(findings)) if projects else None


def _packages(reader: EcosystemReader, inputs: Inputs) -> Iterator[tuple[str, Package]]:
    manifests = defaultdict(list)
    for entry in inputs.entries:
        if (folder := reader.project_folder(entry.path)) is not None:
            manifests[folder].append(entry.path)
    for folder in sorted(manifests):
        package = reader.read(inputs, folder, manifests[folder])
        package.evidence = package.evidence or [f"{path}:1" for path in manifests[folder]]
        yield folder, package


def _join_workspaces(packages: dict[str, Package]) -> None:
    members = {folder: _member_test(package.workspaces) for folder, package in packages.items()}
    for folder, package in packages.items():
        for root in ancestors(folder):
            if root != folder and root in members and members[root](_relative(folder, root)):
                package.workspace = root or "."
                break


def _member_test(globs: list[str]) -> Callable[[str], bool]:
    # A made-up file name at the end keeps `packages/*` from matching folders further down.
    lines = [
        f"{'!' * glob.startswith('!')}/{posixpath.normpath(glob.lstrip('!'))}/<manifest>"
        for glob in globs
    ]
    try:
        spec = GitIgnoreSpec.from_lines(sorted(lines, key=lambda line: line.startswith("!")))
    except ValueError:
        return lambda folder: False
    return lambda folder: spec.match_file(f"{folder}/<manifest>")


def _relative(folder: str, root: str) -> str:
    return folder.removeprefix(root).lstrip("/")


def _read_lockfiles(
    reader: EcosystemReader, packages: dict[str, Package], locked: list[LockEntry], inputs: Inputs
) -> None:
    users: dict[str, dict[str, Package]] = defaultdict(dict)
    for folder, package in packages.items():
        folders = [folder]
        while workspace := packages[folders[-1]].workspace:
            folders.append("" if workspace == "." else workspace)
        paths = (posixpath.join(root, name) for root in folders for name in reader.lockfiles)
        if path := next(filter(inputs.exists, paths), None):
            package.lockfile = path
            manager = reader.lockfiles[posixpath.basename(path)][0]
            package.package_manager = package.package_manager or manager
            users[path][_relative(folder, posixpath.dirname(path))] = package
        package.package_manager = package.package_manager or reader.package_manager
    for path, members in users.items():
        if parse := reader.lockfiles[posixpath.basename(path)][1]:
            with inputs.reading(path):
                _link(parse(inputs.document(path)), members, locked)


def _link(lock: LockGraph, members: dict[str, Package], locked: list[LockEntry]) -> None:
    """Add a lockfile's entries to `locked`, and tie the members' dependencies to them."""
    index_of = {key: index for index, key in enumerate(lock.entries, start=len(locked))}
    locked += lock.entries.values()
    by_name = defaultdict(list)
    for key, entry in lock.entries.items():
        needs = index_of.keys() & lock.needs.get(key, ())
        entry.requires = sorted(index_of[need] for need in needs)
        by_name[entry.name].append(key)
    roots = []
    for member, package in members.items():
        for one in package.dependencies:
            keys = [key for key in lock.locate(member, one) if key in index_of] or by_name[one.name]
            one.locked_version = lock.entries[keys[0]].version if keys else None
            one.requires = sorted({index for key in keys for index in lock.entries[key].requires})
            roots += [index_of[key] for key in keys]
    if owner := members.get(""):
        unreached = set(index_of.values()) - _reachable(roots, locked)
        owner.unexplained = sorted(index for index in unreached if not locked[index].dev)
        for index in owner.unexplained:
            locked[index].confidence = "medium"


def _reachable(roots: list[int], locked: list[LockEntry]) -> set[int]:
    reached, pending = set(roots), list(roots)
    while pending:
        fresh = set(locked[pending.pop()].requires) - reached
        reached |= fresh
        pending += fresh
    return reached


def _findings(reader: EcosystemReader, path: str, package: Package) -> Iterator[Finding]:
    for evidence in package.install_scripts:
        detail = "package.json runs a script on install."
        yield Finding("install_scripts", detail, (evidence,), project=path)
    if reader.needs_lockfile and package.dependencies and not package.lockfile:
        detail = f"No lockfile pins the {package.ecosystem.title()} dependencies."
        yield Finding("missing_lockfile", detail, tuple(package.evidence[:1]), project=path)


PROJECTS = Probe(
    "projects",
    2,
    Projects,
    _run,
    globs=tuple(glob for reader in _READERS for glob in (*reader.globs, *reader.lockfiles)),
    find_inputs=python.follow_includes,
)
