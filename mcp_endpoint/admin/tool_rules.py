"""Warns of tool rules that match nothing, as a misspelt or outdated one does."""

from collections.abc import Iterator

from asgiref.sync import async_to_sync

from gateways.console import ui
from gateways.console.pages import Page
from gateways.models import AgentKey, Grant
from gateways.people.models import SubjectGrant
from gateways.tool_rules import Rule
from mcp_endpoint.admin.console_caller import ConsoleCaller

# These keep a page quick however many rules and tools there are.
MAX_GRANTS = 20
MAX_COMPARISONS = 200_000


def key_notices(page: Page, key: AgentKey) -> Iterator[str]:
    for grant in key.grants.filter(tools__isnull=False).select_related("gateway")[:MAX_GRANTS]:
        yield from grant_notices(page, grant)


def grant_notices(page: Page, grant: Grant | SubjectGrant) -> Iterator[str]:
    rule = Rule.of(grant.tools)
    tools = async_to_sync(ConsoleCaller(page.request.user, grant.gateway).tools)().by_name
    if not tools or len(tools) * len(rule.allow + rule.deny) > MAX_COMPARISONS:
        return
    if idle := rule.unmatched({name: tool.known_as for name, tool in tools.items()}):
        title = f"These patterns match no tool of {grant.gateway}"
        yield ui.notice("warning", title, ui.group(*map(ui.code, idle)))
