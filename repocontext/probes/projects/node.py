"""Reads Node.js packages and workspaces."""

import posixpath
from collections.abc import Iterator
from typing import Any

from repocontext.probes.base import Inputs
from repocontext.probes.formats import Document, string, strings, table
from repocontext.probes.projects import node_lockfiles
from repocontext.probes.projects.model import (
    Dependency,
    EcosystemReader,
    Package,
    manifests_named,
    pinned_version,
)

_SECTIONS = ("dependencies", "optionalDependencies", "devDependencies", "peerDependencies")
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall")
_VERSION_FILES = (".nvmrc", ".node-version")


def _read(inputs: Inputs, folder: str, paths: list[str]) -> Package:
    package = Package("node", [], runtime_version=pinned_version(inputs, folder, *_VERSION_FILES))
    for path in paths:
        with inputs.reading(path):
            document = inputs.document(path)
            if posixpath.basename(path) == "package.json":
                _read_manifest(package, document)
            else:
                package.workspaces += strings(document.yaml().get("packages"))
    return package


def _read_manifest(package: Package, document: Document) -> None:
    manifest = document.json()
    workspaces, scripts = manifest.get("workspaces"), table(manifest, "scripts")
    package.name = string(manifest.get("name")) or None
    package.package_manager = string(manifest.get("packageManager")).partition("@")[0] or None
    engine = string(table(manifest, "engines").get("node"))
    package.runtime_version = engine or package.runtime_version
    package.workspaces += strings(table(workspaces).get("packages", workspaces))
    package.dependencies = list(_dependencies(document, manifest))
    package.install_scripts = [
        document.find("scripts", name) for name in _INSTALL_SCRIPTS if scripts.get(name)
    ]


def _dependencies(document: Document, manifest: dict[str, Any]) -> Iterator[Dependency]:
    seen = set()
    for section in _SECTIONS:
        for key, value in table(manifest, section).items():
            if key in seen:
                continue
            seen.add(key)
            name = node_lockfiles.real_name(key, string(value))
            yield Dependency(
                name,
                string(value) or None,
                dev=section == "devDependencies",
                evidence=[document.find(section, key)],
                confidence="high",
                alias=None if name == key else key,
            )


READER = EcosystemReader(
    globs=("package.json", "pnpm-workspace.yaml", *_VERSION_FILES),
    project_folder=manifests_named("package.json", "pnpm-workspace.yaml"),
    read=_read,
    lockfiles={
        "pnpm-lock.yaml": ("pnpm", node_lockfiles.pnpm),
        "yarn.lock": ("yarn", node_lockfiles.yarn),
        "bun.lock": ("bun", node_lockfiles.bun),
        "npm-shrinkwrap.json": ("npm", node_lockfiles.npm),
        "package-lock.json": ("npm", node_lockfiles.npm),
        "bun.lockb": ("bun", None),
    },
    package_manager="npm",
    needs_lockfile=True,
)
