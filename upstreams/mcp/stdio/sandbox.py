"""Runs a stdio server under bubblewrap, without sight of the gateway's files and processes."""

import contextlib
import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings

from upstreams.mcp.stdio.servers import Command, wants_sandbox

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
# What the gateway itself keeps in the data directory. No entry can bring these into sight.
GATEWAY_FILES = (
    "gateway.sqlite3*",
    "hot-views",
    "mirrors",
    "secret-key*",
    "stdio-servers.json*",
    "storage",
    "store.sqlite3*",
)
PROBE_SECONDS = 20

# Once one has worked it is always used, so that a passing fault cannot start a server without it.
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

    def wrap(self, command: Command, folder: Path) -> list[str]:
        arguments = list(self._bubblewrap)
        # A mount point cannot be renamed, so no server can move a hidden path into the sight of
        # the next. Each mount covers the deeper ones, which keeps the tree one file system.
        parents = {parent for path in self._hidden for parent in path.parents[:-1]}
        for parent in sorted(parents, reverse=True):
            arguments += ["--dev-bind", str(parent), str(parent)]
        folders = [path for path in self._hidden if path.is_dir()]
        shown = set(operators_files(command, folder)) - self._hidden.keys()
        for path in sorted({*self._hidden, *shown}):
            if path in shown:
                arguments += ["--bind", str(path), str(path)]
            elif path in folders:
                arguments += ["--tmpfs", str(path)]
            else:
                arguments += ["--ro-bind", os.devnull, str(path)]
        for path in folders:
            arguments += ["--remount-ro", str(path)]  # or what a server saved there would be lost
        return [*arguments, "--chdir", str(folder), "--", command.command, *command.args]


def hidden_paths() -> dict[Path, int]:
    """Each one that exists, with its inode."""
    data_dir: Path = settings.DATA_DIR
    paths = {data_dir, settings.STDIO_SERVERS, *settings.STDIO_HIDDEN_PATHS}
    for link in data_dir.iterdir():
        if is_gateways(link) and link.is_symlink():
            # SQLite keeps its log beside the real file.
            paths |= {Path(f"{link.resolve()}{ending}") for ending in ("", "-wal", "-shm")}
    for url in filter(None, settings.GATEWAY_DATABASES.values()):
        if url.startswith("unix:"):
            paths.add(Path(urlsplit(url).path))
    with contextlib.suppress(OSError):
        if b"CONTEXTGW_" in Path(".env").read_bytes():
            paths.add(Path(".env"))
    found = {}
    for path in map(Path.resolve, paths):
        if not (path.parent == data_dir and is_gateways(path)):  # hidden with their folder
            with contextlib.suppress(OSError):
                found[path] = path.stat().st_ino
    return found


def is_gateways(path: Path) -> bool:
    return any(map(path.match, GATEWAY_FILES))


def operators_files(command: Command, folder: Path) -> Iterator[Path]:
    """The files and folders of the data directory that an entry names, such as its program."""
    data_dir: Path = settings.DATA_DIR
    for word in (".", command.command, *command.args, *command.env.values()):
        path = Path(os.path.normpath(folder / word))
        if data_dir in path.parents:
            top = data_dir / path.relative_to(data_dir).parts[0]
            # Unlike pathlib's, this takes an argument that is too long to be a path.
            if os.path.exists(top) and not is_gateways(top):  # noqa: PTH110
                yield top
