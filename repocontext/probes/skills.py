"""The skills that apply to this repository, from the operator's library and the repo itself."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
from pathspec import GitIgnoreSpec

from repocontext.errors import UnreadableFile
from repocontext.probes.base import Inputs, Probe, decode, digest
from repocontext.probes.code.native_modules import NATIVE_MODULES
from repocontext.probes.code.shell_usage import SHELL_USAGE
from repocontext.probes.facts import Confidence, SkillSummary
from repocontext.probes.formats import Document, string, strings, table
from repocontext.probes.images.certificates import CERTIFICATES
from repocontext.probes.images.dockerfiles import DOCKERFILES
from repocontext.probes.images.entrypoint import ENTRYPOINT
from repocontext.probes.languages import LANGUAGES
from repocontext.probes.projects.probe import PROJECTS
from repocontext.probes.secrets import SECRETS
from repocontext.probes.skills_library import SkillLibrary

SKILL_FILE = "SKILL.md"
_REPO_FOLDERS = (".agents/skills", ".claude/skills")
_FLAG_PROBES: tuple[Probe[Any], ...] = (
    *(PROJECTS, DOCKERFILES, ENTRYPOINT, CERTIFICATES),
    *(NATIVE_MODULES, SHELL_USAGE, SECRETS),
)
_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_FRONT_MATTER = re.compile(r"\n*---[ \t]*\n(.*?)^---[ \t]*$\n*", re.DOTALL | re.MULTILINE)
# Not YAML, but common in published skills: `description: Use when: …`
_UNQUOTED = re.compile(r"^description:[ \t]+([^\s\"'|>][^\n#]*: .*)$", re.MULTILINE)
_MAX_FILES = 200  # in one skill
_MAX_PATHS = 10_000  # of its files and folders, which ends symlink loops


class Skill(SkillSummary):
    bundle: str  # the blob that holds its files
    evidence: list[str]
    confidence: Confidence = "high"


class Skills(msgspec.Struct):
    skills: list[Skill]


class _Folder(NamedTuple):
    origin: Literal["org", "repo"]
    path: str
    files: list[str]  # inside `path`
    read: Callable[[str], str]


def body_of(skill_file: str) -> str:
    front_matter = _FRONT_MATTER.match(skill_file)
    return skill_file[front_matter.end() :] if front_matter else skill_file


def _run(inputs: Inputs) -> Skills | None:
    first: dict[str, str] = {}
    skills = []
    for folder in [*_library_folders(inputs.context.library), *_repo_folders(inputs)]:
        name, path = folder.path.rpartition("/")[2], f"{folder.path}/{SKILL_FILE}"
        try:
            front_matter = _front_matter(name, Document(path, folder.read(path)))
            if name in first:
                raise UnreadableFile(f"is shadowed by {first[name]}")
            first[name] = f"the library's {name}" if folder.origin == "org" else path
            if skill := _skill_if_it_applies(folder, front_matter, inputs):
                skills.append(skill)
        except UnreadableFile as problem:
            inputs.warn(f"{_display_path(folder, path)} {problem}.")
    return Skills(sorted(skills, key=lambda skill: skill.name)) if first else None


def _display_path(folder: _Folder, path: str) -> str:
    return f"The library's {path}" if folder.origin == "org" else path


def _library_folders(library: SkillLibrary) -> Iterator[_Folder]:
    def read(path: str) -> str:
        if path not in library.files:
            raise UnreadableFile(library.unreadable.get(path, "is missing"))
        return decode(library.files[path])

    paths = [path.partition("/") for path in sorted([*library.files, *library.unreadable])]
    for name in dict.fromkeys(name for name, _, _ in paths):
        yield _Folder("org", name, [file for owner, _, file in paths if owner == name], read)


def _repo_folders(inputs: Inputs) -> Iterator[_Folder]:
    seen = set()
    for root in _REPO_FOLDERS:
        paths = [p.removeprefix(f"{root}/") for p in inputs.referenced if p.startswith(f"{root}/")]
        for name in sorted({path.partition("/")[0] for path in paths}):
            files = [path.removeprefix(f"{name}/") for path in paths if path.startswith(f"{name}/")]
            # One folder is often a symlink to the other, which shadows nothing.
            same = (name, inputs.referenced[f"{root}/{name}/{SKILL_FILE}"].blob)
            if same not in seen:
                seen.add(same)
                yield _Folder("repo", f"{root}/{name}", sorted(files), inputs.read)


def _find_inputs(inputs: Inputs) -> None:
    for root in _REPO_FOLDERS:
        for folder in (f"{root}/{name}" for name in inputs.children(root)):
            if inputs.exists(f"{folder}/{SKILL_FILE}"):
                list(islice(_files_in(folder, inputs), _MAX_FILES + 1))


def _files_in(folder: str, inputs: Inputs) -> Iterator[str]:
    pending = [folder]
    for path in islice(pending, _MAX_PATHS):  # grows as it is walked
        if inputs.exists(path):
            yield path
        elif len(pending) < _MAX_PATHS:
            pending += [f"{path}/{name}" for name in inputs.children(path)]


def _front_matter(folder_name: str, document: Document) -> dict[str, Any]:
    if not (found := _FRONT_MATTER.match(document.text)):
        raise UnreadableFile("does not open with YAML front matter between two --- lines")
    text = _UNQUOTED.sub(
        lambda line: f"description: {json.dumps(line[1], ensure_ascii=False)}",
        document.text[: found.end(1)],
    )
    fields = Document(document.path, text).yaml()
    name, description = string(fields.get("name")), string(fields.get("description")).strip()
    if not _NAME.fullmatch(name):
        raise UnreadableFile("needs a name of 1 to 64 lowercase letters, digits and inner hyphens")
    if name != folder_name:
        raise UnreadableFile(f"is named {name}, which is not the name of its folder")
    if not 1 <= len(description) <= 1024:
        raise UnreadableFile("needs a description of 1 to 1024 characters")
    return fields


def _skill_if_it_applies(folder: _Folder, fields: dict[str, Any], inputs: Inputs) -> Skill | None:
    metadata = table(fields, "metadata")
    matched = []
    for key, label, matcher in _CONDITIONS:
        if "*" not in (wanted := _metadata_values(metadata, key)):
            if not (matches := matcher(wanted, inputs)):
                return None
            matched += [f"{label}:{match}" for match in matches]
    bundle, files = inputs.attach(dict(_skill_files(folder, inputs)))
    return Skill(
        fields["name"],
        fields["description"].strip(),
        folder.origin,
        tasks=_metadata_values(metadata, "tasks"),
        matched=sorted(matched),
        sha256=digest(files[SKILL_FILE].encode()),
        bundle=bundle,
        evidence=[f"{folder.path}/{SKILL_FILE}:1"],
    )


def _skill_files(folder: _Folder, inputs: Inputs) -> Iterator[tuple[str, str]]:
    if len(folder.files) > _MAX_FILES:
        where = _display_path(folder, folder.path)
        inputs.warn(f"{where} has more than {_MAX_FILES} files, so some are not served.")
    for file in sorted(folder.files, key=lambda file: file != SKILL_FILE)[:_MAX_FILES]:
        try:
            yield file, folder.read(path := f"{folder.path}/{file}")
        except UnreadableFile as problem:
            inputs.warn(f"{_display_path(folder, path)} {problem}, so it is not served.")


def _metadata_values(metadata: dict[str, Any], key: str) -> list[str]:
    values = (value.strip() for text in strings(metadata.get(key)) for value in text.split(","))
    return sorted(set(filter(None, values))) or ["*"]


def _languages(wanted: list[str], inputs: Inputs) -> set[str]:
    found = inputs.require(LANGUAGES)
    return {one.name for one in found.languages} & set(map(str.lower, wanted)) if found else set()


def _files(wanted: list[str], inputs: Inputs) -> set[str]:
    try:
        matchers = {glob: GitIgnoreSpec.from_lines([glob]).match_file for glob in wanted}
    except ValueError:
        raise UnreadableFile("has a `files` glob that is not valid") from None
    inputs.check_time()
    return {g for g, match in matchers.items() if any(match(e.path) for e in inputs.entries)}


def _flags(wanted: list[str], inputs: Inputs) -> set[str]:
    outputs = [inputs.output(probe) for probe in _FLAG_PROBES]
    raised = {one.flag for output in outputs if output.data for one in output.data.findings}
    if raised.isdisjoint(wanted) and any(output.status == "failed" for output in outputs):
        inputs.mark_partial("A probe failed, so skills for its risk flags may be missing.")
    return raised.intersection(wanted)


_CONDITIONS = (
    ("languages", "language", _languages),
    ("risk-flags", "risk_flag", _flags),
    ("files", "file", _files),
)

SKILLS = Probe(
    "skills",
    2,
    Skills,
    _run,
    globs=("*",),
    depends_on=(LANGUAGES, *_FLAG_PROBES),
    settings=lambda context: context.library.digest,
    find_inputs=_find_inputs,
)
