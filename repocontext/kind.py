"""The Upstream kind whose tools answer from gathered repos."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.db.models import Q
from rest_framework import serializers

from gateways import VERSION
from gateways.api.fields import Document, Text
from gateways.core.concurrency import SingleFlight, from_database
from gateways.core.errors import InvalidData, Problem, ToolFailure
from gateways.core.json_pointer import pointer
from gateways.freshness import RecordCache
from repocontext import tools
from repocontext.artifacts.current import NotGathered
from repocontext.artifacts.details import read_detail, read_skill
from repocontext.gather_queue import queue_gather
from repocontext.hotviews.lookup import (
    RenderedViews,
    ViewSource,
    context_reply,
    read_store,
    resolve_views,
)
from repocontext.models import REPOS, SLUG_PATTERN, Gather, Repo
from upstreams.kinds import Call, Configuration, Discovery, Kind
from upstreams.models import Upstream
from upstreams.protocol.results import Coverage, ToolResult

T = TypeVar("T")

PAGE_SIZE = 50

_SLUG = re.compile(SLUG_PATTERN)
_DECODERS = {name: msgspec.json.Decoder(arguments) for name, (arguments, _) in tools.TOOLS.items()}


class RepoStamp(NamedTuple):
    id: str
    stamp: str


def _load_stamp(key: tuple[int, str]) -> RepoStamp | None:
    found = Repo.objects.filter(tenant_id=key[0], slug=key[1]).values_list("pk", "current__stamp")
    return next((RepoStamp(repo_id, stamp or "") for repo_id, stamp in found), None)


class RepoContextSettings(Document):
    repoIds = serializers.ListField(
        child=Text(max_length=64),
        required=False,
        allow_null=True,
        max_length=10_000,
        help_text="Omitted means all of the tenant's repos.",
    )


class RepoContextKind(Kind):
    name = "REPO_CONTEXT"
    member = "repoContext"
    request_document = response_document = RepoContextSettings
    generates_definitions = True

    def __init__(self) -> None:
        # Separate, so that a slow object store blocks neither hot reads nor other database reads.
        self._hot_threads = ThreadPoolExecutor(8, thread_name_prefix="hot-views")
        self._cold_threads = ThreadPoolExecutor(4, thread_name_prefix="cold-views")
        self._stamps = RecordCache(
            _load_stamp, lambda: Repo.objects.values_list("tenant_id", "slug"), REPOS
        )
        # Without Redis every read is a miss. Readers of the same stamp share one rendering.
        self._renders: SingleFlight[RepoStamp, tuple[RenderedViews, ViewSource]] = SingleFlight()

    def configure(self, upstream: Upstream, sent: dict[str, Any] | None) -> Configuration:
        if (wanted := (sent or {}).get("repoIds")) is None:
            return Configuration({})
        # A repo that was deleted may stay listed, so that what was read can be sent back.
        known = {*upstream.tenant.repos.values_list("pk", flat=True)}
        known.update(upstream.settings.get("repoIds", ()))
        if faults := {
            pointer(self.member, "repoIds", index): "There is no such repo."
            for index, repo_id in enumerate(wanted)
            if repo_id not in known
        }:
            raise InvalidData(faults)
        return Configuration({"repoIds": list(dict.fromkeys(wanted))})

    def check_stored(self, upstream: Upstream) -> None:
        msgspec.convert(upstream.settings, dict[str, list[str]])

    def discover(self, upstream: Upstream) -> Discovery:
        return Discovery(tools.definitions(), {"name": "Repo context", "version": VERSION})

    def allows_caching(self, tool_name: str) -> bool:
        return False

    def allows_automatic_capture(self, tool_name: str) -> bool:
        return tool_name != "get_repo_context"

    async def call(self, call: Call) -> ToolResult:
        try:
            arguments = _DECODERS[call.name].decode(call.arguments)
        except msgspec.DecodeError as error:
            raise ToolFailure("invalid_arguments", f"{error}.") from None
        try:
            answer = await self._answer(call.upstream, arguments)
        except NotGathered as reason:
            raise ToolFailure("not_gathered", f"This repo has no facts yet. {reason}") from None
        result = ToolResult.of_json(answer)
        if answer.get("next_cursor"):
            result.coverage = Coverage("partial", "More follows: call again with `next_cursor`.")
        return result

    async def _answer(self, upstream: Upstream, arguments: tools.Arguments) -> dict[str, Any]:
        if isinstance(arguments, tools.ListRepos):
            return await from_database(_list_repos, upstream, arguments)
        assert isinstance(arguments, tools.RepoArguments)
        repo = await self._find(upstream, slug := arguments.repo)
        match arguments:
            case tools.GetRepoContext(views=views, task=task):
                return context_reply(slug, *await self._views(repo), views, task)
            case tools.GetRepoDetail(kind=kind, name=name, cursor=cursor):
                answer = await self._read_cold(read_detail, repo.id, kind, name, cursor)
            case tools.GetSkill(name=name, file=file):
                answer = await self._read_cold(read_skill, repo.id, name, file)
            case tools.RefreshRepo(mode=mode):
                answer = await from_database(_refresh, repo.id, mode or "incremental")
        return {"repo": slug, **answer}

    async def _views(self, repo: RepoStamp) -> tuple[RenderedViews, ViewSource]:
        loop = asyncio.get_running_loop()
        lookup = await loop.run_in_executor(self._hot_threads, read_store, repo.id)
        if entry := lookup.hit(repo.stamp):
            return entry, "hot"
        return await self._renders.run(
            repo, lambda: self._read_cold(resolve_views, repo.id, lookup)
        )

    async def _read_cold(self, read: Callable[..., T], *arguments: Any) -> T:
        return await from_database(read, *arguments, threads=self._cold_threads)

    async def _find(self, upstream: Upstream, slug: str) -> RepoStamp:
        key = upstream.gateway.tenant_id, slug
        repo = await self._stamps.get(key) if _SLUG.fullmatch(slug) else None
        allowed = upstream.settings.get("repoIds")
        if repo is None or (allowed is not None and repo.id not in allowed):
            raise _unknown_repo()
        return repo


def _unknown_repo() -> ToolFailure:
    return ToolFailure("unknown_repo", "There is no repo with this slug. See list_repos.")


def _refresh(repo_id: str, mode: str) -> dict[str, Any]:
    try:
        gather = queue_gather(Repo(pk=repo_id), Gather.Trigger.MANUAL, mode)
    except Problem:
        raise _unknown_repo() from None
    return {"gather": gather.number, "status": gather.status, "mode": gather.mode}


def _list_repos(upstream: Upstream, wanted: tools.ListRepos) -> dict[str, Any]:
    repos = Repo.objects.filter(tenant_id=upstream.gateway.tenant_id, slug__gt=wanted.cursor or "")
    if (allowed := upstream.settings.get("repoIds")) is not None:
        repos = repos.filter(pk__in=allowed)
    if wanted.query:
        in_url = Q(source__icontains=wanted.query) & ~Q(source__startswith="/")
        repos = repos.filter(Q(slug__icontains=wanted.query) | in_url)
    for kind, name in (("language", wanted.language), ("risk_flag", wanted.risk_flag)):
        if name:
            repos = repos.filter(current__labels__contains=f" {kind}:{name.lower()} ")
    if wanted.stale is not None:
        stale = Q(current__labels__contains=" stale ")
        repos = repos.filter(stale if wanted.stale else ~stale, current__isnull=False)
    page = list(repos.select_related("current").order_by("slug")[: PAGE_SIZE + 1])
    return {
        "repos": [_summary(repo) for repo in page[:PAGE_SIZE]],
        "next_cursor": page[PAGE_SIZE - 1].slug if len(page) > PAGE_SIZE else None,
    }


def _summary(repo: Repo) -> dict[str, Any]:
    gather = repo.current or Gather()
    return {
        "repo": repo.slug,
        "url": None if repo.source.startswith("/") else repo.source,  # local paths stay private
        "ref": repo.ref or None,
        "gather": gather.number,
        "commit": (gather.manifest or {}).get("commit"),
        "stale": gather.is_stale if repo.current else None,
        "languages": gather.labelled("language"),
        "risk_flags": gather.labelled("risk_flag"),
    }
