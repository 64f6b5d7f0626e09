"""Each Dockerfile's parse tree and stages, and the risks in how it builds."""

import posixpath
import re
from collections.abc import Iterator
from itertools import dropwhile

import msgspec

from repocontext.dockerfile import shell
from repocontext.dockerfile.files import pipelines_of
from repocontext.dockerfile.reader import read_dockerfile
from repocontext.dockerfile.stages import Build, evaluate
from repocontext.errors import UnreadableFile
from repocontext.probes.base import BuildSettings, Inputs, Probe
from repocontext.probes.facts import Confidence, Finding, sorted_findings
from repocontext.probes.languages import language_of
from repocontext.secrets.known_values import NONE_KNOWN, REDACTED, KnownSecrets
from repocontext.secrets.redaction import redact, redact_data

_NOT_DOCKERFILES = (".dockerignore", ".j2", ".template", ".md")
_INSTALL = {"install", "reinstall", "groupinstall", "localinstall"}
_INSTALLERS = {
    "apt": _INSTALL,
    "apt-get": _INSTALL | {"build-dep"},
    "apk": {"add"},
    "yum": _INSTALL,
    "dnf": _INSTALL,
    "microdnf": _INSTALL,
    "zypper": {"install", "in"},
}


class Dockerfiles(msgspec.Struct):
    dockerfiles: list[Build]
    findings: list[Finding]


def image_finding(
    build: Build, flag: str, detail: str, *lines: int, confidence: Confidence = "high"
) -> Finding:
    evidence = tuple(f"{build.path}:{line}" for line in sorted(set(lines)))
    return Finding(flag, detail, evidence, confidence, dockerfile=build.path)


def image_tag(image: str) -> str:
    return posixpath.basename(image.partition("@")[0]).partition(":")[2]


def _run(inputs: Inputs) -> Dockerfiles | None:
    builds: list[Build] = []
    findings: list[Finding] = []
    for path in (entry.path for entry in inputs.entries):
        if path.lower().endswith(_NOT_DOCKERFILES):
            continue
        with inputs.reading(path):
            secrets: set[str] = set()
            if build := _read(inputs, path, secrets):
                builds.append(build)
                findings += _secrets(build, KnownSecrets(secrets))
                for check in (_os_packages, _unpinned_base, _downloads):
                    findings += check(build)
    for path in inputs.context.builds.keys() - {entry.path for entry in inputs.entries}:
        inputs.warn(f"{path} has build settings, but is not one of the Dockerfiles.")
    return Dockerfiles(builds, sorted_findings(findings)) if builds else None


def _read(inputs: Inputs, path: str, secrets: set[str]) -> Build | None:
    """Parse and evaluate a Dockerfile. Adds the secrets in its variables to `secrets`."""

    def add_secret(secret: str) -> None:
        secrets.add(secret)
        inputs.add_secret(secret)

    settings = inputs.context.builds.get(path, BuildSettings())
    text = inputs.read(path)
    try:
        dockerfile = read_dockerfile(text)
        return evaluate(path, dockerfile, settings.target, settings.build_args, add_secret)
    except UnreadableFile:
        # Dockerfile.go may build a Go service, but dockerfile.go is often source code.
        if language_of(path) and not re.search(r"^FROM ", text, re.MULTILINE):
            return None
        raise


def _os_packages(build: Build) -> Iterator[Finding]:
    for run in (run for stage in build.chain() for run in stage.runs):
        for command in (command for pipeline in pipelines_of(run) for command in pipeline):
            name = shell.program_name(command)
            if _INSTALLERS.get(name, set()).intersection(command[1:]):
                detail = f"Installs OS packages with {name}."
                yield image_finding(build, "os_packages", detail, run.command.line)


def _unpinned_base(build: Build) -> Iterator[Finding]:
    base = build.stages[build.final].config.base_image
    if base.value == "scratch" or "@" in base.value or image_tag(base.value) not in ("", "latest"):
        return
    if base.resolved:
        detail = f"The base image {base.value} is pinned to no version or digest."
        yield image_finding(build, "unpinned_base", detail, base.line)
    else:
        detail = f"The base image {base.value} is unresolved, and may be unpinned."
        yield image_finding(build, "unpinned_base", detail, base.line, confidence="low")


def _downloads(build: Build) -> Iterator[Finding]:
    for stage in build.stages:
        for copy in stage.copies:
            is_url = any(re.match(r"(?i)https?://", source) for source in copy.sources)
            if copy.keyword == "ADD" and is_url and not copy.checksum:
                detail = "ADD fetches a URL without --checksum."
                yield image_finding(build, "unverified_download", detail, copy.line)
        for run in stage.runs:
            if any(map(_pipes_download_to_shell, pipelines_of(run))):
                detail = "A download is piped to a shell."
                yield image_finding(build, "unverified_download", detail, run.command.line)


def _pipes_download_to_shell(pipeline: shell.Pipeline) -> bool:
    rest = dropwhile(lambda command: shell.program_name(command) not in ("curl", "wget"), pipeline)
    return any(map(shell.is_shell, rest))


def _secrets(build: Build, secrets: KnownSecrets) -> Iterator[Finding]:
    """A finding for each instruction that holds a secret."""
    staged = (instruction for stage in build.stages for instruction in stage.instructions)
    for instruction in (*build.preamble, *staged):
        keyword, line = instruction.keyword, instruction.start_line
        declares = keyword in ("ARG", "ENV", "LABEL")
        texts = [*instruction.flags, *(heredoc.content for heredoc in instruction.heredocs)]
        arguments = redact_data(instruction.arguments, secrets if declares else NONE_KNOWN)
        if hidden := [text for text in (*arguments, *map(redact, texts)) if REDACTED in text]:
            detail = f"{keyword} holds a literal credential."
            if declares and "=" in hidden[0]:
                detail = f"{keyword} {hidden[0].partition('=')[0]} is given a literal value."
            yield image_finding(build, "secret_in_build", detail, line)


DOCKERFILES = Probe(
    "dockerfiles",
    3,
    Dockerfiles,
    _run,
    globs=(
        *("Dockerfile", "Dockerfile.*", "*.Dockerfile"),
        *("Containerfile", "Containerfile.*", "*.Containerfile"),
    ),
    settings=lambda context: dict(context.builds),
)
