from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import QuerySet
from django.http.response import HttpResponseBase

from gateways.console import fields, ui
from gateways.console.form_pages import ConfirmPage, FormPage, RemovalPage
from gateways.console.forms import DocumentForm
from gateways.console.list_pages import ListPage
from gateways.console.site import page, url, url_of
from gateways.core.errors import InvalidData
from repocontext import actions
from repocontext.admin.base import RepoPage, repo_state
from repocontext.api.documents import (
    GatherCreate,
    RepoCreate,
    RepoSerializer,
    RepoUpdate,
    TraceCreate,
)
from repocontext.models import DAY_SECONDS, Gather, Repo

INTERVALS = {
    3600: "Every hour",
    DAY_SECONDS: "Every day",
    7 * DAY_SECONDS: "Every week",
    0: "Never",
}
READING = "What is read"
STATUS_TONES: dict[str, ui.Tone] = {"PUBLISHED": "good", "FAILED": "bad", "RUNNING": "info"}


class BuildForm(DocumentForm):
    path = fields.Line("/path", "Dockerfile", placeholder="Dockerfile", required=True)
    target = fields.Line("/target", "Target stage", placeholder="The last one")
    arguments = fields.Lines("/arguments", "Build arguments", placeholder="NAME=value")

    def clean_arguments(self) -> str:
        typed: str = self.cleaned_data["arguments"]
        if any("=" not in line for line in typed.split("\n") if line.strip()):
            self.add_error("arguments", "Write each as NAME=value, one a line.")
        return typed


class RepoForm(DocumentForm):
    problem_places = {"slug-conflict": "/slug"}

    source = fields.Line(
        "/source",
        "Source",
        "An https or ssh address, or a folder that the operator has opened to the console.",
        placeholder="https://github.com/owner/name.git",
        required=True,
    )
    slug = fields.Line("/slug", "Name", "Agents ask for the repo by this.", required=True)
    ref = fields.Line("/ref", "Branch or tag", placeholder="The default branch")
    credential = fields.Select("/credentialId", "Credential", "For a private repo.")
    interval = fields.Select(
        "/intervalSeconds", "Gather on a schedule", initial=DAY_SECONDS, required=True
    )
    exclude = fields.Lines(
        "/exclude", "Leave out", "One pattern a line, as in .gitignore.", section=READING
    )
    builds = fields.Rows(
        "/builds",
        "How images are built",
        "Only for a Dockerfile that is built with a target or with arguments.",
        form=BuildForm,
        add="Add a Dockerfile",
        section=READING,
    )
    webhook_secret = fields.Secret(
        "/webhookSecret",
        "Secret",
        "Left blank, the stored one stays, and a new repo gets a random one.",
        section="Webhook",
    )

    def adjust(self) -> None:
        credentials = self.page.tenant.repo_credentials.order_by("name")
        choices = [(one.pk, f"{one} ({one.host})") for one in credentials]
        self.set_choices("credential", [("", "None"), *choices])
        current = self.stored.get("intervalSeconds", 0)
        self.set_choices("interval", ({current: f"Every {current:,} seconds"} | INTERVALS).items())
        builds = [
            {
                "path": path,
                "target": build.get("target"),
                "arguments": [f"{name}={text}" for name, text in build["buildArgs"].items()],
            }
            for path, build in self.stored.get("builds", {}).items()
        ]
        self.stored = self.stored and self.stored | {"builds": builds}

    def document(self) -> dict[str, Any]:
        document = super().document()
        builds = {
            build["path"]: {
                "target": build.get("target"),
                "buildArgs": dict(line.split("=", 1) for line in build.get("arguments", [])),
            }
            for build in document["builds"]
        }
        if len(builds) < len(document["builds"]):
            raise InvalidData({"/builds": "Name each Dockerfile once."})
        return document | {
            "intervalSeconds": int(document["intervalSeconds"]),
            "exclude": document.get("exclude") or [],
            "builds": builds,
        }


@page("repos/", "repos", menu="Repos", icon="commit", order=30)
class RepoList(ListPage):
    intro = "Git repos whose facts agents can ask for. A Repo context Upstream serves them."
    columns = ["Name", "State", "Languages", ">Risk flags", ">Gathered"]
    search_fields = ["slug", "source"]

    def rows(self) -> QuerySet[Repo]:
        repos = self.tenant.repos.select_related("current").defer("current__manifest")
        return repos.order_by("slug")

    def cells(self, row: Repo) -> Sequence[Any]:
        gather = row.current or Gather()
        return [
            ui.stacked(ui.record(row), row.source),
            repo_state(row),
            ", ".join(gather.labelled("language")[:4]),
            len(gather.labelled("risk_flag")),
            ui.when(gather.gathered_at),
        ]

    def add_button(self) -> str:
        return self.action("Watch a repo", "repo-new", style="primary")

    def buttons(self) -> Iterable[str]:
        return [ui.button("Credentials", url("repo-credentials"), icon="lock"), self.add_button()]

    def empty_state(self) -> str:
        detail = "Watch one to learn how its images start, what is risky, and which skills apply."
        return ui.empty("commit", "No repos yet", detail, self.add_button())


