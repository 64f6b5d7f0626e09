"""Reads Go modules and workspaces."""

from collections.abc import Iterator

from repocontext.errors import UnreadableFile
from repocontext.probes.base import Inputs
from repocontext.probes.projects.model import Dependency, EcosystemReader, Package, manifests_named


def _read(inputs: Inputs, folder: str, paths: list[str]) -> Package:
    package = Package("go", [])
    for path in paths:
        with inputs.reading(path):
            _read_file(package, path, inputs.read(path))
    return package


def _read_file(package: Package, path: str, text: str) -> None:
    for number, (verb, first, *rest), comment in _directives(text):
        if verb == "module":
            package.name = first
        elif verb == "go":
            package.runtime_version = package.runtime_version or first
        elif verb == "use":
            package.workspaces.append(first)
        elif verb == "require":
            version, indirect = next(iter(rest), None), comment.startswith("indirect")
            evidence = [f"{path}:{number}"]
            package.dependencies.append(
                Dependency(first, version, False, evidence, "high", indirect)
            )
    if path.endswith(".mod") and package.name is None:
        raise UnreadableFile("has no module line")


def _directives(text: str) -> Iterator[tuple[int, list[str], str]]:
    """Each directive, with those in a block given the block's verb."""
    block: list[str] = []
    for number, line in enumerate(text.split("\n"), start=1):
        code, _, comment = line.partition("//")
        words = [word.strip('"`') for word in code.replace("(", " ( ").replace(")", " ) ").split()]
        if words[-1:] in (["("], [")"]):
            block = words[:1] if words[-1] == "(" else []
        elif words and len(block + words) > 1:
            yield number, block + words, comment.strip()


READER = EcosystemReader(
    globs=("go.mod", "go.work"),
    project_folder=manifests_named("go.mod", "go.work"),
    read=_read,
    lockfiles={"go.sum": ("go", None), "go.work.sum": ("go", None)},
    package_manager="go",
    needs_lockfile=True,
)
