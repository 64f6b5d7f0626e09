"""A private bare copy of the one commit that a repo's ref points at."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO

from repocontext.errors import GatherError
from repocontext.git.access import GitAccess, fetch_environment, isolated_environment
from repocontext.git.source import GitSource
from repocontext.limits import Limits
from repocontext.secrets.redaction import redact

_TIP = "refs/gathered/tip"
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_PACKS = 32
# An older git silently ignores the setting that pins it to the checked address.
_MIN_GIT_VERSION = (2, 37)
# A git that predates GIT_NO_LAZY_FETCH would fill a partial clone's gaps by running whatever that
# clone's configuration names. With no protocol allowed, it cannot.
_LOCAL_OPTIONS = ["--upload-pack=GIT_ALLOW_PROTOCOL=none git-upload-pack"]
_CAUSES = {
    r"could not read Username|Authentication failed|error: 40[13]|Permission denied \(": (
        "The source refused the credential, or needs one."
    ),
    r"Host key verification failed": "The server's host key is not the credential's host key.",
    r"error: 30\d": "The source redirects. Give the final URL, which often ends in .git.",
    r"does not appear to be a git repository|not found": "No git repository is at the source.",
}


@dataclass(frozen=True)
class ResolvedRef:
    commit: str
    ref: str  # in full, such as refs/heads/main; empty when no ref names the commit


class Mirror:
    def __init__(self, root: Path, limits: Limits) -> None:
        self.root = root
        self.path = root / "0"
        self.limits = limits

    @property
    def git_dir(self) -> Path:
        return self.path / "git"

    def fetch(self, source: GitSource, ref: str, access: GitAccess) -> ResolvedRef:
        """Resolve `ref` at the source now, and fetch its commit without history."""
        self._deadline = time.monotonic() + self.limits.fetch_seconds
        with self._locked_copy() as scratch:
            self._environment = fetch_environment(source, access, scratch)
            self._check_version()
            wanted = self._resolve(source, ref)
            if not (self.git_dir / "HEAD").exists():
                algorithm = "sha1" if len(wanted.commit) == 40 else "sha256"
                self._git("init", "--bare", "--template=", f"--object-format={algorithm}")
            refspec = f"+{wanted.ref or wanted.commit}:{_TIP}"
            options = ["--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules"]
            options += _LOCAL_OPTIONS if source.protocol == "file" else []
            self._size_before = self._size()
            self._git("fetch", *options, "--", source.location, refspec)
            commit = self._git("rev-parse", "--verify", f"{_TIP}^{{commit}}").strip()
            packs = len(self._packs("*.pack"))
            if packs > (1 if self._size() > self.limits.mirror_bytes / 2 else _MAX_PACKS):
                self._git("repack", "-a", "-d", "-n", "-q")  # drops what older commits held
            if self._size() > self.limits.mirror_bytes:
                shutil.rmtree(self.git_dir)
                raise self._too_large()
            return ResolvedRef(commit, wanted.ref)

    def reader(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Start a git command that only reads the mirror."""
        return subprocess.Popen(
            self._command(*arguments),
            env=isolated_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def _check_version(self) -> None:
        found = re.findall(r"\d+", self._git("version"))[:2]
        if tuple(map(int, found)) < _MIN_GIT_VERSION:
            raise GatherError(
                f"Gathers need git {'.'.join(map(str, _MIN_GIT_VERSION))} or later, and the host "
                f"that runs them has {'.'.join(found) or 'an unknown version'}."
            )

    def _resolve(self, source: GitSource, ref: str) -> ResolvedRef:
        if _COMMIT_ID.fullmatch(ref):
            return ResolvedRef(ref, "")
        names = [f"refs/heads/{ref}", f"refs/tags/{ref}", ref] if ref else ["HEAD"]
        listing = self._git("ls-remote", "--symref", "--", source.location, *names)
        commits: dict[str, str] = {}
        branches: dict[str, str] = {}
        for line in listing.splitlines():
            value, _, name = line.partition("\t")
            (branches if value.startswith("ref: ") else commits)[name] = value.removeprefix("ref: ")
        for name in names:
            if name in commits:
                return ResolvedRef(commits[name], branches.get(name, name))
        if ref:
            raise GatherError(f"The source has no branch or tag named {ref!r}.")
        raise GatherError("The repository is empty: its default branch has no commits.")

    @contextmanager
    def _locked_copy(self) -> Iterator[Path]:
        """Lock a copy to fetch into, and yield a scratch folder.

        A git that outlived its worker may hold the usual copy for long, so another is made.
        """
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        copies = (self.root / str(number) for number in count())
        self.path, self._lock = next((one, lock) for one in copies if (lock := _try_lock(one)))
        with self._lock:
            for spare in self.root.iterdir():
                if spare != self.path and (lock := _try_lock(spare)):
                    with lock:
                        shutil.rmtree(spare, ignore_errors=True)
            if (self.path / "unfinished").exists():  # the last write was killed, or met damage
                shutil.rmtree(self.git_dir, ignore_errors=True)
            (scratch := self.path / "scratch").mkdir(mode=0o700, exist_ok=True)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _git(self, *arguments: str) -> str:
        unfinished = self.path / "unfinished"
        if arguments[0] not in ("version", "ls-remote"):
            unfinished.touch()
        with self._start(arguments) as process:
            try:
                output, errors = self._wait(process, grows=arguments[0] == "fetch")
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode:
            raise GatherError(_explain(errors))
        unfinished.unlink(missing_ok=True)
        return output

    def _start(self, arguments: tuple[str, ...]) -> subprocess.Popen[str]:
        try:
            return subprocess.Popen(
                self._command(*arguments),
                env=self._environment,
                cwd=self.path,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
                pass_fds=[self._lock.fileno()],  # a git that outlives its worker keeps the lock
            )
        except FileNotFoundError:
            raise GatherError("git is not installed on the host that runs gathers.") from None

    def _wait(self, process: subprocess.Popen[str], *, grows: bool) -> tuple[str, str]:
        """Wait within the time and size limits. Older commits do not count: they are pruned."""
        while True:
            streams = None
            with suppress(subprocess.TimeoutExpired):
                streams = process.communicate(timeout=0.2)
            if grows and self._size() - self._size_before > self.limits.mirror_bytes:
                raise self._too_large()
            if streams is not None:
                return streams
            if time.monotonic() > self._deadline:
                limit_seconds = self.limits.fetch_seconds
                raise GatherError(f"The fetch took longer than the limit of {limit_seconds:g} s.")

    def _too_large(self) -> GatherError:
        limit = self.limits.mirror_bytes
        return GatherError(f"The repository is over the mirror limit of {limit:,} bytes.")

    def _size(self) -> int:
        size = 0
        for pack in self._packs("*"):
            with suppress(FileNotFoundError):  # git renames a pack once it is whole
                size += pack.stat().st_size
        return size

    def _packs(self, pattern: str) -> list[Path]:
        return list((self.git_dir / "objects" / "pack").glob(pattern))

    def _command(self, *arguments: str) -> list[str]:
        return ["git", f"--git-dir={self.git_dir}", *arguments]


def _try_lock(folder: Path) -> IO[str] | None:
    folder.mkdir(exist_ok=True)
    lock = (folder / "lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def _explain(errors: str) -> str:
    cause = next((text for sign, text in _CAUSES.items() if re.search(sign, errors)), None)
    said = " ".join(redact(errors).replace("\0", "").split())[:400]
    return f"{cause or 'The fetch failed.'} Git said: {said}"
