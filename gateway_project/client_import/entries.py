"""Turns one entry of a client's file into a remote server or a command."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import environ
import msgspec
from django.conf import settings

from gateway_project.client_import.files import ServerEntry
from gateways.core.paths import DATA_PLANE
from upstreams.auth.documents import RESERVED_HEADER
from upstreams.auth.methods import split_endpoint
from upstreams.auth.url_secrets import parts_of
from upstreams.mcp.transports.stdio.servers import (
    VARIABLE,
    BadEntry,
    Command,
    Scalar,
    expand_variables,
    is_installed,
    read_command,
)

HTTP_TYPES = ("http", "streamablehttp", "")
USUAL_PATH_END = re.compile(r"^([^?]*)/(?:mcp|sse)/?(?=\?|$)")
UNSUPPORTED = {
    "disabled": "It is disabled in the file.",
    "headersHelper": "It gets its headers from a command, which the gateway does not run.",
    "sandboxEnabled": "It asks for a sandbox with its own rules, which the gateway cannot apply.",
}


@dataclass(frozen=True)
class HostAccess:
    """What an entry may read when the operator imports it on the command line."""

    folder: Path  # the file's own
    inputs: dict[str, str] = field(default_factory=dict)


class RemoteServer(msgspec.Struct):
    url: str
    headers: dict[str, Scalar | None] | None = None


class EntryParser:
    """Parses one entry. Without `host` it reads no variable, file or command of this machine."""

    def __init__(
        self, entry: ServerEntry, input_defaults: dict[str, str], host: HostAccess | None
    ) -> None:
        self._entry = entry
        self._host = host
        inputs = input_defaults | (host.inputs if host else {})
        self._variables = {f"input:{name}": value for name, value in inputs.items()}
        # What `server` has read of the host, in words for a person.
        self.sources: dict[str, None] = {}
        if host:
            workspace = entry.project or host.folder
            self._variables |= os.environ | {
                "userHome": str(Path.home()),
                "workspaceFolder": str(workspace),
                "workspaceFolderBasename": workspace.name,
                "pathSeparator": os.sep,
                "/": os.sep,
            }

    def server(self) -> dict[str, Any] | Command:
        """The `mcp` member of a remote Upstream, or a command. Raises BadEntry."""
        raw = self._entry.raw
        if self._entry.overridden:
            raise BadEntry("A later entry has the same name, and takes its place.")
        if not isinstance(raw, dict):
            raise BadEntry("It is not an object.")
        for member, reason in UNSUPPORTED.items():
            if raw.get(member):
                raise BadEntry(reason)
        kind = str(raw.get("type") or raw.get("transport") or "")
        kind = kind.lower().replace("-", "").replace("_", "")
        if kind == "stdio" or (not kind and "command" in raw):
            return self._command(raw)
        if kind not in (*HTTP_TYPES, "sse"):
            raise BadEntry("Its type is none of stdio, http and sse.")
        return self._remote(raw, is_sse=kind == "sse")

    def _expand(self, value: Scalar) -> str:
        for name, _ in VARIABLE.findall(str(value)):
            if name in os.environ or name.startswith("input:"):
                self.sources[f"${{{name}}}"] = None
        return expand_variables(value, self._variables, self._advice)

    def _advice(self, name: str) -> str:
        if not self._host:
            return f"It uses ${{{name}}}. Put the value in its place."
        if name.startswith("input:"):
            return f"It asks for ${{{name}}}. Give that as --input {name[6:]}=VALUE."
        return f"It uses ${{{name}}}, which is not set."

    def _remote(self, raw: dict[str, Any], *, is_sse: bool) -> dict[str, Any]:
        url = raw.get("url") or raw.get("serverUrl")
        if not url:
            raise BadEntry("It has neither a command nor a url.")
        try:
            remote = msgspec.convert(raw | {"url": url}, RemoteServer)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadEntry(f"{error}.".replace("$.", "")) from None
        endpoint = self._expand(remote.url)
        if endpoint.startswith(settings.PUBLIC_URL + DATA_PLANE):
            raise BadEntry("It is a Gateway of this deployment already.")
        methods = [
            authentication_method(name, self._expand(value))
            for name, value in (remote.headers or {}).items()
            if value not in (None, "") and not RESERVED_HEADER.fullmatch(name.lower())
        ]
        endpoint, url_methods = split_endpoint(endpoint, list(self._secrets_in(remote.url)))
        return {
            "transport": "sse" if is_sse else "streamable-http",
            "endpoint": endpoint,
            "authentication": {"methods": [*methods, *url_methods]},
        }

    def _secrets_in(self, url: str) -> Iterator[str]:
        """What each variable adds to the URL after its origin, which the network sees anyway."""
        origin = parts_of(self._expand(url))[0]
        for variable in VARIABLE.finditer(url):
            start = len(self._expand(url[: variable.start()]))
            added = self._expand(variable[0])[max(len(origin) - start, 0) :]
            yield USUAL_PATH_END.sub(r"\1", added)

    def _command(self, raw: dict[str, Any]) -> Command:
        if not self._host:
            raise BadEntry(
                "It is a stdio server. Only the operator can add one, for the tenant default, "
                "with `contextgw import` on the gateway's host."
            )
        command = read_command(raw, self._expand)
        workspace = self._entry.project or self._host.folder
        env = command.env
        if env_file := raw.get("envFile"):
            path = workspace / self._expand(str(env_file))
            env = read_env_file(path) | env
            self.sources[f"the variables in {path}"] = None
        words = [command.command]
        if not is_installed(words[0], workspace / command.cwd, env):
            words = split(command.command)  # Cursor takes a whole command line here
            if not is_installed(words[0], workspace / command.cwd, env):
                raise BadEntry(f"Its command, {Path(words[0]).name}, is not found on this host.")
        words += command.args
        in_workspace = command.cwd or self._entry.project or names_files_in(workspace, words)
        folder = workspace / command.cwd
        if in_workspace and not folder.is_dir():
            raise BadEntry(f"Its folder, {folder}, does not exist on this host.")
        return Command(words[0], tuple(words[1:]), env, str(folder) if in_workspace else "")


def authentication_method(name: str, value: str) -> dict[str, Any]:
    scheme, _, token = value.strip().partition(" ")
    if name.lower() == "authorization" and scheme.lower() == "bearer":
        return {"bearer": {"value": token}}
    return {"header": {"name": name, "value": value}}


def split(command_line: str) -> list[str]:
    try:
        return shlex.split(command_line) or [command_line]
    except ValueError:
        return [command_line]


def names_files_in(folder: Path, words: list[str]) -> bool:
    relative = [word for word in words if word and not word.startswith(os.sep)]
    return any(os.path.exists(folder / word) for word in relative)  # noqa: PTH110 - never raises


def read_env_file(file: Path) -> dict[str, str]:
    class Values(environ.Env):
        ENVIRON: dict[str, str] = {}

    try:
        with file.open(encoding="utf-8-sig") as lines:
            Values.read_env(lines)
    except (OSError, ValueError):
        raise BadEntry(f"Its envFile, {file}, cannot be read.") from None
    return Values.ENVIRON
