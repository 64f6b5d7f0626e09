"""Tool rules, as the forms of every kind of grant edit them and as pages show them."""

from typing import Any

from gateways.console import fields, ui
from gateways.console.forms import DocumentForm
from gateways.tool_rules import Rule, Rules

GLOBS_SHOWN = 8


class ToolRulesForm(DocumentForm):
    allow = fields.Lines(
        "/tools/allow",
        "Only these tools",
        "One name or pattern a line, such as github__*",
        placeholder="Every tool",
    )
    deny = fields.Lines(
        "/tools/deny",
        "Never these tools",
        "Even if allowed. For example, *delete*",
        placeholder="None",
    )
    read_only = fields.Toggle("/tools/readOnly", "Only tools marked read-only", off=None)

    def adjust(self) -> None:
        # A blank field means every tool, so a stored empty list is shown as what it amounts to.
        if self.stored.get("tools", {}).get("allow") == []:
            self.initial["deny"] = "*"

    def document(self) -> dict[str, Any]:
        document = super().document()
        tools = document.pop("tools", None) or {}
        tools = {name: value for name, value in tools.items() if value}
        if not {"allow", "deny", "read_only"} & {*self.changed_data} and "tools" in self.stored:
            return document | {"tools": self.stored["tools"]}  # as stored, not as the form shows it
        return document | ({"tools": tools} if tools else {})


def describe_rule(rule: Rule) -> str:
    allowed = ui.first_few(rule.allow, GLOBS_SHOWN, ui.code) or ui.tag("span", "", "No tools")
    return ui.group(
        ui.tag("span", "", "All tools") if rule.allow == Rule().allow else allowed,
        bool(rule.deny) and ui.muted("except"),
        ui.first_few(rule.deny, GLOBS_SHOWN, ui.code),
        rule.read_only and ui.badge("Read-only", "info"),
    )


def describe_rules(rules: Rules | None) -> str:
    return ui.join(map(describe_rule, sorted(rules or [Rule()])))
