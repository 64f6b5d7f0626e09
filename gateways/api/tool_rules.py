from typing import Any

from rest_framework import serializers

from gateways.api.fields import Choice, Document, Flag, Text
from gateways.tool_rules import GLOB_PIECE

MAX_GLOBS = 1000


def globs(help_text: str) -> serializers.ListField:
    # A pattern with any other character could never match, and so would deny nothing.
    rule = "Use the letters, digits, hyphens and underscores of exposed names, and * ? [ ]."
    glob = Text(pattern=f"(?:{GLOB_PIECE})+", rule=rule, max_length=128)
    return serializers.ListField(
        child=glob, required=False, max_length=MAX_GLOBS, help_text=help_text
    )


class ToolRules(Document):
    allow = globs("Only tools whose exposed name matches. Omitted: every tool.")
    deny = globs("Never these, even if allowed. It matches the full and the original name too.")
    readOnly = Flag(required=False, help_text="Only tools with `readOnlyHint: true`.")


class GrantTerms(Document):
    """What any grant gives, whoever holds it."""

    actions = serializers.ListField(child=Choice(["use", "full"]), allow_empty=False, max_length=8)
    tools: Any = ToolRules(required=False, allow_null=True)
