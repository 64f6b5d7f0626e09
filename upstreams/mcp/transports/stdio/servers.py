"""The operator's file of stdio servers: the only source of commands that the gateway runs."""

import functools
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from django.conf import settings

from gateways.core import jsonc
from gateways.core.json_text import BadJson

VARIABLE = re.compile(r"\$\{(?:env:)?([^${}]+?)(?::-([^${}]*))?\}")
OPERATORS_ONLY = "stdio servers are for the tenant default alone."
SECTION = "mcpServers"
Scalar = str | int | float | bool


class BadEntry(ValueError):
    """The message says what is wrong, and repeats no value."""


class Command(msgspec.Struct, frozen=True, omit_defaults=True):
    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    sandbox: bool = True


class ServerEntry(msgspec.Struct):
    """People leave the quotes off numbers and booleans."""

    command: str
    args: list[Scalar] | None = None
    env: dict[str, Scalar | None] | None = None
    cwd: str | None = None


def expand_variables(
    value: Scalar, variables: Mapping[str, str], advice: Callable[[str], str]
) -> str:
    """Replace `${NAME}`, `${env:NAME}` and `${NAME:-default}`."""

    def replace(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in variables and default is None:
            raise BadEntry(advice(name))
        return variables.get(name) or default or ""

    return VARIABLE.sub(replace, value) if isinstance(value, str) else json.dumps(value)


def expand_home(path: str) -> str:
    """Unlike pathlib's, this keeps a leading `./` and leaves an unknown user as written."""
    return os.path.expanduser(path)  # noqa: PTH111


def is_installed(program: str, folder: Path, env: Mapping[str, str]) -> bool:
    if os.sep in program:
        program = str(folder / program)
    return shutil.which(program, path=env.get("PATH")) is not None


def read_command(entry: Any, expand: Callable[[Scalar], str]) -> Command:
    try:
        written = msgspec.convert(entry, ServerEntry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadEntry(f"{error}.".replace("$.", "")) from None
    env = {name: expand(value) for name, value in (written.env or {}).items() if value is not None}
    args = tuple(map(expand, written.args or ()))
    program, folder = (expand_home(expand(path)) for path in (written.command, written.cwd or ""))
    return Command(program, args, env, folder, wants_sandbox(entry))


def wants_sandbox(entry: Any) -> bool:
    """Only `false` turns it off. VS Code keeps an object under the same name."""
    return not (isinstance(entry, dict) and entry.get("sandbox") is False)


def find_command(name: str) -> Command:
    """Raises BadEntry."""
    entry = entries().get(name)
    if entry is None:
        raise BadEntry("The file of stdio servers (CONTEXTGW_STDIO_SERVERS) has no such entry.")
    advice = "Its entry uses ${{{}}}, which is not set in the gateway's environment.".format
    return read_command(entry, lambda value: expand_variables(value, os.environ, advice))


def entries() -> dict[str, Any]:
    """Raises BadEntry if the file cannot be read. A missing one is empty."""
    try:
        return _entries_in(settings.STDIO_SERVERS.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, BadJson) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise BadEntry(f"The file of stdio servers cannot be read: {problem}") from None


@functools.lru_cache(1)
def _entries_in(content: bytes) -> dict[str, Any]:
    document = jsonc.parse(jsonc.to_text(content))
    servers = document.get(SECTION) if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise BadJson(f"It has no object named {SECTION}.")
    return servers


def add_command(wanted_name: str, command: Command) -> str:
    """Add an entry unless the same one is there, and return its name. Raises BadEntry."""
    entry = json.loads(json.dumps(msgspec.to_builtins(command)))
    known, name, number = entries(), wanted_name, 1
    while known.get(name, entry) != entry:
        number += 1
        name = f"{wanted_name}-{number}"
    if name not in known:
        try:
            _insert(settings.STDIO_SERVERS, name, entry, is_only=not known)
        except OSError as error:
            raise BadEntry(
                f"{settings.STDIO_SERVERS} cannot be written: {error.strerror}."
            ) from None
    return name


def _insert(file: Path, name: str, entry: dict[str, Any], *, is_only: bool) -> None:
    """Edits the text, so that the operator's comments and layout stay."""
    text = (
        jsonc.to_text(file.read_bytes()) if file.exists() else f'{{\n  "{SECTION}": {{\n  }}\n}}\n'
    )
    member = json.dumps({SECTION: {name: entry}}, indent=2).splitlines()[2:-2]
    addition = "\n" + "\n".join(member) + ("" if is_only else ",")
    for opening in re.finditer(rf'"{SECTION}"\s*:\s*\{{', jsonc.plain_json(text)):
        edited = (text[: opening.end()] + addition + text[opening.end() :]).encode()
        if name in _entries_in(edited):
            with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:  # mode 0600
                draft.write(edited)
            if file.exists():
                # An entry may hold credentials, so other users lose their access.
                Path(draft.name).chmod(stat.S_IMODE(file.stat().st_mode) & ~stat.S_IRWXO)
            Path(draft.name).replace(file)
            return