@page("repos/new/", "repo-new", icon="add")
class NewRepo(FormPage):
    section = "repos"
    title = submit = "Watch a repo"
    form_class = RepoForm
    request_document = RepoCreate

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        repo = actions.create_repo(self.tenant, actor=self.actor, **values)
        if "webhook_secret" in values:
            return self.done(f"Watching {repo}.", url_of(repo))
        webhook = ui.card(
            "To gather on every push, add this webhook with the secret above",
            ui.facts({"URL": ui.copyable(repo.webhook_url)}),
            note="This is optional. You can set another secret later.",
        )
        return self.show_secret(f"Watching {repo}", repo.webhook_secret(), url_of(repo), webhook)


@page("repos/<str:pk>/settings/", "repo-settings", tab="Settings", order=90)
class RepoSettings(RepoPage, FormPage):
    form_class = RepoForm
    request_document = RepoUpdate

    def stored(self) -> dict[str, Any]:
        return dict(RepoSerializer(self.object).data)

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        actions.update_repo(self.object, actor=self.actor, **values)
        return self.done("Saved.")

    def footer_buttons(self) -> str:
        return self.action("Stop watching", "repo-delete", self.object, style="danger")


@page("repos/<str:pk>/delete/", "repo-delete", icon="delete")
class DeleteRepo(RepoPage, RemovalPage):
    submit = "Stop watching"

    def question(self) -> str:
        return "Its gathers and traces are deleted. The repo itself is not touched."

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        actions.delete_repo(self.object, self.seen_revision, actor=self.actor)
        return self.done(f"No longer watching {self.object}.", url("repos"))


@page("repos/<str:pk>/gathers/", "repo-gathers", tab="Gathers", order=20)
class Gathers(RepoPage, ListPage):
    columns = ["Gather", "Status", "Started by", "Commit", ">Took", ">Queued"]

    def rows(self) -> QuerySet[Gather]:
        return self.object.gathers.defer("manifest").order_by("-number")

    def cells(self, row: Gather) -> Sequence[Any]:
        took = row.started_at and row.finished_at and row.finished_at - row.started_at
        status = ui.badge(row.status.capitalize(), STATUS_TONES.get(row.status, "plain"))
        return [
            row.number,
            ui.stacked(status, row.error),
            ui.stacked(row.trigger.capitalize(), row.mode.replace("_", " ")),
            ui.code(row.commit[:12]),
            ui.duration(took.total_seconds() * 1e6 if took else None),
            ui.when(row.queued_at),
        ]

    def content(self) -> Iterable[str]:
        yield self.progress()
        yield from super().content()
        yield ui.group(
            self.action("Gather another way", "repo-gather-mode", self.object),
            self.action("Upload a trace", "repo-trace", self.object),
        )


@page("repos/<str:pk>/gather/", "repo-gather", button="Gather now", icon="refresh")
class GatherNow(RepoPage, ConfirmPage):
    instant = True
    title = submit = "Gather now"
    request_document = GatherCreate

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        gather = actions.request_gather(self.object, actor=self.actor, **values)
        return self.done(f"Queued gather {gather.number}.", url_of(self.object))


class ModeForm(DocumentForm):
    mode = fields.Options(
        "/mode",
        "Probes",
        choices={
            Gather.Mode.FORCE: "Run all again",
            Gather.Mode.INCREMENTAL: "Run those whose files changed",
            Gather.Mode.CACHED_ONLY: "Use cached outputs only",
        },
        initial=Gather.Mode.FORCE,
    )


@page("repos/<str:pk>/gather/mode/", "repo-gather-mode", icon="tune")
class GatherInMode(GatherNow):
    instant = False
    form_class = ModeForm


class TraceForm(DocumentForm):
    commit = fields.Line(
        "/commit", "Commit", "That the traced image was built from.", required=True
    )
    dockerfile = fields.Line("/dockerfile", "Dockerfile")
    scenario = fields.Line("/scenario", "Scenario", placeholder="default")
    executed = fields.Lines("/executed", "Programs that ran", placeholder="One a line")
    libraries = fields.Lines("/libraries", "Libraries that were loaded", placeholder="One a line")
    opened = fields.Lines("/files", "Files that were opened", placeholder="One a line")
    ports = fields.Lines("/ports", "Ports that were listened on", placeholder="One a line")


@page("repos/<str:pk>/trace/", "repo-trace", icon="upload")
class UploadTrace(RepoPage, FormPage):
    title = submit = "Upload a trace"
    intro = "What a running container was seen to do. A pipeline would send this over REST."
    form_class = TraceForm
    request_document = TraceCreate

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        _, gather = actions.upload_trace(self.object, actor=self.actor, **values)
        return self.done(f"Gather {gather.number} takes the trace in.", url_of(self.object))
