"""Which repository file ends up at a path in the image."""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from repocontext.dockerfile import shell
from repocontext.dockerfile.stages import Build, Copy, Run

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_HOPS = 3  # through COPY --from


class Files(Protocol):
    def exists(self, path: str) -> bool: ...

    def script(self, path: str) -> str: ...


class Origin(NamedTuple):
    """A file in the repository (`path`), or one written in the Dockerfile itself (`inline`)."""

    path: str | None
    inline: str | None = None

    def text(self, files: Files) -> str:
        return files.script(self.path) if self.path else self.inline or ""


def find_program(
    build: Build, word: str, workdir: str, files: Files, *, before: int | None = None
) -> Origin | None:
    """The origin of the file that `word` names, among the chain's copies above line `before`."""
    folders = [workdir] if "/" in word else [*_search_path(build), workdir]
    for folder in folders:
        target = posixpath.normpath(posixpath.join(folder, word))
        if origin := _trace_copies(build, build.final, target, files, before, _MAX_HOPS):
            return origin
    return None


def pipelines_of(run: Run) -> Iterator[shell.Pipeline]:
    """The pipelines that a RUN executes, including those of a heredoc that a shell reads."""
    argv = run.command.argv
    if run.command.form == "exec":
        yield from shell.expand([argv])
        return
    for pipeline in shell.pipelines(argv[-1]):
        yield pipeline
        for command in pipeline:
            opens_heredoc = any(word.startswith("<<") for word in command)
            if opens_heredoc and (
                command[0].startswith("<<") or any(map(shell.is_shell, pipeline))
            ):
                yield from shell.pipelines("".join(run.heredocs))


def _search_path(build: Build) -> list[str]:
    values = [v.value for stage in build.chain() for v in stage.variables if v.name == "PATH"]
    folders = ":".join([*values[-1:], _DEFAULT_PATH]).split(":")
    return [folder for folder in dict.fromkeys(folders) if folder.startswith("/")]


def _trace_copies(
    build: Build, stage: int, target: str, files: Files, before: int | None, hops: int
) -> Origin | None:
    copies = [copy for ancestor in build.chain(stage) for copy in ancestor.copies]
    for copy in reversed(copies):
        if before is not None and copy.line > before:
            continue
        for name, content in copy.inline.items():
            if target in (copy.destination, posixpath.join(copy.destination, name)):
                return Origin(None, content)
        for source in _candidates(copy, target):
            if copy.origin is None:
                origin = _in_context(build, source, files)
            elif hops and (earlier := _stage_index(build, copy.origin)) is not None:
                origin = _trace_copies(build, earlier, f"/{source}", files, copy.line, hops - 1)
            else:
                origin = None
            if origin:
                return origin
    return None


def _candidates(copy: Copy, target: str) -> Iterator[str]:
    """The source paths that `copy` would put at `target`, if they exist."""
    folder = copy.destination.rstrip("/") + "/"
    for written in reversed(copy.sources):
        source = posixpath.normpath(f"/{written.lstrip('/')}")[1:]
        parent, name = posixpath.split(source)
        if target == copy.destination:
            yield source
        elif target.startswith(folder):
            inside = target.removeprefix(folder)
            if "/" not in inside and fnmatchcase(inside, name):
                yield posixpath.join(parent, inside)
            yield posixpath.join(source, inside)


def _in_context(build: Build, source: str, files: Files) -> Origin | None:
    paths = (posixpath.join(posixpath.dirname(build.path), source), source)
    return next((Origin(path) for path in paths if files.exists(path)), None)


def _stage_index(build: Build, name: str) -> int | None:
    numbers = {str(index): index for index in range(len(build.stages))}
    return numbers.get(name, build.stage_named(name))
