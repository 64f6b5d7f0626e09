"""The operator's library of skills: a folder with one folder per skill."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec


@dataclass(frozen=True)
class SkillLibrary:
    files: dict[str, bytes] = field(default_factory=dict)  # by path inside the library
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by path

    @cached_property
    def digest(self) -> str:
        content = msgspec.msgpack.encode([self.files, self.unreadable], order="sorted")
        return hashlib.sha256(content).hexdigest()


def read_library(folder: Path, largest_file: int) -> SkillLibrary:
    """A skill's folder may be a symlink, but nothing inside it may lead out of the library."""
    library = SkillLibrary()
    for skill in (manifest.parent for manifest in folder.glob("[!.]*/SKILL.md")):
        folders = (skill.resolve(), folder.resolve())
        for file in skill.rglob("*"):
            path = file.relative_to(folder).as_posix()
            if "/." in path or not path.isprintable() or file.is_dir():
                continue
            try:
                if not any(map(file.resolve().is_relative_to, folders)):
                    library.unreadable[path] = "is a symlink that leaves the library"
                elif file.stat().st_size > largest_file:
                    library.unreadable[path] = f"is over the size limit of {largest_file:,} bytes"
                elif file.is_file():
                    library.files[path] = file.read_bytes()
            except (OSError, RuntimeError):
                library.unreadable[path] = "cannot be opened"
    return library
