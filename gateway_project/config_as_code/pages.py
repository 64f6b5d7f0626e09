"""Export and apply in the console, which reads nothing from the server's environment."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from gateway_project.config_as_code.api import export_response
from gateways.console import fields, ui
from gateways.console.form_pages import FormPage
from gateways.console.forms import DocumentForm
from gateways.console.pages import Page
from gateways.console.roles import Role
from gateways.console.site import page, url
from gateways.console.text_diff import side_by_side

if TYPE_CHECKING:
    from gateway_project.config_as_code.plans import Plan, Step
    from gateway_project.config_as_code.yaml_io import Fault

TONES: dict[str, ui.Tone] = {"create": "good", "update": "warning", "delete": "bad"}


class ApplyForm(DocumentForm):
    file = fields.Secret(
        "/file",
        "Configuration",
        "Paste YAML. Here a ${REFERENCE} keeps the stored secret; a new one needs its value.",
        multiline=True,
        strip=False,
        required=True,
    )
    prune = fields.Toggle(
        "/prune", "Prune", "Delete the records, and reset the settings, that the file leaves out."
    )

    def adjust(self) -> None:
        rows = 3 if self.is_bound else 14
        self.fields["file"].widget.attrs |= {"rows": rows, "class": "mono", "spellcheck": "false"}


@page(
    "configuration/",
    "configuration",
    menu="Export and apply",
    icon="data_object",
    group="Administration",
    order=75,
)
class Configuration(FormPage):
    role = Role.ADMINISTRATOR
    intro = "Gateways, Upstreams, grants and repos as one YAML file, without secrets or agent keys."
    form_class = ApplyForm
    submit = "Show the plan"
    outcome: Iterable[str] = ()

    def buttons(self) -> Iterable[str]:
        return [ui.button("Export", url("configuration-export"), icon="download")]

    def content(self) -> Iterable[str]:
        return self.outcome

    def cancel_url(self) -> str:
        return url("configuration")

    def save(self, values: dict[str, Any]) -> HttpResponseBase:
        """Applies only the plan that was last shown. Any other is shown first."""
        from gateway_project.config_as_code.actions import apply_file
        from gateway_project.config_as_code.yaml_io import BadFile

        form = self.make_form(self.request.POST, {})
        # After a refusal, the plan is shown anew.
        shown, self.seen_revision = self.seen_revision, ""
        try:
            plan = apply_file(
                self.tenant,
                values["file"].encode(),
                actor=self.actor,
                prune=values["prune"],
                approves=lambda plan: plan.digest == shown,
            )
        except BadFile as bad:
            refusal = ui.notice(
                "bad", "Nothing was changed", "Correct the file and paste it again."
            )
            self.outcome = [refusal, remarks("Faults", bad.faults)]
            return self.show_form(form, 400)
        self.outcome = report(plan)
        if plan.applied or not plan.steps:
            done = ui.button("Done", self.cancel_url(), style="primary")
            return self.show([*self.outcome, ui.group(done)])
        self.seen_revision, self.submit = plan.digest, "Apply this plan"
        self.danger = any(step.action == "delete" for step in plan.steps)
        return self.show_form(form)


@page("configuration/export/", "configuration-export")
class Export(Page):
    role = Role.ADMINISTRATOR  # it holds whole addresses, which a viewer does not see
    section = "configuration"

    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        return export_response(self.tenant)


def report(plan: "Plan") -> list[str]:
    if plan.applied or not plan.steps:
        verdict = ui.notice("good", plan.summary)
    else:
        verdict = ui.notice("info", plan.summary, "Nothing is changed until you apply this plan.")
    steps = ui.tag("div", "comparison", *map(step_block, plan.steps))
    return [verdict, steps and ui.card("", steps), remarks("Notes", plan.notes)]


def step_block(step: "Step") -> str:
    label = ui.badge(step.action.capitalize(), TONES[step.action])
    rows = (
        [ui.code(each.pointer[1:]), *side_by_side(each.before, each.after)]
        for each in step.differences
    )
    table = ui.table(["Member", "From", "To"], rows)
    variables = (ui.text(str(variable)) for variable in step.variables)
    return ui.join([ui.tag("h2", "", label, step.title), table, *variables])


def remarks(title: str, found: "list[Fault]") -> str:
    rows = (
        [each.line or "", ui.stacked(each.pointer[1:] and ui.code(each.pointer[1:]), each.detail)]
        for each in found
    )
    return ui.card(title, ui.table(["Line", ""], rows)) if found else ""
