"""The lockfiles of uv, Poetry, Pipenv and Cargo, which list packages side by side."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from repocontext.probes.formats import Document, items, string, strings, table
from repocontext.probes.projects.model import LockEntry, LockGraph


def _packages(document: Document) -> Iterator[tuple[dict[str, Any], LockEntry]]:
    headers = re.finditer(r"^\[\[package\]\][ \t]*\n", document.text, re.MULTILINE)
    for entry in map(table, items(document.toml().get("package"))):
        header = next(headers, None)
        evidence = [document.at(header.end() if header else 0)]
        name, version = string(entry.get("name")), string(entry.get("version")) or None
        yield entry, LockEntry(name, version, evidence)


def _python_keys(name: str, extras: list[str]) -> list[str]:
    """A package, and one more key for each extra, which needs further packages."""
    name = canonicalize_name(name)
    return [name, *(f"{name}[{canonicalize_name(extra)}]" for extra in extras)]


def _python_lock() -> LockGraph:
    return LockGraph(lambda member, dependency: _python_keys(dependency.name, dependency.extras))


def _add(lock: LockGraph, locked: LockEntry, needs: dict[str, list[str]]) -> None:
    """`needs` are by extra, and the package's own are under the empty string."""
    name = canonicalize_name(locked.name)
    for extra, keys in needs.items():
        key = _python_keys(name, [extra] if extra else [])[-1]
        lock.entries.setdefault(key, LockEntry(name, locked.version, locked.evidence, locked.dev))
        lock.needs.setdefault(key, []).extend(keys)


def uv(document: Document) -> LockGraph:
    def keys(needs: object) -> list[str]:
        pairs = (
            (string(one.get("name")), strings(one.get("extra"))) for one in map(table, items(needs))
        )
        return [key for name, extras in pairs for key in _python_keys(name, extras)]

    lock = _python_lock()
    for entry, locked in _packages(document):
        if table(entry, "source").keys().isdisjoint({"editable", "virtual"}):
            needs = {"": entry.get("dependencies"), **table(entry, "optional-dependencies")}
            _add(lock, locked, {extra: keys(listed) for extra, listed in needs.items()})
    return lock


def poetry(document: Document) -> LockGraph:
    lock = _python_lock()
    for entry, locked in _packages(document):
        groups = strings(entry.get("groups") or entry.get("category"))
        locked.dev = bool(groups) and "main" not in groups
        required, optional = [], {}
        for name, wanted in table(entry, "dependencies").items():
            details = table(next(iter(items(wanted)), wanted))
            keys = _python_keys(name, strings(details.get("extras")))
            if details.get("optional"):
                optional[keys[0]] = keys
            else:
                required += keys
        needs = {"": required}
        for extra, texts in table(entry, "extras").items():
            names = (canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in strings(texts))
            if keys := [key for name in names for key in optional.get(name, [])]:
                needs[extra] = keys
        _add(lock, locked, needs)
    return lock


def pipenv(document: Document) -> LockGraph:
    content, lock = document.json(), _python_lock()
    for section in ("default", "develop"):
        for name, entry in table(content, section).items():
            version = string(table(entry).get("version")).removeprefix("==") or None
            evidence = [document.find(section, name)]
            _add(lock, LockEntry(name, version, evidence, dev=section == "develop"), {"": []})
    return lock


def cargo(document: Document) -> LockGraph:
    """Cargo writes a dependency as `name`, or as `name version` if several versions are locked."""
    lock = LockGraph()
    keys_by_name = defaultdict(list)
    for entry, locked in _packages(document):
        # A workspace member's list mixes in its dev-dependencies, so its manifest is used instead.
        if "source" in entry:
            lock.entries[key := f"{locked.name} {locked.version}"] = locked
            lock.needs[key] = [
                " ".join(one.split()[:2]) for one in strings(entry.get("dependencies"))
            ]
            keys_by_name[locked.name].append(key)
    for needs in lock.needs.values():
        needs[:] = [key for need in needs for key in keys_by_name.get(need, [need])]
    return lock
