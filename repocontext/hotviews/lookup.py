"""Read a repo's views from the hot store, or render them if its entry is missing or outdated."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Raw

from repocontext.artifacts.current import NotGathered, current_gather, open_artifact
from repocontext.hotviews import VERSIONS
from repocontext.hotviews.store import ViewStoreUnavailable, view_store
from repocontext.models import Gather, Repo
from repocontext.probes.manifest import REDACTION_VERSION

logger = logging.getLogger(__name__)

ViewSource = Literal["hot", "cold"]


class RenderedViews(msgspec.Struct):
    stamp: str
    versions: dict[str, int]
    gather: int
    commit: str
    views: dict[str, Raw]
    redaction_version: int = 0


_DECODER = msgspec.json.Decoder(RenderedViews)


@dataclass(frozen=True, slots=True)
class StoreLookup:
    """The result of reading the hot store."""

    stored: bytes | None = None
    reachable: bool = True

    def hit(self, stamp: str) -> RenderedViews | None:
        try:
            entry = _DECODER.decode(self.stored or b"")
        except msgspec.DecodeError:
            return None
        whole = entry.versions == VERSIONS and entry.views.keys() == VERSIONS.keys()
        is_current = entry.stamp == stamp and entry.redaction_version == REDACTION_VERSION
        return entry if whole and is_current else None


def read_store(repo_id: str) -> StoreLookup:
    try:
        return StoreLookup(view_store(short_timeout=True).get(repo_id))
    except ViewStoreUnavailable:
        return StoreLookup(reachable=False)


def resolve_views(repo_id: str, lookup: StoreLookup) -> tuple[RenderedViews, ViewSource]:
    """Check the stored entry against the repo's row, and render on a miss. Raises NotGathered.

    The row is read here, after the entry: a cached stamp may be older, and must not evict it.
    """
    gather = current_gather(repo_id)
    if gather and (entry := lookup.hit(gather.stamp)):
        return entry, "hot"
    if lookup.stored is not None:
        with suppress(ViewStoreUnavailable):
            view_store(short_timeout=True).evict(repo_id, only=lookup.stored)
    entry = render_entry(gather)
    if lookup.reachable:
        with suppress(ViewStoreUnavailable):
            view_store(short_timeout=True).put(
                repo_id, msgspec.json.encode(entry), only_if_absent=True
            )
    return entry, "cold"


def render_entry(gather: Gather | None) -> RenderedViews:
    from repocontext.hotviews.render import RenderInput, render  # the probes are slow to import

    with open_artifact(gather) as artifact:
        gather, commit = artifact.gather, artifact.manifest.commit
        assert gather.gathered_at is not None
        outputs = {name: artifact.output(name) for name in artifact.manifest.probes}
        failed = gather.outcome == Gather.Status.FAILED
        views = render(RenderInput(commit, outputs, gather.gathered_at, gather.seen_commit, failed))
    encoded = {name: Raw(msgspec.json.encode(getattr(views, name))) for name in VERSIONS}
    return RenderedViews(gather.stamp, VERSIONS, gather.number, commit, encoded, REDACTION_VERSION)


def pre_render(gather: Gather, **_: Any) -> None:
    """The receiver of `gather_finished`. If it fails, the next read is merely a miss."""
    try:
        try:
            entry = render_entry(gather)
        except NotGathered:
            view_store().evict(gather.repo_id)
            return
        latest = current_gather(gather.repo_id)
        if latest and latest.stamp == entry.stamp:  # not overtaken or deleted while rendering
            view_store().put(gather.repo_id, msgspec.json.encode(entry))
    except ViewStoreUnavailable as error:
        logger.warning("The views of %s were not pre-rendered: %s", gather.repo_id, error)


def context_reply(
    slug: str,
    entry: RenderedViews,
    source: ViewSource,
    names: Sequence[str] | None,
    task: str | None,
) -> dict[str, Any]:
    views: dict[str, Any] = {name: entry.views[name] for name in names or VERSIONS}
    if task and "available_skills" in views:
        view = views["available_skills"] = msgspec.json.decode(views["available_skills"])
        view["skills"] = [one for one in view["skills"] if {"*", task} & set(one["tasks"])]
    return {
        "repo": slug,
        "gather": entry.gather,
        "commit": entry.commit,
        "source": source,
        "views": views,
    }


def read_context(
    repo: Repo, names: list[str] | None = None, task: str | None = None
) -> dict[str, Any]:
    """The reply as plain data, for callers that may query the database. Raises NotGathered."""
    answer = context_reply(repo.slug, *resolve_views(repo.pk, read_store(repo.pk)), names, task)
    return msgspec.json.decode(msgspec.json.encode(answer), type=dict[str, Any])
