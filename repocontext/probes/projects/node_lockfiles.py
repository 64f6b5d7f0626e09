"""The lockfiles of npm, Yarn, pnpm and Bun, as graphs. Workspace members are left out."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from repocontext.errors import UnreadableFile
from repocontext.probes.formats import Document, YamlMapping, items, string, table
from repocontext.probes.projects.model import Dependency, LockEntry, LockGraph, ancestors

_NEEDS = ("dependencies", "optionalDependencies")
_NEEDS_AND_PEERS = (*_NEEDS, "peerDependencies")
_YARN_PAIR = re.compile(r'\s*(?:"([^"]+)"|([^\s"]+?)):?(?:\s+"?(.*?)"?)?')
_PNPM_KEY = re.compile(r"/?((?:@[^/]+/)?[^/@]+)[/@]([^(_]*).*", re.DOTALL)
_TRAILING_COMMA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|,(?=\s*+[}\]])')


def real_name(name: str, constraint: str) -> str:
    """`"image": "npm:sharp@1"` installs sharp."""
    alias = re.match(r"npm:(@?[a-z][^@]*)(@|$)", constraint)
    return alias[1] if alias else name


def _split(specifier: str) -> tuple[str, str]:
    name, _, rest = specifier[1:].partition("@")
    return specifier[:1] + name, rest


def npm(document: Document) -> LockGraph:
    content = document.json()
    packages = table(content, "packages") or dict(_nested(content, ""))

    def nearest(folder: str, name: str) -> Sequence[str]:
        keys = (f"{parent}/node_modules/{name}".lstrip("/") for parent in ancestors(folder))
        return next(([key] for key in keys if key in packages), [])

    lock = LockGraph(lambda member, one: nearest(member, one.alias or one.name))
    for key, entry in ((key, table(entry)) for key, entry in packages.items()):
        _, installed, name = key.rpartition("node_modules/")
        if installed and not entry.get("link"):
            evidence = document.find(key) if "packages" in content else document.find(name)
            name, version = string(entry.get("name")) or name, string(entry.get("version")) or None
            lock.entries[key] = LockEntry(name, version, [evidence], dev=entry.get("dev") is True)
            sections = _NEEDS_AND_PEERS if "packages" in content else ("requires",)
            lock.needs[key] = [k for name in _needs(entry, sections) for k in nearest(key, name)]
    return lock


def _needs(entry: dict[str, Any], sections: Sequence[str]) -> list[str]:
    """An optional peer is there only if something else asks for it."""
    meta = table(entry, "peerDependenciesMeta")
    optional = {name for name in meta if table(meta, name).get("optional")}
    optional.update(map(string, items(entry.get("optionalPeers"))))
    return [
        name
        for section in sections
        for name in table(entry, section)
        if section != "peerDependencies" or name not in optional
    ]


def _nested(entry: dict[str, Any], folder: str) -> Iterator[tuple[str, Any]]:
    """Version 1's tree, under the keys that later versions use."""
    for name, child in table(entry, "dependencies").items():
        yield f"{folder}node_modules/{name}", child
        yield from _nested(table(child), f"{folder}node_modules/{name}/")


def yarn(document: Document) -> LockGraph:
    """Both Yarn 1's own format and the YAML of later versions, which is laid out alike."""
    keys: dict[str, str] = {}  # by specifier
    lock = LockGraph(
        lambda member, one: [keys.get(_yarn_id(one.alias or one.name, one.constraint), "")]
    )
    key = section = ""
    for number, line in enumerate(document.text.split("\n"), start=1):
        indent, line = len(line) - len(line.lstrip()), line.rstrip()
        if not line or line[indent] == "#":
            continue
        if indent == 0:
            if not line.endswith(":"):
                raise UnreadableFile(f"is not a Yarn lockfile (line {number})")
            specifiers = [_split(part.strip(' "')) for part in line[:-1].split(",")]
            name, wanted = specifiers[0]
            key = "" if name == "__metadata" or "@workspace:" in line else line
            if key:
                keys |= {_yarn_id(*specifier): key for specifier in specifiers}
                lock.entries[key] = LockEntry(
                    real_name(name, wanted), None, [f"{document.path}:{number}"]
                )
        elif key and (pair := _YARN_PAIR.fullmatch(line[:1000])):
            name = pair[1] or pair[2]
            section = name if indent == 2 else section
            if indent == 2 and name == "version":
                lock.entries[key].version = pair[3]
            elif indent == 4 and section in _NEEDS:
                lock.needs.setdefault(key, []).append(_yarn_id(name, pair[3]))
    # `resolutions` in package.json can lock a package under another range than the one asked for.
    by_name = {entry.name: key for key, entry in lock.entries.items()}
    for needs in lock.needs.values():
        needs[:] = [keys.get(need) or by_name.get(_split(need)[0], "") for need in needs]
    return lock


def _yarn_id(name: str, wanted: str | None) -> str:
    return f"{name}@{(wanted or '').removeprefix('npm:')}"


def pnpm(document: Document) -> LockGraph:
    content = document.yaml()
    packages = content.get("snapshots") or content.get("packages")
    importers = table(content, "importers") or {".": content}

    def keys(name: str, version: object) -> list[str]:
        """As versions 9, 6 and 5 spell them. An alias has the whole key for its version."""
        version = string(version) or string(table(version).get("version"))
        return [f"{name}@{version}", f"/{name}@{version}", f"/{name}/{version}", version]

    def locate(member: str, dependency: Dependency) -> list[str]:
        name = dependency.alias or dependency.name
        sections = (table(importers, member or ".", one) for one in (*_NEEDS, "devDependencies"))
        return [key for section in sections if name in section for key in keys(name, section[name])]

    lock = LockGraph(locate)
    if not isinstance(packages, YamlMapping):
        return lock
    for key, entry in packages.items():
        if parts := _PNPM_KEY.fullmatch(key):
            evidence = [f"{document.path}:{packages.lines[key]}"]
            lock.entries[key] = LockEntry(
                parts[1], parts[2], evidence, table(entry).get("dev") == "true"
            )
            needs = (pair for section in _NEEDS for pair in table(entry, section).items())
            lock.needs[key] = [one for name, version in needs for one in keys(name, version)]
    return lock


def bun(document: Document) -> LockGraph:
    content = Document(document.path, _TRAILING_COMMA.sub(r"\1", document.text)).json()
    packages, workspaces = table(content, "packages"), table(content, "workspaces")

    def nearest(owner: str, name: str) -> Sequence[str]:
        owners = re.findall(r"(?:@[^/]+/)?[^/]+", owner)
        keys = ("/".join([*owners[:depth], name]) for depth in range(len(owners), -1, -1))
        return next(([key] for key in keys if key in packages), [])

    def locate(member: str, dependency: Dependency) -> Sequence[str]:
        owner = string(table(workspaces, member).get("name")) if member else ""
        return nearest(owner, dependency.alias or dependency.name)

    lock = LockGraph(locate)
    lines = {m[1]: m.start(1) for m in re.finditer(r'^ *"([^"\n]+)": *\["', document.text, re.M)}
    for key, entry in packages.items():
        name, version = _split(string(next(iter(items(entry)), "")))
        if name and not version.startswith("workspace:"):
            lock.entries[key] = LockEntry(name, version, [document.at(lines.get(key, 0))])
            details = next((part for part in entry if isinstance(part, dict)), {})
            lock.needs[key] = [
                k for n in _needs(details, _NEEDS_AND_PEERS) for k in nearest(key, n)
            ]
    return lock
