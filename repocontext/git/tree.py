"""The files of one commit, read straight from the mirror's objects."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from subprocess import Popen
from sys import intern
from typing import IO, cast

import msgspec
from pathspec import GitIgnoreSpec

from repocontext.errors import GatherError, UnreadableFile
from repocontext.git.mirror import Mirror
from repocontext.limits import MIB, Limits

SKIPPED_FOLDERS = frozenset(
    {"node_modules", "vendor", "third_party", "testdata", "fixtures", ".venv"}
)
SYMLINK = "120000"
_MAX_HOPS = 8
_MAX_LINK_LENGTH = 4096
# A few trees that nest each other can list billions of paths. So a listing stops at this many
# times the limit on files, or at this many bytes for each of those.
_LISTED_PER_FILE = 3
_BYTES_PER_LISTED = 200
_READ_AHEAD = 50  # requests that are sure to fit a pipe's buffer, so writing never blocks


class TreeFile(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """A file. A symlink has its target's blob and size, or else a `problem`."""

    path: str
    mode: str
    blob: str
    size: int
    problem: str = ""


class Tree:
    def __init__(
        self, entries: dict[str, TreeFile], cat_file: Popen[bytes], limit: int, truncated: bool
    ) -> None:
        self._entries = entries
        self._requests = cast(IO[bytes], cat_file.stdin)
        self._replies = cast(IO[bytes], cat_file.stdout)
        self._link_targets: dict[str, str] = {}
        self.truncated = truncated
        self.files = self._choose_files(limit)

    def _choose_files(self, limit: int) -> list[TreeFile]:
        """The files that probes' globs match. Past `limit`, the deepest are dropped."""
        skipped = cache(lambda folder: not SKIPPED_FOLDERS.isdisjoint(folder.split("/")))
        files = [e for path, e in self._entries.items() if not skipped(path.rpartition("/")[0])]
        if len(files) > limit:
            self.truncated = True
            kept = sorted(files, key=lambda entry: entry.path.count("/"))[:limit]
            files = sorted(kept, key=lambda entry: entry.path)
        listed = (self.lookup(entry.path) if entry.mode == SYMLINK else entry for entry in files)
        return [entry for entry in listed if entry is not None]

    @cached_property
    def names(self) -> list[str]:
        """The lower-cased base name of each of `files`."""
        return [entry.path.rpartition("/")[2].lower() for entry in self.files]

    def lookup(self, path: str) -> TreeFile | None:
        """The file at `path`, through symlinks. None for a folder or a missing path."""
        link = self._entries.get(path)
        try:
            resolved = self._resolve(path)
        except UnreadableFile as problem:
            return link and TreeFile(path, SYMLINK, link.blob, 0, str(problem))
        if target := self._entries.get(resolved):
            return target if resolved == path else TreeFile(path, SYMLINK, target.blob, target.size)
        if link and resolved not in self._folders:
            return TreeFile(path, SYMLINK, link.blob, 0, "is a symlink to a missing file")
        return None

    def children(self, folder: str) -> list[str]:
        """The names directly in `folder`, which may be reached through symlinks."""
        try:
            return sorted(self._folders.get(self._resolve(folder), ()))
        except UnreadableFile:
            return []

    def read(self, entry: TreeFile) -> bytes:
        return next(self.read_many([entry]))

    def read_many(self, entries: Sequence[TreeFile]) -> Iterator[bytes]:
        for start in range(0, len(entries), _READ_AHEAD):
            batch = entries[start : start + _READ_AHEAD]
            self._requests.write("".join(f"{entry.blob}\n" for entry in batch).encode())
            self._requests.flush()
            # Drained before the first is yielded, so a caller that stops leaves no reply behind.
            yield from [self._reply() for _ in batch]

    def _reply(self) -> bytes:
        header = self._replies.readline().split()
        if len(header) != 3:
            raise GatherError("The mirror lost a file while it was being read.")
        content = self._replies.read(int(header[2]))
        self._replies.read(1)
        return content

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for path in self._entries:
            while path:
                path, _, name = path.rpartition("/")
                if path in folders:
                    folders[path].add(name)
                    break
                folders[path] = {name}
        return folders

    def _resolve(self, path: str) -> str:
        resolved, pending, hops = "", path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name == "..":
                if not resolved:
                    raise UnreadableFile("is a symlink that leaves the repository")
                resolved = posixpath.dirname(resolved)
            elif name not in ("", "."):
                entry = self._entries.get(step := posixpath.join(resolved, name))
                if entry is None or entry.mode != SYMLINK:
                    resolved = step
                    continue
                if (hops := hops + 1) > _MAX_HOPS:
                    raise UnreadableFile(f"is a symlink that takes more than {_MAX_HOPS} hops")
                pending += self._target(entry).split("/")[::-1]
        return resolved

    def _target(self, link: TreeFile) -> str:
        if link.size > _MAX_LINK_LENGTH:
            raise UnreadableFile("is a symlink with too long a target")
        if link.blob not in self._link_targets:
            self._link_targets[link.blob] = self.read(link).decode(errors="backslashreplace")
        if self._link_targets[link.blob].startswith("/"):
            raise UnreadableFile("is a symlink to an absolute path")
        return self._link_targets[link.blob]


@contextmanager
def open_tree(mirror: Mirror, commit: str, exclude: Sequence[str] = ()) -> Iterator[Tree]:
    entries, truncated = _list(mirror, commit)
    if exclude:
        excluded = GitIgnoreSpec.from_lines(exclude).match_file
        entries = {path: entry for path, entry in entries.items() if not excluded(path)}
    with mirror.reader("cat-file", "--batch") as git:
        yield Tree(entries, git, mirror.limits.files, truncated)


def _list(mirror: Mirror, commit: str) -> tuple[dict[str, TreeFile], bool]:
    limit = _LISTED_PER_FILE * max(mirror.limits.files, Limits.files)
    entries, unfinished, listed, size = {}, b"", 0, 0
    with mirror.reader("ls-tree", "-r", "-z", "--long", commit) as git:
        while piece := cast(IO[bytes], git.stdout).read(MIB):
            whole, _, unfinished = (unfinished + piece).rpartition(b"\0")
            for line in whole.decode(errors="backslashreplace").split("\0") if whole else ():
                details, _, path = line.partition("\t")
                mode, kind, blob, length = details.split()
                if kind == "blob":  # the rest are submodules
                    entries[path] = TreeFile(path, intern(mode), blob, int(length))
            listed, size = listed + piece.count(0), size + len(piece)
            if listed > limit or size > limit * _BYTES_PER_LISTED:
                return entries, True
    if git.returncode:
        raise GatherError("The commit's files could not be listed.")
    return entries, False
