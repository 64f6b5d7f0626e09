"""The jobs that GitHub Actions and GitLab CI run."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Confidence
from repocontext.probes.formats import YamlMapping, items, string, strings, table

_GITLAB_KEYWORDS = {"default", "include", "stages", "variables", "workflow", "spec"}
_GITLAB_DEFAULTS = {"image", "services", "cache", "before_script", "after_script"}
_MAX_EXTENDS = 11  # GitLab's own limit


class Job(msgspec.Struct):
    provider: Literal["github", "gitlab"]
    name: str
    stage: str | None  # for GitHub, the workflow's name
    image: str | None
    runs_on: list[str]
    uses: list[str]
    commands: list[str]
    evidence: list[str]
    confidence: Confidence = "high"


class Jobs(msgspec.Struct):
    jobs: list[Job]


def _run(inputs: Inputs) -> Jobs | None:
    jobs: list[Job] = []
    for path in (entry.path for entry in inputs.entries):
        with inputs.reading(path):
            content = inputs.document(path).yaml()
            jobs += (_github if path.startswith(".github/") else _gitlab)(path, content)
    return Jobs(jobs) if inputs.entries else None


def _github(path: str, workflow: YamlMapping) -> Iterator[Job]:
    jobs = workflow.get("jobs")
    if not isinstance(jobs, YamlMapping):
        return
    for name, job in ((name, table(job)) for name, job in jobs.items()):
        steps = [job, *map(table, items(job.get("steps")))]
        yield Job(
            "github",
            name,
            stage=string(workflow.get("name")) or None,
            image=_image(job.get("container"), "image"),
            runs_on=strings(job.get("runs-on")),
            uses=[used for step in steps for used in strings(step.get("uses"))],
            commands=[command for step in steps for command in strings(step.get("run"))],
            evidence=[f"{path}:{jobs.lines[name]}"],
        )


def _gitlab(path: str, pipeline: YamlMapping) -> Iterator[Job]:
    defaults = {key: pipeline[key] for key in _GITLAB_DEFAULTS & pipeline.keys()}
    defaults |= table(pipeline, "default")
    for name, own in pipeline.items():
        if name.startswith(".") or name in _GITLAB_KEYWORDS | _GITLAB_DEFAULTS or not table(own):
            continue
        job = defaults | _extended(pipeline, name)
        scripts = [job.get(key) for key in ("before_script", "script", "after_script")]
        yield Job(
            "gitlab",
            name,
            stage=string(job.get("stage")) or "test",
            image=_image(job.get("image"), "name"),
            runs_on=strings(job.get("tags")),
            uses=[],
            commands=[c for s in scripts for part in items(s) or [s] for c in strings(part)],
            evidence=[f"{path}:{pipeline.lines[name]}"],
        )


def _extended(pipeline: YamlMapping, name: str) -> dict[str, Any]:
    job: dict[str, Any] = {}
    pending = [name]
    for _ in range(_MAX_EXTENDS):
        if pending:
            parent = table(pipeline, pending.pop())
            job = parent | job
            pending += strings(parent.get("extends"))
    return job


def _image(value: object, key: str) -> str | None:
    return string(value) or string(table(value).get(key)) or None


CI = Probe(
    "ci",
    1,
    Jobs,
    _run,
    globs=(".github/workflows/*.yml", ".github/workflows/*.yaml", ".gitlab-ci.yml"),
)
