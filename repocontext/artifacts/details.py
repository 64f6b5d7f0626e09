"""Read what the hot views leave out: probe outputs, parse trees, traces and skills' files."""

import hashlib
import re
from typing import Any

import msgspec
from msgspec import Raw

from gateways.core.errors import ToolFailure
from repocontext.artifacts.blobs import MissingBlob
from repocontext.artifacts.current import Artifact, NotGathered, current_gather, open_artifact
from repocontext.models import Trace

PAGE_BYTES = 24_000
_MAX_CHOICES_LISTED = 30
_SECRET_FLAGS = frozenset({"committed_secret", "secret_in_build"})


class _Warnings(msgspec.Struct):
    warnings: list[str]


def read_detail(repo_id: str, kind: str, name: str, cursor: str | None = None) -> dict[str, Any]:
    """Raises NotGathered and ToolFailure."""
    with open_artifact(current_gather(repo_id)) as artifact:
        about, data = _READERS[kind](artifact, name)
    return {**_origin(artifact), "kind": kind, "name": name, **about, **_page(data, cursor)}


def read_skill(repo_id: str, name: str, file: str | None = None) -> dict[str, Any]:
    from repocontext.probes.skills import SKILL_FILE, SKILLS, body_of

    with open_artifact(current_gather(repo_id)) as artifact:
        data = SKILLS.decoder.decode(artifact.output(SKILLS.name)).data
        skills = {skill.name: skill for skill in data.skills} if data else {}
        skill = skills[_require_choice(name, skills, "skill that applies to this repo")]
        files = artifact.files(skill.bundle)
    path = _require_choice((file or SKILL_FILE).removeprefix("./"), files, "file in this skill")
    return {
        **_origin(artifact),
        "name": name,
        "origin": skill.origin,
        "file": path,
        "content": files[path] if file else body_of(files[path]),
        "files": sorted(files.keys() - {SKILL_FILE}),
    }


def read_warnings(repo_id: str) -> dict[str, list[str]]:
    """Each probe's warnings, by its name."""
    with open_artifact(current_gather(repo_id)) as artifact:
        outputs = {name: artifact.output(name) for name in sorted(artifact.manifest.probes)}
    return {
        name: msgspec.json.decode(content, type=_Warnings).warnings
        for name, content in outputs.items()
    }


def _origin(artifact: Artifact) -> dict[str, Any]:
    return {"gather": artifact.gather.number, "commit": artifact.manifest.commit}


def _require_choice(name: str, choices: Any, what: str) -> str:
    if name not in choices:
        listed = ", ".join(list(choices)[:_MAX_CHOICES_LISTED]) or "none"
        raise ToolFailure("not_found", f"There is no such {what}. Choices: {listed}.")
    return name


def _probe(artifact: Artifact, name: str) -> tuple[dict[str, Any], bytes]:
    content = artifact.output(_require_choice(name, artifact.manifest.probes, "probe"))
    output = msgspec.json.decode(content, type=dict[str, Raw])
    return output, bytes(output.pop("data"))


def _dockerfile(artifact: Artifact, path: str) -> tuple[dict[str, Any], bytes]:
    from repocontext.probes.images.dockerfiles import DOCKERFILES

    data = DOCKERFILES.decoder.decode(artifact.output(DOCKERFILES.name)).data
    builds = {build.path: build for build in data.dockerfiles} if data else {}
    build = builds[_require_choice(path.removeprefix("./"), builds, "readable Dockerfile")]
    stages = [
        {
            "name": stage.name,
            "parent": stage.parent,
            "base_image": stage.config.base_image.value,
            "instructions": stage.instructions,
        }
        for stage in build.stages
    ]
    tree = {"final_stage": build.final, "preamble": build.preamble, "stages": stages}
    return {}, msgspec.json.encode(tree)


def _trace(artifact: Artifact, scenario: str) -> tuple[dict[str, Any], bytes]:
    traces = list(Trace.objects.filter(repo_id=artifact.gather.repo_id).order_by("pk"))
    by_name = {trace.scenario: trace for trace in traces}
    if traces:
        by_name.setdefault("latest", traces[-1])
    trace = by_name[_require_choice(scenario, by_name, "trace")]
    has_secrets = not _SECRET_FLAGS.isdisjoint(artifact.gather.labelled("risk_flag"))
    if has_secrets and trace.pk > artifact.manifest.last_trace:
        raise NotGathered(
            "This trace is served once a gather has cleared it of the repo's secrets."
        )
    try:
        return {}, artifact.read(trace.blob)
    except MissingBlob:  # no gather can bring it back
        raise ToolFailure("not_found", "This trace is lost. Upload it again.") from None


_READERS = {"probe": _probe, "dockerfile": _dockerfile, "trace": _trace}


def _page(data: bytes, cursor: str | None) -> dict[str, Any]:
    """One page of `data`: all of its members, with a share of the items of their lists."""
    data_hash = hashlib.sha256(data).hexdigest()[:12]
    if not (position := re.fullmatch(rf"{data_hash}\.([0-9]{{1,9}})", cursor or f"{data_hash}.0")):
        message = "The cursor is not of this detail as it is now. Start again without one."
        raise ToolFailure("invalid_arguments", message)
    members = msgspec.json.decode(data, type=dict[str, Raw] | None)
    if members is None:
        return {"data": None, "next_cursor": None}
    lists = [name for name, value in members.items() if memoryview(value)[0] == ord("[")]
    items = [(n, item) for n in lists for item in msgspec.json.decode(members[n], type=list[Raw])]
    page: dict[str, Any] = {**members, **{name: [] for name in lists}}
    end, size = int(position[1]), 0
    while end < len(items) and (size == 0 or size + len(items[end][1]) < PAGE_BYTES):
        name, item = items[end]
        page[name].append(item)
        end, size = end + 1, size + len(item) + 1
    return {"data": page, "next_cursor": f"{data_hash}.{end}" if end < len(items) else None}
