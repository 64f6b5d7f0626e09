"""Record in the background which redaction paths have ever selected something."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from django.db import IntegrityError

from gateways.core.concurrency import from_database, spawn
from gateways.core.errors import RecordsUnavailable
from gateways.models import token_digest
from upstreams.models import RedactionMatch, Upstream

MAX_REMEMBERED = 100_000

# What this worker has written, by the Upstream's revision, since an id may be used again.
_recorded: set[tuple[str, str, str]] = set()


def record_matches(upstream: Upstream, tool: str, paths: Iterable[str]) -> None:
    if new := {(upstream.revision, tool, path) for path in paths} - _recorded:
        if len(_recorded) > MAX_REMEMBERED:
            _recorded.clear()
        _recorded.update(new)
        spawn(_write(upstream.pk, new))


async def _write(upstream_id: str, new: set[tuple[str, str, str]]) -> None:
    matches = [
        RedactionMatch(
            digest=token_digest(json.dumps([upstream_id, tool, path])),
            upstream_id=upstream_id,
            tool=tool,
            path=path,
        )
        for _, tool, path in sorted(new)
    ]
    try:
        await from_database(_insert, matches)
    except RecordsUnavailable:
        _recorded.difference_update(new)  # the next match tries again


def _insert(matches: list[RedactionMatch]) -> None:
    with suppress(IntegrityError):  # the Upstream was deleted meanwhile
        RedactionMatch.objects.bulk_create(matches, ignore_conflicts=True)


def first_matches(upstream: Upstream) -> dict[str, dict[str, datetime | None]]:
    """By tool, each of its paths with the time of its first match."""
    if not upstream.redacted_tools:
        return {}
    times = {(one.tool, one.path): one.matched_at for one in upstream.redaction_matches.all()}
    return {
        tool: {path: times.get((tool, path)) for path in upstream.policy_of(tool).redact}
        for tool in upstream.redacted_tools
    }
