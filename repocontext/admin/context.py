"""A repo's four views, as agents get them, with the evidence."""

import shlex
from collections.abc import Iterable
from typing import Any

from gateways.console import ui
from gateways.console.site import page
from repocontext.admin.base import RepoPage
from repocontext.artifacts.current import NotGathered
from repocontext.artifacts.details import read_warnings
from repocontext.hotviews.lookup import read_context

SEVERITY: dict[str, ui.Tone] = {"high": "bad", "medium": "warning", "low": "plain"}
CONFIDENCE: dict[str, ui.Tone] = {"high": "good", "medium": "warning", "low": "bad"}
WARNINGS_SHOWN = 3

View = dict[str, Any]


@page("repos/<str:pk>/", "repo", tab="Context", order=0)
class RepoContext(RepoPage):
    def content(self) -> Iterable[str]:
        repo, gather = self.object, self.object.current
        yield self.progress()
        if gather and gather.error:
            yield ui.notice("bad", f"Gather {gather.number} failed.", gather.error)
        facts = {
            "Source": ui.code(repo.source),
            "Commit": ui.group(ui.code(gather and gather.commit[:12]), ui.muted(repo.resolved_ref)),
            "Gathered": ui.when(gather.gathered_at if gather else None),
            "Next gather": ui.when(repo.next_gather_at, "Not scheduled"),
            "Webhook": ui.copyable(repo.webhook_url),
        }
        yield ui.card("", ui.facts(facts))
        try:
            views, warnings = read_context(repo)["views"], read_warnings(repo.pk)
        except NotGathered:
            return
        yield risk_flags(views["risk_flags"])
        left = ui.tag("div", "", entrypoint(views["entrypoint"]), skills(views["available_skills"]))
        yield ui.columns(left, confidence(views["confidence_summary"], warnings))


def label(name: str) -> str:
    return name.replace("_", " ").capitalize().replace("Os ", "OS ").replace("Ci", "CI")


def evidence(places: list[str]) -> str:
    return ui.join(ui.tag("div", "evidence", ui.code(place)) for place in places)


def omitted(view: View) -> str:
    return f"{view['omitted']:,} more did not fit the view." if view["omitted"] else ""


def risk_flags(view: View) -> str:
    rows = (
        [
            ui.badge(label(flag["severity"]), SEVERITY[flag["severity"]]),
            ui.join([ui.tag("div", "link", label(flag["id"])), ui.muted(flag["detail"])]),
            evidence(flag["evidence"]),
            label(flag["confidence"]),
        ]
        for flag in view["flags"]
    )
    table = ui.table(["Severity", "Flag", "Evidence", "Confidence"], rows)
    unchecked = view["unchecked"] and f"Could not be checked: {', '.join(view['unchecked'])}. "
    body = table or ui.text(ui.muted("None was raised."))
    return ui.card("Risk flags", body, note=(unchecked or "") + omitted(view))


def command(start: View | None) -> str:
    return ui.code(start.get("command") or shlex.join(start.get("argv", []))) if start else ""


def entrypoint(view: View) -> str:
    images = [
        ui.facts(
            {
                "Dockerfile": ui.group(
                    ui.code(image["dockerfile"]),
                    image["dockerfile"] == view["primary"] and ui.badge("Primary", "info"),
                ),
                "Base image": ui.code(image["final_base_image"]),
                "Entrypoint": command(image["entrypoint"]),
                "Command": command(image["cmd"]),
                "Script": ui.code(image["script"]),
                "User": image["user"],
                "Folder": ui.code(image["workdir"]),
                "Ports": ", ".join(image["ports"]),
                "Evidence": evidence(image["evidence"]),
            }
        )
        for image in view["images"]
    ]
    body = images or [ui.text(ui.muted("The repo has no Dockerfile that could be read."))]
    return ui.card("Entrypoint", *body, note=omitted(view))


def skills(view: View) -> str:
    rows = (
        [ui.stacked(skill["name"], skill["description"]), evidence(skill["matched"])]
        for skill in view["skills"]
    )
    body = ui.table(["Skill", "Applies because of"], rows) or ui.text(ui.muted("None applies."))
    return ui.card("Available skills", body, note=omitted(view))


def confidence(view: View, warnings: dict[str, list[str]]) -> str:
    def level(name: str) -> str:
        return ui.badge(label(name), CONFIDENCE[name])

    rows = (
        [
            ui.stacked(label(name), " ".join(warnings.get(name, [])[:WARNINGS_SHOWN])),
            ui.muted("OK" if probe["status"] == "ok" else label(probe["status"])),
            probe["status"] != "not_applicable" and level(probe["confidence"]),
        ]
        for name, probe in view["probes"].items()
    )
    reasons = ", ".join(view["index_health"]["reasons"]).replace("_", " ")
    return ui.card(
        "Confidence",
        ui.table(["Probe", "Status", ">Confidence"], rows),
        note=reasons and f"Stale: {reasons}.",
        actions=level(view["overall"]),
    )
