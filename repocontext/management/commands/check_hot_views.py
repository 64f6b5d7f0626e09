from contextlib import suppress
from typing import Any

import msgspec
from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from gateways.management.base import ProductCommand
from repocontext.artifacts.current import NotGathered, current_gather
from repocontext.hotviews.lookup import render_entry
from repocontext.hotviews.store import ViewStoreUnavailable, view_store
from repocontext.models import Repo


class Command(ProductCommand):
    help = "Compare each repo's hot views with a fresh rendering from cold storage."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--repair", action="store_true", help="rewrite or remove what differs")

    def handle(self, *, repair: bool, **options: Any) -> None:
        if not settings.HOT_VIEWS:
            self.stdout.write("Hot views are off.")
            return
        slugs = dict(Repo.objects.values_list("pk", "slug"))
        try:
            repo_ids = sorted({*slugs, *view_store().repo_ids()})
            faults = {one: fault for one in repo_ids if (fault := check(one, repair=repair))}
        except ViewStoreUnavailable as error:
            raise CommandError(f"the hot views cannot be reached: {error}") from None
        for repo_id, fault in faults.items():
            self.stdout.write(f"{slugs.get(repo_id, repo_id)}: {fault}{', repaired' * repair}")
        # A missing entry is only a miss, which the next read fills.
        wrong = sum(fault != "missing" for fault in faults.values())
        if wrong and not repair:
            raise CommandError(f"{wrong} of {len(repo_ids)} entries are wrong; run with --repair")
        self.stdout.write(f"Entries checked: {len(repo_ids):,}.")


def check(repo_id: str, *, repair: bool) -> str | None:
    stored, expected = view_store().get(repo_id), None
    with suppress(NotGathered):
        expected = msgspec.json.encode(render_entry(current_gather(repo_id)))
    # A gather may have been published between the two readings.
    if stored == expected or view_store().get(repo_id) != stored:
        return None
    if repair and stored is not None:
        view_store().evict(repo_id, only=stored)
    if repair and expected is not None:
        view_store().put(repo_id, expected, only_if_absent=True)
    return "missing" if stored is None else "orphaned" if expected is None else "differs"
