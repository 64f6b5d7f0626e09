"""The shape of each view."""

from typing import Literal

import msgspec

from repocontext.probes.facts import Confidence, Severity, SkillSummary, Status
from repocontext.probes.images.entrypoint import Image
from repocontext.probes.index_health import Reason

MAX_VIEW_BYTES = 32_000


class View(msgspec.Struct, kw_only=True):
    version: int = 0
    omitted: int = 0  # entries cut to fit


class AvailableSkills(View):
    skills: list[SkillSummary]


class Entrypoint(View):
    primary: str | None
    images: list[Image]


class RiskFlag(msgspec.Struct):
    id: str
    severity: Severity
    dockerfile: str | None
    project: str | None
    detail: str
    confidence: Confidence
    evidence: list[str]


class RiskFlags(View):
    flags: list[RiskFlag]
    unchecked: list[str]


class ProbeSummary(msgspec.Struct):
    status: Status
    confidence: Confidence
    warnings: int


class IndexHealth(msgspec.Struct):
    status: Literal["fresh", "stale"]
    reasons: list[Reason]
    indexed_commit: str
    seen_commit: str
    gathered_at: str


class ConfidenceSummary(View):
    overall: Confidence
    probes: dict[str, ProbeSummary]
    index_health: IndexHealth


class Views(msgspec.Struct):
    available_skills: AvailableSkills
    entrypoint: Entrypoint
    risk_flags: RiskFlags
    confidence_summary: ConfidenceSummary
