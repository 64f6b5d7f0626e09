"""Runs a stdio server under bubblewrap, with the gateway's files and processes hidden."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings

from upstreams.mcp.transports.stdio.servers import Command, wants_sandbox

NAMESPACES = ("--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc")
# Only root keeps capabilities in a sandbox. With these it could unmount or read past a mount.
DROPPED_CAPABILITIES = (
    "CAP_DAC_READ_SEARCH",
    "CAP_MKNOD",
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_PTRACE",
    "CAP_SYS_RAWIO",
)
# Stands in for the data directory for a server that works there, and keeps what it creates.
WRITABLE_ROOT = "stdio-root"
# What the gateway itself keeps in the data directory. No entry can expose these.
GATEWAY_FILES = (
    "gateway.sqlite3*",
    "hot-views",
    "migrate.lock",
    "mirrors",
    "secret-key*",
    "stdio-servers.json*",
    "storage",
    "store.sqlite3*",
    "tmp????????",  # a private key while it is loaded, or a draft of the stdio file
    WRITABLE_ROOT,
)
BACKUPS = ("*.zip", "backup*")
# Paths also stand in `--option=path`, search paths, URLs and shell scripts.
PATH_SEPARATORS = re.compile(r"""[\s=:,;'"]+""")
MAX_NAME_BYTES = 255
PROBE_SECONDS = 20

# Once bwrap has worked it is always used, so a transient error cannot start a server without it.
_working_programs: set[str] = set()


class Unavailable(Exception):
    """The message says why bubblewrap cannot be used on this host."""


def bubblewrap() -> list[str]:
    """The start of every sandbox's command line. Blocks while it tries one. Raises Unavailable."""
    program = shutil.which("bwrap")
    if program is None:
        raise Unavailable("bubblewrap is not installed")
    arguments = [program, *NAMESPACES]
    for capability in DROPPED_CAPABILITIES if os.geteuid() == 0 else ():
        arguments += ["--cap-drop", capability]
    if program not in _working_programs:
        try:
            probe = subprocess.run(
                [*arguments, "/bin/sh", "-c", ":"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={},
                timeout=PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise OSError(errno.ETIMEDOUT, "No answer in time", program) from None
        if probe.returncode:
            cause = probe.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise Unavailable(f"bubblewrap cannot make a sandbox here ({cause})")
        _working_programs.add(program)
    return arguments


def why_not_sandboxed(entry: object) -> str:
    """Empty if this entry of the operator's file runs in a sandbox."""
    if not wants_sandbox(entry):
        return 'its entry has "sandbox": false'
    try:
        bubblewrap()
    except (Unavailable, OSError) as cause:
        return str(cause)
    return ""


class Sandbox:
    """The host as it is, with an empty folder or an unreadable file over each hidden path."""

    def __init__(self) -> None:
        """Raises Unavailable."""
        self._bubblewrap = bubblewrap()
        self._hidden = hidden_paths()

    def is_outdated(self) -> bool:
        """A mount does not cover a file that has been created or replaced since."""
        return not hidden_paths().items() <= self._hidden.items()

    def wrap(self, command: Command, folder: Path, env: Mapping[str, str]) -> list[str]:
        arguments = list(self._bubblewrap)
        # A mount point cannot be renamed, so no server can move a hidden path into the sight of
        # the next. Each mount covers the deeper ones, which keeps the tree one file system.
        parents = {parent for path in self._hidden for parent in path.parents[:-1]}
        for parent in sorted(parents, reverse=True):
            arguments += ["--dev-bind", str(parent), str(parent)]
        data_dir: Path = settings.DATA_DIR
        named = named_in_data_dir([command.command, *command.args, *env.values()], folder)
        # Such a server may need whatever lies beside its files, and may create more.
        works_there = data_dir in (folder, Path(env.get("HOME", folder)).resolve()) or not all(
            map(Path.is_dir, named)
        )
        if works_there:
            (data_dir / WRITABLE_ROOT).mkdir(exist_ok=True)
            named |= {path for path in data_dir.iterdir() if not any(map(path.match, BACKUPS))}
        shown = set(filter(self._may_expose, named))
        read_only = []
        for path in sorted({*self._hidden, *shown}):
            if path in shown:
                arguments += ["--bind-try", str(path), str(path)]
            elif path == data_dir and works_there:
                arguments += ["--bind", str(path / WRITABLE_ROOT), str(path)]
            elif path.is_dir():
                arguments += ["--tmpfs", str(path)]
                read_only += ["--remount-ro", str(path)]  # or what is saved there would be lost
            elif path.parent != data_dir:
                arguments += ["--ro-bind", os.devnull, str(path)]
        arguments += read_only
        return [*arguments, "--chdir", str(folder), "--", command.command, *command.args]

    def _may_expose(self, path: Path) -> bool:
        """A mount shows what a symbolic link leads to, with nothing in it hidden."""
        if is_gateway_file(path) or path in self._hidden:
            return False
        if not path.is_symlink():
            return True
        target = path.resolve()
        if (top := entry_of_data_dir(target)) and is_gateway_file(top):
            return False
        return not any(
            hidden.is_relative_to(target)
            or (target.is_relative_to(hidden) and hidden != settings.DATA_DIR)
            for hidden in self._hidden
        )


def hidden_paths() -> dict[Path, int]:
    """The existing paths to hide, each with its inode."""
    data_dir: Path = settings.DATA_DIR
    paths = {data_dir, settings.STDIO_SERVERS, *settings.STDIO_HIDDEN_PATHS}
    for link in data_dir.iterdir():
        if is_gateway_file(link) and link.is_symlink():
            # SQLite keeps its log beside the real file.
            paths |= {Path(f"{link.resolve()}{ending}") for ending in ("", "-wal", "-shm")}
    for url in filter(None, settings.GATEWAY_DATABASES.values()):
        if url.startswith("unix:"):
            paths.add(Path(urlsplit(url).path))
    for file in (Path(".env"), *data_dir.glob("*.env")):
        with contextlib.suppress(OSError):
            if file.is_file() and b"CONTEXTGW_" in file.read_bytes():  # a pipe would block
                paths.add(file)
    found = {}
    for path in map(Path.resolve, paths):
        if not (path.parent == data_dir and is_gateway_file(path)):  # hidden with their folder
            with contextlib.suppress(OSError):
                found[path] = path.stat().st_ino
    return found


def is_gateway_file(path: Path) -> bool:
    return any(map(path.match, GATEWAY_FILES))


def named_in_data_dir(words: Iterable[str], folder: Path) -> set[Path]:
    """The operator's files and folders there that an entry names. They need not exist yet."""
    found = set()
    for word in (".", *words):
        for text in {word, *PATH_SEPARATORS.split(word)}:
            # The second is for a data directory that is reached through a symbolic link.
            for normalized in (os.path.normpath, os.path.realpath):
                top = entry_of_data_dir(Path(normalized(folder / text)))
                if top and len(os.fsencode(top.name)) <= MAX_NAME_BYTES:
                    found.add(top)
    return {path for path in found if not is_gateway_file(path)}


def entry_of_data_dir(path: Path) -> Path | None:
    """The child of the data directory that is this path or contains it."""
    return next((each for each in (path, *path.parents) if each.parent == settings.DATA_DIR), None)
