"""Reads Maven and Gradle projects."""

import posixpath
import re
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from repocontext.probes.base import Inputs
from repocontext.probes.formats import Document, string, strings, table
from repocontext.probes.projects.model import (
    Dependency,
    EcosystemReader,
    Package,
    find_upwards,
    manifests_named,
)

_MANIFESTS = (
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "settings.gradle",
    "settings.gradle.kts",
)
_VERSION_CATALOG = "gradle/libs.versions.toml"
_RELEASE_PROPERTIES = (
    *("maven.compiler.release", "java.version"),
    *("maven.compiler.target", "maven.compiler.source"),
)
_COMMENT_OR_STRING = re.compile(r"""("[^"\n]*"|'[^'\n]*')|//.*|/\*(?s:.*?)(?:\*/|\Z)""")
_GRADLE_DEPENDENCY = re.compile(
    r"""(?<![\w.])(?P<scope>\w{0,40}(?:[iI]mplementation|[aA]pi|[cC]ompile|[rR]untime)(?:Only)?)\b
        ["']?[ \t]*+(?:\(\s*+)?
        (?: (?P<listed>(?:["'][\w.-]++:[^"'\n]*+["']?(?:\s*+,\s*+)?)++)
          | group\s*[:=]\s*["'](?P<map_group>[\w.-]+)["']
            \s*,\s*name\s*[:=]\s*["'](?P<map_name>[\w.-]+)["']
            (?:\s*,\s*version\s*[:=]\s*["'](?P<map_version>[^"'\n]*))?
          | libs\.(?P<alias>[\w.]+) )""",
    re.VERBOSE,
)
_COORDINATES = re.compile(r"""["']([\w.-]+):([\w.-]+)(?::([^"':@\n]*))?""")
_GRADLE_RELEASE = re.compile(
    r"(?:JavaLanguageVersion\.of\(|jvmToolchain\(|(?:source|target)Compatibility\s*+=?)"
    r"""\s*+["']?(?:JavaVersion\.VERSION_)?(\d[\d._]*)"""
)


def _read(inputs: Inputs, folder: str, paths: list[str]) -> Package:
    package = Package("java", [])
    for path in paths:
        with inputs.reading(path):
            if path.endswith("pom.xml"):
                _maven(package, inputs, folder, inputs.document(path))
            else:
                _gradle(package, inputs, folder, path)
    return package


def _maven(package: Package, inputs: Inputs, folder: str, document: Document) -> None:
    project = document.xml()
    # The POMs in the folders above are nearly always its parents.
    properties = ChainMap({}, *find_upwards(inputs, folder, "pom.xml", _maven_properties))

    def value(element: Any, tag: str) -> str:
        text = (element.findtext(tag) or "").strip()
        return re.sub(r"\$\{([\w.-]+)\}", lambda name: properties.get(name[1], name[0]), text[:500])

    group = value(project, "groupId") or value(project, "parent/groupId")
    properties["project.groupId"] = group
    package.name = f"{group}:{value(project, 'artifactId')}"
    package.package_manager = "maven"
    releases = (
        value(project, f"properties/{name}") or properties.get(name) for name in _RELEASE_PROPERTIES
    )
    package.runtime_version = next(filter(None, releases), None)
    package.workspaces += [
        (one.text or "").strip() for one in project.iterfind(".//modules/module")
    ]
    for path in ("dependencies/dependency", "profiles/profile/dependencies/dependency"):
        for one in project.iterfind(path):
            line = next(one.iterfind("artifactId"), one).get("line")
            package.dependencies.append(
                Dependency(
                    name := f"{value(one, 'groupId')}:{value(one, 'artifactId')}",
                    value(one, "version") or None,
                    dev=value(one, "scope") == "test",
                    evidence=[f"{document.path}:{line}"],
                    confidence="low" if "${" in name else "high",
                )
            )


def _maven_properties(inputs: Inputs, path: str) -> dict[str, str]:
    found = inputs.document(path).xml().iterfind("properties/*")
    return {one.tag: (one.text or "").strip()[:500] for one in found}


def _gradle(package: Package, inputs: Inputs, folder: str, path: str) -> None:
    """Read a build script as text. It is really a program, so the confidence is only medium."""
    text = _COMMENT_OR_STRING.sub(lambda m: m[1] or "\n" * m[0].count("\n"), inputs.read(path))
    document = Document(path, text)
    package.package_manager, package.confidence = "gradle", "medium"
    if root := re.search(r"""rootProject\.name\s*=\s*["']([^"'\n]+)""", text):
        package.name = root[1]
    if release := _GRADLE_RELEASE.search(text):
        package.runtime_version = release[1].replace("_", ".")
    if posixpath.basename(path).startswith("settings"):
        for listed in re.findall(r"""\binclude\b[\s(]*+((?:["'][^"'\n]+["'][\s,]*+)++)""", text):
            names = re.findall(r"""["']:?([^"'\n]+)["']""", listed)
            package.workspaces += [name.replace(":", "/") for name in names]
    catalog: dict[str, Any] = next(
        find_upwards(inputs, folder, _VERSION_CATALOG, _version_catalog), {}
    )
    for found in _GRADLE_DEPENDENCY.finditer(text):
        dev = "test" in found["scope"].lower()
        for name, version, offset in _coordinates(found, catalog):
            evidence = [document.at(offset)]
            package.dependencies.append(Dependency(name, version or None, dev, evidence, "medium"))


def _coordinates(found: re.Match[str], catalog: dict[str, Any]) -> Iterator[tuple[str, str, int]]:
    """Each dependency of one declaration: its name, its version and where it stands."""
    if found["listed"]:
        for one in _COORDINATES.finditer(found.string, *found.span("listed")):
            yield f"{one[1]}:{one[2]}", one[3], one.start()
    elif found["alias"]:
        for name, version in _from_catalog(found["alias"].removesuffix(".get"), catalog):
            yield name, version, found.end()
    else:
        yield f"{found['map_group']}:{found['map_name']}", found["map_version"], found.end()


def _from_catalog(alias: str, catalog: dict[str, Any]) -> Iterator[tuple[str, str]]:
    bundle = strings(table(catalog, "bundles").get(alias.removeprefix("bundles.")))
    for key in map(_accessor, bundle) if alias.startswith("bundles.") else [alias]:
        library = table(catalog, "libraries").get(key)
        details = table(library)
        module = string(library) or string(details.get("module"))
        group, name, version, *_ = [*module.split(":"), "", ""]
        group, name = group or string(details.get("group")), name or string(details.get("name"))
        reference = _accessor(string(table(details, "version").get("ref")))
        named = table(catalog, "versions").get(reference, details.get("version"))
        if name:
            yield f"{group}:{name}", version or string(named)


def _version_catalog(inputs: Inputs, path: str) -> dict[str, Any]:
    sections = inputs.document(path).toml().items()
    return {name: {_accessor(k): v for k, v in table(one).items()} for name, one in sections}


def _accessor(key: str) -> str:
    return re.sub(r"[-_]", ".", key)


READER = EcosystemReader(
    globs=(*_MANIFESTS, "libs.versions.toml"),
    project_folder=manifests_named(*_MANIFESTS),
    read=_read,
    lockfiles={"gradle.lockfile": ("gradle", None)},
)
