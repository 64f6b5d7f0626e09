"""Render the views from probe outputs. It is pure, so hot and cold answers cannot differ."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from repocontext.hotviews import VERSIONS
from repocontext.hotviews.views import (
    MAX_VIEW_BYTES,
    AvailableSkills,
    ConfidenceSummary,
    Entrypoint,
    IndexHealth,
    ProbeSummary,
    RiskFlag,
    RiskFlags,
    View,
    Views,
)
from repocontext.probes.facts import (
    FLAGS,
    LEVELS,
    MAX_EVIDENCE,
    Finding,
    Output,
    SkillSummary,
    lowest,
)
from repocontext.probes.images.entrypoint import Image
from repocontext.probes.index_health import INDEX_HEALTH, Reason
from repocontext.probes.languages import Language

_MAX_DETAILS = 5

OneView = TypeVar("OneView", bound=View)


@dataclass(frozen=True)
class RenderInput:
    """The last good gather's outputs, and how the latest gather went."""

    commit: str
    outputs: Mapping[str, bytes]  # by probe
    gathered_at: datetime
    seen_commit: str
    gather_failed: bool = False


class _ViewData(msgspec.Struct):
    """The parts of any probe's data that views use. The rest is skipped, not decoded."""

    findings: list[Finding] = []
    images: list[Image] = []
    skills: list[SkillSummary] = []
    reasons: list[Reason] = []
    languages: list[Language] = []


_DECODER = msgspec.json.Decoder(Output[_ViewData])
Outputs = dict[str, Output[_ViewData]]


def render(artifact: RenderInput) -> Views:
    outputs = {name: _DECODER.decode(artifact.outputs[name]) for name in sorted(artifact.outputs)}
    skills, images = _data(outputs, "skills").skills, _data(outputs, "entrypoint").images
    flags = _flags(one for name in outputs for one in _data(outputs, name).findings)
    primary = images[0].dockerfile if images else None
    views = Views(
        _truncate_to_fit(AvailableSkills(skills), skills),
        _truncate_to_fit(Entrypoint(primary, images), images),
        _truncate_to_fit(RiskFlags(flags, _unchecked(outputs)), flags),
        _summary(artifact, outputs),
    )
    for name, version in VERSIONS.items():
        getattr(views, name).version = version
    return views


def labels(contents: Mapping[str, bytes]) -> list[str]:
    """The labels that `list_repos` filters by, such as `language:go` and `stale`.

    The language with the most bytes comes first.
    """
    shown = [_DECODER.decode(content).data or _ViewData() for content in contents.values()]
    languages = [language for one in shown for language in one.languages]
    languages.sort(key=lambda language: -language.bytes)
    others = {f"risk_flag:{finding.flag}" for one in shown for finding in one.findings}
    others |= {"stale" for one in shown if one.reasons}
    return [f"language:{language.name}" for language in languages] + sorted(others)


def _data(outputs: Outputs, probe: str) -> _ViewData:
    return outputs[probe].data or _ViewData()


def _flags(findings: Iterable[Finding]) -> list[RiskFlag]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.flag, finding.dockerfile, finding.project].append(finding)
    flags = [_flag(group) for group in groups.values()]
    return sorted(
        flags, key=lambda f: (LEVELS.index(f.severity), f.id, f.dockerfile or "", f.project or "")
    )


def _flag(findings: list[Finding]) -> RiskFlag:
    """Merge findings into one flag. One is enough to raise it, so it has the highest confidence."""
    findings = sorted(findings, key=lambda finding: LEVELS.index(finding.confidence))
    first = findings[0]
    details = list(dict.fromkeys(finding.detail for finding in findings))
    if (more := len(details) - _MAX_DETAILS) > 0:
        details[_MAX_DETAILS:] = [f"And {more} more."]
    evidence = list(dict.fromkeys(item for finding in findings for item in finding.evidence))
    return RiskFlag(
        id=first.flag,
        severity=FLAGS[first.flag][0],
        dockerfile=first.dockerfile,
        project=first.project,
        detail=" ".join(details),
        confidence=first.confidence,
        evidence=evidence[:MAX_EVIDENCE],
    )


def _unchecked(outputs: Outputs) -> list[str]:
    unfinished = {name for name, one in outputs.items() if one.status in ("failed", "partial")}
    return sorted(flag for flag, (_, probe) in FLAGS.items() if probe in unfinished)


def _summary(artifact: RenderInput, outputs: Outputs) -> ConfidenceSummary:
    reasons = set(_data(outputs, INDEX_HEALTH).reasons)
    if artifact.gather_failed:
        reasons.add("gather_failed")
    if artifact.seen_commit != artifact.commit:
        reasons.add("inputs_changed")
    applicable = (one.confidence for one in outputs.values() if one.status != "not_applicable")
    return ConfidenceSummary(
        overall="low" if artifact.gather_failed else lowest(applicable),
        probes={
            name: ProbeSummary(one.status, one.confidence, len(one.warnings))
            for name, one in outputs.items()
        },
        index_health=IndexHealth(
            status="stale" if reasons else "fresh",
            reasons=sorted(reasons),
            indexed_commit=artifact.commit,
            seen_commit=artifact.seen_commit,
            gathered_at=artifact.gathered_at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        ),
    )


def _truncate_to_fit(view: OneView, entries: list[Any]) -> OneView:
    """Cut `entries`, which is the view's own list, from its end until the view fits."""
    sizes = [len(msgspec.json.encode(entry)) + 1 for entry in entries]
    room = MAX_VIEW_BYTES - (len(msgspec.json.encode(view)) - sum(sizes)) - 16  # for the two counts
    kept = sum(total <= room for total in accumulate(sizes))
    view.omitted = len(entries) - kept
    del entries[kept:]
    return view
