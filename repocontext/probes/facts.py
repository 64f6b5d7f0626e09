"""The shapes that every probe's output shares."""

from collections.abc import Iterable
from typing import Generic, Literal, TypeVar

import msgspec

Confidence = Literal["high", "medium", "low"]
Status = Literal["ok", "partial", "failed", "not_applicable"]
Severity = Literal["high", "medium", "low"]
LEVELS: tuple[Confidence, ...] = ("high", "medium", "low")
MAX_EVIDENCE = 5

Data = TypeVar("Data")

# Each risk flag's severity, and the probe that raises it.
FLAGS: dict[str, tuple[Severity, str]] = {
    "blocking_shell": ("high", "entrypoint"),
    "shell_form_start": ("medium", "entrypoint"),
    "entrypoint_script": ("medium", "entrypoint"),
    "shell_healthcheck": ("medium", "entrypoint"),
    "runs_as_root": ("medium", "entrypoint"),
    "no_start_command": ("low", "entrypoint"),
    "custom_certs": ("high", "certificates"),
    "os_packages": ("low", "dockerfiles"),
    "unpinned_base": ("medium", "dockerfiles"),
    "unverified_download": ("medium", "dockerfiles"),
    "secret_in_build": ("high", "dockerfiles"),
    "native_modules": ("high", "native_modules"),
    "spawns_shell": ("medium", "shell_usage"),
    "install_scripts": ("low", "projects"),
    "missing_lockfile": ("low", "projects"),
    "committed_secret": ("high", "secrets"),
}


class Output(msgspec.Struct, Generic[Data]):
    status: Status
    confidence: Confidence
    data: Data | None
    warnings: list[str]


class Finding(msgspec.Struct, frozen=True):
    """One reason to raise a risk flag, on a Dockerfile or on a project."""

    flag: str
    detail: str
    evidence: tuple[str, ...]
    confidence: Confidence = "high"
    dockerfile: str | None = None
    project: str | None = None
    rule: str | None = None


class Findings(msgspec.Struct):
    findings: list[Finding]


class SkillSummary(msgspec.Struct):
    name: str
    description: str
    origin: Literal["org", "repo"]
    tasks: list[str]
    matched: list[str]
    sha256: str


def lowest(confidences: Iterable[Confidence]) -> Confidence:
    return max(confidences, key=LEVELS.index, default="high")


def sorted_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Deduplicate findings, and sort them by flag and then by location."""
    return sorted(set(findings), key=lambda f: (f.flag, list(map(place, f.evidence)), f.detail))


def place(evidence: str) -> tuple[str, int]:
    """`path:line` as a key that sorts line 9 before line 10."""
    path, _, line = evidence.rpartition(":")
    return path, int(line) if line.isdigit() else 0
