"""The demo's Upstream: a small issue tracker, written with the official MCP SDK."""

import asyncio
import random
import socket
import sys
from typing import Annotated, Any, Literal

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from gateway_project.supervisor import end_with_supervisor

READ_ONLY = ToolAnnotations(read_only_hint=True, destructive_hint=False)
AREAS = ["billing", "search", "login", "export", "sync", "reports"]
FAULTS = ["times out", "shows stale data", "drops the last row", "is slow", "fails on retry"]

server = MCPServer("Demo tracker", version="1.0", log_level="WARNING")


def sample_issues() -> list[dict[str, Any]]:
    dice = random.Random(1)
    return [
        {
            "number": number,
            "title": f"{(area := dice.choice(AREAS)).capitalize()} {dice.choice(FAULTS)}",
            "state": dice.choice(["open", "closed", "closed"]),
            "author": f"user-{dice.randint(1, 8)}",
            "labels": [area, dice.choice(["bug", "regression", "question"])],
            "comments": dice.randint(0, 40),
        }
        for number in range(1, 2001)
    ]


ISSUES = sample_issues()


@server.tool(annotations=READ_ONLY)
def echo(text: str) -> str:
    """Return the text that was sent."""
    return text


@server.tool(annotations=READ_ONLY)
def get_issue(number: int) -> dict[str, Any]:
    """Get one issue by its number."""
    if not 1 <= number <= len(ISSUES):
        raise ToolError(f"Issues are numbered 1 to {len(ISSUES)}.")
    return ISSUES[number - 1]


@server.tool(annotations=READ_ONLY)
def list_issues(state: Literal["open", "closed", "all"] = "all") -> dict[str, Any]:
    """List the tracker's issues. There are 2,000, so the result is big."""
    return {"issues": [one for one in ISSUES if state in (one["state"], "all")], "has_more": False}


@server.tool(annotations=READ_ONLY)
async def count_slowly(context: Context, to: Annotated[int, Field(ge=1, le=50)] = 3) -> str:
    """Count up, one number a second, reporting progress."""
    for number in range(1, to + 1):
        await asyncio.sleep(1)
        await context.report_progress(number, to)
    return f"Counted to {to}."


class Reason(BaseModel):
    reason: str = Field(description="Why the issue can be closed")


def ask_for_reason(number: int) -> Elicit[Reason]:
    return Elicit(f'Close #{number}, "{get_issue(number)["title"]}"?', Reason)


@server.tool()
def close_issue(number: int, answer: Annotated[Reason, Resolve(ask_for_reason)]) -> str:
    """Close an issue, after asking the user for the reason."""
    get_issue(number).update(state="closed", reason=answer.reason)
    return f"Closed #{number}: {answer.reason}"


@server.resource("tracker://labels", mime_type="text/plain")
def labels() -> str:
    """The areas by which issues are labelled."""
    return "\n".join(AREAS)


@server.resource("tracker://issues/{number}", mime_type="application/json")
def issue(number: int) -> dict[str, Any]:
    """One issue."""
    return get_issue(number)


@server.prompt()
def triage(area: str) -> str:
    """Find out what to fix first in one area."""
    return f"Count the open {area} issues by label, and name the three with the most comments."


if __name__ == "__main__":
    end_with_supervisor()
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(sys.argv[1]))])
