"""Finds the servers in an MCP configuration of Claude, Cursor or VS Code."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gateways.core import jsonc
from gateways.core.errors import Problem
from gateways.core.json_text import BadJson

MAX_BYTES = 16 * 2**20
MAX_ENTRIES = 200
SERVER_MEMBERS = {"command", "url", "serverUrl"}


@dataclass(frozen=True)
class ServerEntry:
    name: str
    raw: Any
    project: Path | None = None  # the folder that the client starts it in
    overridden: bool = False


@dataclass(frozen=True)
class ClientFile:
    entries: list[ServerEntry]
    is_vs_code: bool
    input_defaults: dict[str, str]


def unusable(reason: str) -> Problem:
    return Problem(400, "unusable-file", f"The file cannot be imported. {reason}")


def read_file(content: bytes, project: Path | None = None) -> ClientFile:
    """Raises Problem."""
    if len(content) > MAX_BYTES:
        raise unusable(f"It is over {MAX_BYTES >> 20} MiB.")
    try:
        document = jsonc.parse(jsonc.to_text(content))
    except BadJson as error:
        raise unusable(str(error)) from None
    vs_code = object_member(document, "mcp") or document  # the first is in settings.json
    vs_code_entries = list(entries_in(object_member(vs_code, "servers"), project))
    entries = [*entries_in(object_member(document, "mcpServers"), project), *vs_code_entries]
    # Claude Code keeps each project's own servers in the user's file.
    for folder, settings in object_member(document, "projects").items():
        entries += entries_in(object_member(settings, "mcpServers"), Path(folder))
    if not entries and is_bare_list(document):
        entries = list(entries_in(document, project))
    if not entries:
        raise unusable('It lists no server under "mcpServers" or "servers".')
    if len(entries) > MAX_ENTRIES:
        raise unusable(f"It lists more than {MAX_ENTRIES} servers.")
    return ClientFile(entries, bool(vs_code_entries), input_defaults(vs_code))


def object_member(holder: Any, name: str) -> jsonc.JsonObject:
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if isinstance(value, jsonc.JsonObject) else jsonc.JsonObject([])


def entries_in(servers: jsonc.JsonObject, project: Path | None) -> Iterator[ServerEntry]:
    for name in servers.repeated:
        yield ServerEntry(name, None, overridden=True)
    for name, raw in servers.items():
        yield ServerEntry(name, raw, project)


def is_bare_list(document: Any) -> bool:
    """Servers with no section around them, as plugins and many READMEs have them."""
    return isinstance(document, dict) and any(
        object_member(document, name).keys() & SERVER_MEMBERS for name in document
    )


def input_defaults(section: dict[str, Any]) -> dict[str, str]:
    inputs = section.get("inputs")
    return {
        str(each.get("id")): each["default"]
        for each in (inputs if isinstance(inputs, list) else [])
        if isinstance(each, dict) and isinstance(each.get("default"), str)
    }


def project_of(file: Path) -> Path | None:
    """The project that a file belongs to, going by where clients look for such files."""
    if file.parent.name in (".vscode", ".cursor"):
        return file.parent.parent
    return file.parent if file.name == ".mcp.json" else None
