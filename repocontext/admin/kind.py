"""The form of the kind REPO_CONTEXT."""

from typing import Any

from gateways.console import fields, ui
from gateways.console.site import url
from upstreams.admin.base import UpstreamForm
from upstreams.models import Upstream


class RepoContextForm(UpstreamForm):
    kind = "REPO_CONTEXT"
    label = "Repo context"
    icon = "commit"
    summary = "Facts about the git repos that you watch."

    scope = fields.Options(
        "", "Repos", choices={"all": "All, now and later", "some": "Only these"}, required=True
    )
    repos = fields.Checkboxes("/repoContext/repoIds", "Chosen repos", when=("scope", "some"))

    def adjust(self) -> None:
        super().adjust()
        self.fields["name"].widget.attrs["placeholder"] = "Repos"
        self.initial["scope"] = "some" if "repoIds" in self.stored.get("repoContext", {}) else "all"
        repos = self.page.tenant.repos.order_by("slug")
        self.set_choices("repos", list(repos.values_list("pk", "slug")))

    def document(self) -> dict[str, Any]:
        chosen = self.cleaned_data["repos"] if self.cleaned_data["scope"] == "some" else None
        return super().document() | {"repoContext": {"repoIds": chosen}}

    @classmethod
    def location(cls, upstream: Upstream) -> str:
        chosen = upstream.settings.get("repoIds")
        return "All repos" if chosen is None else ui.count(len(chosen), "repo")

    @classmethod
    def facts(cls, upstream: Upstream) -> dict[str, Any]:
        return {"Serves": ui.link(cls.location(upstream), url("repos"))}
