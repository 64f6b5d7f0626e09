"""Reads Cargo packages and workspaces."""

from collections.abc import Iterator
from typing import Any

from repocontext.probes.base import Inputs
from repocontext.probes.formats import Document, string, strings, table
from repocontext.probes.projects import flat_lockfiles
from repocontext.probes.projects.model import (
    Dependency,
    EcosystemReader,
    Package,
    find_upwards,
    manifests_named,
)

_SECTIONS = ("dependencies", "build-dependencies", "dev-dependencies")


def _read(inputs: Inputs, folder: str, paths: list[str]) -> Package:
    package = Package("rust", [])
    with inputs.reading(paths[0]):
        document = inputs.document(paths[0])
        manifest = document.toml()
        own = table(manifest, "package")
        shared: dict[str, Any] = next(
            find_upwards(inputs, folder, "Cargo.toml", _workspace_table), {}
        )
        package.name = string(own.get("name")) or None
        versions = (own.get("rust-version"), table(shared, "package").get("rust-version"))
        package.runtime_version = next(filter(string, versions), None)
        package.dependencies = list(
            _dependencies(document, manifest, table(shared, "dependencies"))
        )
        if "workspace" in manifest:
            # Cargo refuses a crate below a workspace unless it is a member or is excluded, and
            # path dependencies are members without being listed.
            excluded = [f"!{path}/**" for path in strings(shared.get("exclude"))]
            package.workspaces = [*strings(shared.get("members")), "**", *excluded]
        if own.get("links"):
            package.builds_native_code = [document.find("package", "links")]
    return package


def _workspace_table(inputs: Inputs, path: str) -> dict[str, Any] | None:
    content = inputs.document(path).toml()
    return table(content, "workspace") if "workspace" in content else None


def _dependencies(
    document: Document, manifest: dict[str, Any], shared: dict[str, Any]
) -> Iterator[Dependency]:
    for scope in (manifest, *table(manifest, "target").values()):
        for section in _SECTIONS:
            for key, own in table(scope, section).items():
                value = shared.get(key) if table(own).get("workspace") else own
                yield Dependency(
                    string(table(value).get("package")) or key,
                    string(value) or string(table(value).get("version")) or None,
                    dev=section == "dev-dependencies",
                    evidence=[document.find(section, key)],
                    confidence="high",
                )


READER = EcosystemReader(
    globs=("Cargo.toml",),
    project_folder=manifests_named("Cargo.toml"),
    read=_read,
    lockfiles={"Cargo.lock": ("cargo", flat_lockfiles.cargo)},
    package_manager="cargo",
    needs_lockfile=True,
)
