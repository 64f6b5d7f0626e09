"""What processes use, and signals to whole families of them. Reads /proc, so Linux only."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    memory_mib: float
    peak_mib: float
    threads: int
    descriptors: int

    def __str__(self):
        return f"{self.memory_mib:.1f} MiB, {self.threads} threads, {self.descriptors} descriptors"


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return dict(line.split(":", 1) for line in lines)


def usage(server):
    """Of a server's web worker."""
    pid = server.process.pid
    memory, peak, threads = (
        int(status(pid)[name].split()[0]) for name in ("VmRSS", "VmHWM", "Threads")
    )
    return Usage(memory / 1024, peak / 1024, threads, len(list(Path(f"/proc/{pid}/fd").iterdir())))


def children(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def family(pid):
    """A process and its descendants. PostgreSQL's each have a process group of their own."""
    return [pid, *(each for child in children(pid) for each in family(child))]


def send(pids, signal):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal)


def child_running(parent, word):
    """The child whose command line has this word, or None."""
    for pid in children(parent):
        with contextlib.suppress(OSError):
            if word in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                return pid
    return None
