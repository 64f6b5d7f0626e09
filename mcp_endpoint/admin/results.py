"""Shows what a playground call answered."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from gateways.console import ui
from gateways.core.json_pointer import get_at
from handles.tools import TOOLS as HANDLE_TOOLS
from mcp_endpoint.admin.calls import outcome_badge
from mcp_endpoint.wire.responses import FAILURE_KEY, HANDLE_KEY, INVOCATION_KEY

MAX_CHARACTERS = 100_000
MAX_BLOCKS = 20
READS_A_HANDLE = {name for name, *_ in HANDLE_TOOLS} - {"release_results"}

# Makes a button from a label, a tool, its arguments, and whether it calls at once.
Step = Callable[[str, str, dict[str, Any], bool], str]


def result_card(tool: str, arguments: Any, response: str, microseconds: float, step: Step) -> str:
    try:
        message = json.loads(response)
    except (ValueError, RecursionError):  # valid JSON, past what Python reads
        return ui.card("Result", text_block(response))
    result = message.get("result", {})
    meta = result.get("_meta", {})
    if error := message.get("error"):
        outcome, body = "refused", [ui.text(error["message"])]
    else:
        outcome = meta.get(FAILURE_KEY, {}).get("reason", "ok")
        body = list(map(content_block, result.get("content", [])[:MAX_BLOCKS]))
    summary = ui.group(
        outcome_badge(outcome),
        get_at(meta.get(INVOCATION_KEY), "/cache/status") == "hit" and ui.badge("Cached", "info"),
        HANDLE_KEY in meta and ui.badge("Held as a handle", "info"),
        ui.muted(f"{ui.duration(microseconds)} · {ui.size(len(response.encode()))}"),
    )
    return ui.card(
        "Result",
        ui.tag("div", "text", ui.group(*next_steps(tool, arguments, result, step))),
        *body,
        ui.folded("The whole response", text_block(response)),
        actions=summary,
    )


def content_block(content: Any) -> str:
    if isinstance(text := get_at(content, "/text"), str):
        return text_block(text)
    return ui.text(ui.muted("Content that is not text: see the whole response."))


def text_block(text: str) -> str:
    text = text.encode(errors="replace").decode()  # JSON may spell half a surrogate pair
    if (more := len(text) - MAX_CHARACTERS) > 0:
        return ui.code_block(f"{text[:MAX_CHARACTERS]}\n… and {more:,} more characters")
    try:
        return ui.code_block(ui.indented(text))
    except (ValueError, RecursionError):
        return ui.code_block(text)


def next_steps(tool: str, arguments: Any, result: dict[str, Any], step: Step) -> Iterator[str]:
    handle = get_at(result.get("_meta", {}).get(HANDLE_KEY), "/handle")
    if tool in READS_A_HANDLE:
        handle = get_at(result, "/structuredContent/handle")
        if offset := get_at(result, "/structuredContent/nextOffset"):
            yield step("Next page", tool, arguments | {"offset": offset}, True)
    if handle:
        yield step("First page", "page_results", {"handle": handle}, True)
        yield step("Query", "query_results", {"handle": handle}, False)
        yield step("Count", "count_results", {"handle": handle}, False)
