"""The gateway's own tools: which a Gateway lists, and the arguments that each takes."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Raw

from gateways.core.json_text import raw
from gateways.models import Gateway
from handles import tools as handle_tools
from handles.arguments import READ_ONLY, Arguments, definition
from mcp_endpoint.catalog.search import MAX_RESULTS

MAX_QUERY_LENGTH = 200
# These can run any tool, so they claim the least that any tool could.
ANY_EFFECT = {
    "readOnlyHint": False,
    "destructiveHint": True,
    "idempotentHint": False,
    "openWorldHint": True,
}


class Search(Arguments):
    query: Annotated[str, Meta(description="A few keywords, a tool's name, or * for all")]
    limit: Annotated[int, Meta(ge=1, le=MAX_RESULTS)] = 5

    def __post_init__(self) -> None:
        self.query = self.query.strip()
        if not 0 < len(self.query) <= MAX_QUERY_LENGTH:
            raise ValueError(f"query must have 1 to {MAX_QUERY_LENGTH} characters")


class ToolIdentity(Arguments):
    upstream_id: str
    original_name: str


ToolArgs = Annotated[
    Raw,
    Meta(
        description="The tool's arguments; {} for none",
        extra_json_schema={"type": "object", "additionalProperties": True},
    ),
]


def require_object(tool_args: Raw) -> None:
    if memoryview(tool_args)[0] != ord("{"):
        raise ValueError("toolArgs must be an object")


class Run(Arguments):
    tool: ToolIdentity
    tool_args: ToolArgs

    def __post_init__(self) -> None:
        require_object(self.tool_args)


class RunAsHandle(Run):
    pass


class RunNamedAsHandle(Arguments):
    name: Annotated[str, Meta(description="The tool's name, as listed")]
    tool_args: ToolArgs

    def __post_init__(self) -> None:
        require_object(self.tool_args)


@dataclass(frozen=True, slots=True)
class Builtin:
    name: str
    arguments: type[Arguments]
    definition: Raw

    def listing(self, *, modern: bool) -> Raw:
        return self.definition


def builtin(
    name: str, title: str, description: str, arguments: type[Arguments], hints: dict[str, Any]
) -> Builtin:
    return Builtin(name, arguments, raw(definition(name, title, description, arguments, hints)))


def run_as_handle(arguments: type[Arguments]) -> Builtin:
    return builtin(
        "run_tool_as_handle",
        "Run a tool and hold its result",
        "Run a tool, keep its result in the gateway, and get a handle with a short preview. Use it "
        "to count, filter or sum a result without reading it. Large results are held anyway.",
        arguments,
        ANY_EFFECT,
    )


SEARCH_TOOLS = [
    builtin(
        "search_tools",
        "Search for tools",
        "Find tools by the words in their names and descriptions, then call one with run_tool. "
        "Name the action and its object, as in 'list issues'. If nothing fits, try other words.",
        Search,
        READ_ONLY,
    ),
    builtin(
        "run_tool",
        "Run a tool",
        "Run a tool that search_tools found. For `tool`, copy only upstreamId and originalName "
        "from the tool's _meta. toolArgs follows the tool's inputSchema.",
        Run,
        ANY_EFFECT,
    ),
]
HANDLE_TOOLS = [builtin(*tool) for tool in handle_tools.TOOLS]
RUN_AS_HANDLE, RUN_NAMED_AS_HANDLE = run_as_handle(RunAsHandle), run_as_handle(RunNamedAsHandle)


def builtins_of(gateway: Gateway) -> list[Builtin]:
    if not gateway.searches_tools:
        return [RUN_NAMED_AS_HANDLE, *HANDLE_TOOLS] if gateway.compression else []
    return [*SEARCH_TOOLS, RUN_AS_HANDLE, *HANDLE_TOOLS] if gateway.compression else SEARCH_TOOLS
