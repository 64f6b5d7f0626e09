from collections.abc import Iterable

from gateways.console import ui
from gateways.console.pages import Page
from repocontext.models import Gather, Repo


def repo_state(repo: Repo) -> str:
    if repo.current is None:
        return ui.badge("Gathering", "info")
    if repo.current.outcome == Gather.Status.FAILED:
        return ui.badge("Failed", "bad")
    return ui.badge("Stale", "warning") if repo.current.is_stale else ui.badge("Fresh", "good")


class RepoPage(Page):
    model = Repo
    section = "repos"
    object: Repo

    def badges(self) -> Iterable[str]:
        return [repo_state(self.object)] if self.nav_item.tab else []

    def progress(self) -> str:
        """A notice that reloads the page for as long as a gather is under way."""
        gather = self.object.gathers.filter(status__in=Gather.UNFINISHED).order_by("number").first()
        if gather is None:
            return ""
        detail = f"Gather {gather.number} is {gather.status.lower()}. This page follows it."
        return ui.tag("div", "reloads", ui.notice("info", "", detail))
