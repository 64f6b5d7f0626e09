"""Reads Python projects and requirements files."""

import configparser
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.utils import canonicalize_name

from repocontext.errors import UnreadableFile
from repocontext.probes.base import Inputs
from repocontext.probes.facts import Confidence
from repocontext.probes.formats import Document, string, strings, table
from repocontext.probes.projects import flat_lockfiles
from repocontext.probes.projects.model import Dependency, EcosystemReader, Package, pinned_version

_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*+)\s*+(?:\[([^\]]*)\])?\s*+($|[<>=!~(;@].*)", re.S)
_REQUIREMENTS_FILE = re.compile(r"(?:(.*)/)??(?:requirements/[^/]*|[^/]*requirements[^/]*)\.txt")
_INCLUDE = re.compile(r"^[ \t]*(?:-r|--requirement)[ \t=]*(\S+)", re.MULTILINE)
_DEV_WORDS = re.compile(
    r"(?<![a-z])(dev|devel|develop|development|tests?|testing|lint|linting|docs?|documentation"
    r"|typing|types|mypy|ci|local|bench|benchmarks?|coverage)(?![a-z])",
    re.IGNORECASE,
)
_PYTHON_TOKEN = re.compile(r"""#.*|"([^"\n]*)"(\s*:)?|'([^'\n]*)'(\s*:)?|([\[({])|([\])}])""")


def _project_folder(path: str) -> str | None:
    if posixpath.basename(path) in _MANIFESTS:
        return posixpath.dirname(path)
    found = _REQUIREMENTS_FILE.fullmatch(path) if path.endswith(".txt") else None
    return (found[1] or "") if found else None


def follow_includes(inputs: Inputs) -> None:
    for entry in inputs.entries:
        if entry.path.endswith(".txt"):
            list(_with_includes(inputs, entry.path))


def _read(inputs: Inputs, folder: str, paths: list[str]) -> Package:
    package = Package("python", [])
    for path in paths:
        if reader := _MANIFESTS.get(posixpath.basename(path)):
            with inputs.reading(path):
                reader(package, inputs.document(path))
    lists = {path: _is_dev(path.removeprefix(folder)) for path in paths if path.endswith(".txt")}
    seen = set()
    for path in sorted(lists, key=lists.__getitem__):  # a file that production includes is not dev
        for document in _with_includes(inputs, path):
            if document.path not in seen:
                seen.add(document.path)
                package.dependencies += _requirements_file(document, lists[path])
    pinned = pinned_version(inputs, folder, ".python-version")
    package.runtime_version = package.runtime_version or pinned
    return package


def _is_dev(label: str) -> bool:
    return bool(_DEV_WORDS.search(label))


def _with_includes(inputs: Inputs, first: str) -> Iterator[Document]:
    paths = [first]
    for path in paths:  # grows as it is walked
        with inputs.reading(path):
            yield (document := inputs.document(path))
            for name in _INCLUDE.findall(document.text):
                included = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
                if included not in paths and "://" not in name:
                    paths.append(included)


def _requirements_file(document: Document, dev: bool) -> Iterator[Dependency]:
    for number, line in enumerate(document.text.splitlines(), start=1):
        egg = re.search(r"#egg=([\w.-]+)", line) if not line.lstrip().startswith("#") else None
        text = egg[1] if egg else re.split(r"(?:^|\s)(?:#|--)|\\$", line, maxsplit=1)[0]
        yield from _requirement(text, dev, f"{document.path}:{number}")


def _requirement(
    text: str, dev: bool, evidence: str, confidence: Confidence = "high"
) -> Iterator[Dependency]:
    if found := _REQUIREMENT.fullmatch(text.strip()):
        extras: list[str] = sorted(map(canonicalize_name, re.findall(r"[\w.-]+", found[2] or "")))
        constraint = found[3].partition(";")[0].strip(" ()") or None
        name = canonicalize_name(found[1])
        yield Dependency(name, constraint, dev, [evidence], confidence, extras=extras)


def _add_list(
    package: Package, document: Document, texts: Iterable[str], dev: bool, *at: str
) -> None:
    for text in texts:
        name = re.split(r"[^\w.-]", text.strip(), maxsplit=1)[0]
        package.dependencies += _requirement(text, dev, document.find(*at, name))


def _add_table(
    package: Package, document: Document, wanted: dict[str, Any], dev: bool, *at: str
) -> None:
    """Poetry's and Pipenv's tables of `name = "1.0"` or `name = {version = "1.0"}`."""
    for name, value in wanted.items():
        constraint = string(value) or string(table(value).get("version")) or None
        if name == "python":
            package.runtime_version = package.runtime_version or constraint
            continue
        text = f"{name}[{','.join(strings(table(value).get('extras')))}]"
        for dependency in _requirement(text, dev, document.find(*at, name)):
            dependency.constraint = constraint
            package.dependencies.append(dependency)


def _pyproject(package: Package, document: Document) -> None:
    content = document.toml()
    project, tool = table(content, "project"), table(content, "tool")
    poetry, workspace = table(tool, "poetry"), table(tool, "uv", "workspace")
    package.name = canonicalize_name(string(project.get("name") or poetry.get("name"))) or None
    package.runtime_version = string(project.get("requires-python")) or package.runtime_version
    package.package_manager = next((one for one in ("uv", "poetry", "pdm") if one in tool), None)
    package.workspaces = strings(workspace.get("members"))
    package.workspaces += [f"!{glob}" for glob in strings(workspace.get("exclude"))]
    _add_list(package, document, strings(project.get("dependencies")), False, "dependencies")
    for extra, texts in table(project, "optional-dependencies").items():
        _add_list(package, document, strings(texts), _is_dev(extra), "optional-dependencies", extra)
    groups = table(content, "dependency-groups") | table(tool, "pdm", "dev-dependencies")
    groups["dev-dependencies"] = table(tool, "uv").get("dev-dependencies")
    for group, texts in groups.items():
        _add_list(package, document, strings(texts), True, "dependency-groups", group)
    for section in ("dependencies", "dev-dependencies"):
        _add_table(package, document, table(poetry, section), section != "dependencies", section)
    for group in table(poetry, "group"):
        wanted = table(poetry, "group", group, "dependencies")
        _add_table(package, document, wanted, group != "main", "group", group)
    if table(tool, "setuptools").get("ext-modules"):
        package.builds_native_code.append(document.find("ext-modules"))


def _pipfile(package: Package, document: Document) -> None:
    content = document.toml()
    package.package_manager = "pipenv"
    package.runtime_version = string(table(content, "requires").get("python_version")) or None
    for section in ("packages", "dev-packages"):
        _add_table(package, document, table(content, section), section != "packages", section)


def _setup_cfg(package: Package, document: Document) -> None:
    config = configparser.ConfigParser(
        interpolation=None, strict=False, allow_no_value=True, inline_comment_prefixes="#"
    )
    try:
        config.read_string(document.text)
    except (configparser.Error, AttributeError):
        raise UnreadableFile("is not a valid INI file") from None

    def option(section: str, name: str) -> str:
        return config.get(section, name, fallback="") or ""

    package.name = package.name or canonicalize_name(option("metadata", "name")) or None
    package.runtime_version = (
        package.runtime_version or option("options", "python_requires") or None
    )
    for name, dev in (("install_requires", False), ("tests_require", True)):
        _add_list(package, document, option("options", name).splitlines(), dev, name)
    extras = "options.extras_require"
    for extra in config.options(extras) if config.has_section(extras) else ():
        texts = option(extras, extra).splitlines()
        _add_list(package, document, texts, _is_dev(extra), "extras_require", extra)


def _setup_py(package: Package, document: Document) -> None:
    """Read as text: only lists that are written out, in place or in a variable, are seen."""
    text = re.sub(r"(?m)^[ \t]*#.*", lambda comment: " " * len(comment[0]), document.text)
    setup_call = text[max(text.find("setup("), 0) :]
    if name := re.search(r"""\bname\s*=\s*["']([\w.-]+)["']""", setup_call):
        package.name = package.name or canonicalize_name(name[1])
    if python := re.search(r"""\bpython_requires\s*=\s*["']([^"'\n]+)""", text):
        package.runtime_version = package.runtime_version or python[1]
    if native := re.search(r"""\bext_modules\b["'\]]*\s*+[=:]\s*+(?!\[\s*\]|None)""", text):
        package.builds_native_code.append(document.at(native.start()))
    for keyword in ("install_requires", "extras_require", "tests_require"):
        dev = keyword == "tests_require"
        for token in _literal_strings(text, keyword):
            if token[2] or token[4]:  # a key of extras_require
                dev = _is_dev(token[1] or token[3] or "")
            else:
                evidence = document.at(token.start())
                package.dependencies += _requirement(token[1] or token[3], dev, evidence, "medium")


def _literal_strings(text: str, keyword: str) -> Iterator[re.Match[str]]:
    def opening(name: str) -> re.Match[str] | None:
        return re.search(rf"""\b{name}["']?\s*+[=:]\s*+(?=[\[({{])""", text)

    variable = re.search(rf"""\b{keyword}["']?\s*+[=:]\s*+(\w+)""", text)
    start, depth = opening(keyword) or (variable and opening(variable[1])), 0
    for token in _PYTHON_TOKEN.finditer(text, start.end()) if start else ():
        depth += bool(token[5]) - bool(token[6])
        if depth == 0:
            return
        if token[1] or token[3]:
            yield token


_MANIFESTS = {
    "pyproject.toml": _pyproject,
    "Pipfile": _pipfile,
    "setup.cfg": _setup_cfg,
    "setup.py": _setup_py,
}

READER = EcosystemReader(
    globs=(
        *_MANIFESTS,
        *("*requirements*.txt", "requirements/*.txt", "*/requirements/*.txt", ".python-version"),
    ),
    project_folder=_project_folder,
    read=_read,
    lockfiles={
        "uv.lock": ("uv", flat_lockfiles.uv),
        "poetry.lock": ("poetry", flat_lockfiles.poetry),
        "Pipfile.lock": ("pipenv", flat_lockfiles.pipenv),
    },
    package_manager="pip",
)
