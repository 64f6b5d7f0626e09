"""Dependencies and code that need native libraries or a compiler."""

import posixpath
from collections import deque
from collections.abc import Iterator

import re2

from repocontext.probes.base import Hits, Inputs, Probe
from repocontext.probes.code.scanning import globs_of, is_test, lines_in_code, with_ecosystems
from repocontext.probes.facts import Finding, Findings, sorted_findings
from repocontext.probes.projects.model import Dependency, Ecosystem, LockEntry, Package, Projects
from repocontext.probes.projects.probe import PROJECTS, project_finder

CATALOG_VERSION = 1  # part of every probe's cache key
CATALOG = {
    "node": {
        *("bcrypt", "sharp", "sqlite3", "better-sqlite3", "canvas", "argon2"),
        *("node-addon-api", "nan"),
    },
    "python": {
        *("psycopg2", "psycopg2-binary", "psycopg-c", "psycopg-binary", "mysqlclient", "lxml"),
        *("cryptography", "cffi", "numpy", "pillow", "grpcio", "gevent", "uwsgi", "pycurl"),
    },
    "go": {"go-sqlite3", "confluent-kafka-go"},
    "java": {"jna", "netty-tcnative", "rocksdbjni", "sqlite-jdbc"},
    "rust": {"openssl", "openssl-sys", "libsqlite3-sys", "pq-sys", "libz-sys"},
}
_CALLS = {
    "go": r'\bimport\s*(?:\((?:[\s\w.;]|//.*|/\*(?s:.*?)\*/|"(?!C")[^"\n]*"){0,20000}+)?"C"',
    "java": r"\bSystem\s*\.\s*loadLibrary\s*\(",
}
_HINT = re2.compile(rb'"C"|loadLibrary')
_DETAILS = {"go": "Go code calls C through cgo.", "java": "Code loads a native library."}


def _run(inputs: Inputs) -> Findings | None:
    projects = inputs.require(PROJECTS)
    if projects is None and not inputs.entries:
        return None
    findings = list(_in_code(inputs))
    if projects:
        findings += _in_dependencies(projects, inputs)
    inputs.cap_confidence([finding.confidence for finding in findings])
    return Findings(sorted_findings(findings))


def _in_code(inputs: Inputs) -> Iterator[Finding]:
    project_of = project_finder(inputs)
    hits = [
        (path, _DETAILS[ecosystem], line)
        for path, ecosystem, line in inputs.scan(with_ecosystems(inputs.entries), _scan)
    ]
    hits += [
        (entry.path, "binding.gyp builds a native addon.", 1)
        for entry in inputs.entries
        if posixpath.basename(entry.path) == "binding.gyp"
    ]
    for path, detail, line in hits:
        if not is_test(path):
            yield Finding("native_modules", detail, (f"{path}:{line}",), project=project_of(path))


def _scan(content: bytes, ecosystem: str) -> Hits:
    lines = lines_in_code(_CALLS[ecosystem], content, ecosystem) if _HINT.search(content) else []
    return [(ecosystem, line) for line in lines]


def _in_dependencies(projects: Projects, inputs: Inputs) -> Iterator[Finding]:
    packages = [(project.path, one) for project in projects.projects for one in project.packages]
    siblings = {(one.ecosystem, one.workspace or path, one.name): one for path, one in packages}
    for path, package in packages:
        inputs.check_time()
        for evidence in package.builds_native_code:
            detail = "The manifest declares native code."
            yield Finding("native_modules", detail, (evidence,), project=path)
        scope = (package.ecosystem, package.workspace or path)
        for needed, via in _needed(package, projects.locked, scope, siblings):
            if name := _in_catalog(package.ecosystem, needed):
                detail = f"Depends on {name}{f' through {via}' if via else ''}."
                place = (needed.evidence[0],)
                yield Finding("native_modules", detail, place, needed.confidence, project=path)


def _needed(
    package: Package,
    locked: list[LockEntry],
    scope: tuple[Ecosystem, str],
    siblings: dict[tuple[Ecosystem, str, str | None], Package],
) -> Iterator[tuple[Dependency | LockEntry, str | None]]:
    """What the package needs outside development, and the direct dependency that leads there."""
    queue: deque[tuple[Dependency | LockEntry, str | None]]
    queue = deque((one, None) for one in package.dependencies if not one.dev)
    direct = {one.name for one, _ in queue}
    seen: set[int] = set()
    members = {package.name}
    while queue:
        needed, via = queue.popleft()
        if via is None or needed.name not in direct:
            yield needed, via
        fresh = [index for index in needed.requires if index not in seen and not locked[index].dev]
        seen.update(fresh)
        queue.extend((locked[index], via or needed.name) for index in fresh)
        if needed.name not in members and (member := siblings.get((*scope, needed.name))):
            members.add(needed.name)
            queue.extend((one, via or needed.name) for one in member.dependencies if not one.dev)
    yield from ((locked[index], None) for index in package.unexplained if index not in seen)


def _in_catalog(ecosystem: str, needed: Dependency | LockEntry) -> str | None:
    names = [needed.name]
    if ecosystem == "go":
        names = needed.name.split("/")
    elif ecosystem == "java":
        names = needed.name.split(":")[1:]
    elif ecosystem == "python" and isinstance(needed, Dependency) and needed.name == "psycopg":
        names = [f"psycopg-{extra}" for extra in needed.extras]
    return next((name for name in names if name in CATALOG[ecosystem]), None)


NATIVE_MODULES = Probe(
    "native_modules",
    2,
    Findings,
    _run,
    globs=("binding.gyp", *globs_of(*_CALLS)),
    depends_on=(PROJECTS,),
)
