"""Evaluate a Dockerfile's stages, resolving inheritance and variables."""

import posixpath
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Literal

import msgspec
from msgspec import field

from gateways.core.secret_names import is_reference, is_secret
from repocontext.dockerfile.reader import Dockerfile, Instruction
from repocontext.dockerfile.words import Value, expand
from repocontext.errors import UnreadableFile
from repocontext.secrets.known_values import REDACTED
from repocontext.secrets.redaction import redact_arguments, redact_setting, suspected_secrets

_IGNORED_KEYWORDS = {"LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME"}
_MAX_STAGES = 1000
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_MAX_CREDENTIAL_LENGTH = 256
_MAX_SUBSTITUTIONS = 1000  # in one command, so that it cannot grow without bound


class Setting(msgspec.Struct, frozen=True):
    value: str
    line: int
    resolved: bool = True


class Command(msgspec.Struct, frozen=True):
    form: Literal["exec", "shell"]
    argv: list[str]  # for the shell form, SHELL and then the text
    line: int


class Copy(msgspec.Struct):
    """A COPY or ADD. `destination` is absolute, and ends in a slash when it was written so."""

    keyword: str
    sources: list[str]
    destination: str
    origin: str | None  # --from
    checksum: bool
    inline: dict[str, str]  # heredocs by name
    line: int


class Run(msgspec.Struct):
    command: Command
    heredocs: list[str]
    workdir: str


class Variable(msgspec.Struct):
    keyword: str
    name: str
    value: str
    literal: bool  # written out in full, and not empty
    line: int


class Config(msgspec.Struct):
    """The settings that a stage built FROM this one inherits."""

    base_image: Setting
    shell: list[str] = field(default_factory=lambda: ["/bin/sh", "-c"])
    user: Setting | None = None
    workdir: Setting | None = None
    entrypoint: Command | None = None
    cmd: Command | None = None
    healthcheck: Command | None = None
    ports: list[Setting] = []


class Stage(msgspec.Struct):
    name: str | None
    parent: int | None
    config: Config
    instructions: list[Instruction]
    copies: list[Copy] = []
    runs: list[Run] = []
    variables: list[Variable] = []


class Build(msgspec.Struct):
    """One evaluated Dockerfile. The values of secret variables are already redacted."""

    path: str
    preamble: list[Instruction]
    global_variables: list[Variable]
    stages: list[Stage]
    final: int

    def chain(self, index: int | None = None) -> list[Stage]:
        """A stage (by default the final one) after its ancestors, the root first."""
        stages = [self.stages[self.final if index is None else index]]
        while (parent := stages[-1].parent) is not None:
            stages.append(self.stages[parent])
        return stages[::-1]

    def stage_named(self, name: str) -> int | None:
        names = [(stage.name or "").lower() for stage in self.stages]
        return names.index(name.lower()) if name and name.lower() in names else None


def evaluate(
    path: str,
    dockerfile: Dockerfile,
    target: str = "",
    build_args: Mapping[str, str] | None = None,
    on_secret: Callable[[str], None] = lambda value: None,
) -> Build:
    """`on_secret` gets each secret that a variable holds, which other lines may repeat."""
    evaluator = _Evaluator(path, dockerfile.escape, build_args or {}, on_secret)
    for instruction in dockerfile.instructions:
        evaluator.apply(instruction)
    build = evaluator.build
    if not build.stages:
        raise UnreadableFile("has no FROM instruction")
    final = build.stage_named(target) if target else len(build.stages) - 1
    if final is None:
        raise UnreadableFile(f"has no stage named {target!r}, which is its build target")
    build.final = final
    return build


class _Evaluator:
    def __init__(
        self,
        path: str,
        escape: str,
        build_args: Mapping[str, str],
        on_secret: Callable[[str], None],
    ) -> None:
        self.build = Build(path, [], [], [], 0)
        self.escape = escape
        self.build_args = build_args
        self.on_secret = on_secret
        self.global_args: dict[str, Value] = {}
        self.env: dict[str, Value] = {}
        self.args = self.global_args
        self.scopes: list[tuple[dict[str, Value], dict[str, Value]]] = []
        self.own_cmd = False

    @property
    def stage(self) -> Stage:
        return self.build.stages[-1]

    def apply(self, instruction: Instruction) -> None:
        keyword, line = instruction.keyword, instruction.start_line
        handler = getattr(self, f"_on_{keyword.lower()}", None)
        if handler is None and keyword not in _IGNORED_KEYWORDS:
            raise UnreadableFile(f"has an unknown instruction on line {line}")
        if not self.build.stages and keyword not in ("FROM", "ARG"):
            raise UnreadableFile(f"has {keyword} before any FROM on line {line}")
        if not instruction.arguments and instruction.form is None:
            raise UnreadableFile(f"has {keyword} without arguments on line {line}")
        if handler:
            handler(instruction)
        inner_keyword = instruction.arguments[0] if keyword == "ONBUILD" else keyword
        if inner_keyword in ("ARG", "ENV", "LABEL"):
            instruction.arguments = [hide_secret(pair) for pair in instruction.arguments]
        elif instruction.form:
            self._report_variables_used_as_secrets(instruction)
        (self.stage.instructions if self.build.stages else self.build.preamble).append(instruction)

    def _report_variables_used_as_secrets(self, instruction: Instruction) -> None:
        """`curl -u me:$A` makes a secret of A, whatever its name."""
        scope = ChainMap(self.env, self.args)

        def substitute(variable: re.Match[str]) -> str:
            value = scope.get(variable[1] or variable[2])
            is_usable = value and value.resolved and len(value.text) <= _MAX_CREDENTIAL_LENGTH
            return value.text if value and is_usable else variable[0]

        heredocs = [heredoc.content for heredoc in instruction.heredocs]
        for text in (" ".join(instruction.arguments), *heredocs):
            if (expanded := _VARIABLE.sub(substitute, text, _MAX_SUBSTITUTIONS)) != text:
                for secret in set(suspected_secrets(expanded)).difference(suspected_secrets(text)):
                    self.on_secret(secret)

    def _expand(self, word: str) -> Value:
        return expand(word, ChainMap(self.env, self.args), self.escape)

    def _setting(self, instruction: Instruction) -> Setting:
        value = self._expand(instruction.arguments[0])
        return Setting(value.text, instruction.start_line, value.resolved)

    def _command(self, instruction: Instruction, words: list[str]) -> Command | None:
        if not words:
            return None
        if instruction.form == "exec":
            return Command("exec", words, instruction.start_line)
        return Command("shell", [*self.stage.config.shell, *words], instruction.start_line)

    def _on_from(self, instruction: Instruction) -> None:
        words, line = instruction.arguments, instruction.start_line
        if len(words) != 1 and (len(words) != 3 or words[1].upper() != "AS"):
            raise UnreadableFile(f"has a FROM that is not `FROM image [AS name]` on line {line}")
        if len(self.build.stages) == _MAX_STAGES:
            raise UnreadableFile(f"has more than {_MAX_STAGES:,} stages")
        self.env, self.args = {}, self.global_args
        base = self._setting(instruction)
        parent = self.build.stage_named(base.value)
        if parent is None:
            config, self.env, self.args = Config(base), {}, {}
        else:
            config = msgspec.structs.replace(self.build.stages[parent].config)
            config.ports = list(config.ports)
            self.env, self.args = (dict(scope) for scope in self.scopes[parent])
        self.scopes.append((self.env, self.args))
        self.own_cmd = False
        self.build.stages.append(Stage(words[2] if len(words) == 3 else None, parent, config, []))

    def _declare(self, instruction: Instruction, name: str, word: str) -> Value:
        value = self._expand(word)
        literal = value.literal and bool(value.text.strip())
        if is_secret(name, value.text) and (literal or not is_reference(value.text)):
            self.on_secret(value.text)
            value = Value(REDACTED)
        declared = self.stage.variables if self.build.stages else self.build.global_variables
        keyword, line = instruction.keyword, instruction.start_line
        declared.append(Variable(keyword, name, value.text, literal, line))
        return value

    def _on_arg(self, instruction: Instruction) -> None:
        for argument in instruction.arguments:
            name, has_default, word = argument.partition("=")
            if has_default:
                self.args[name] = self._declare(instruction, name, word)
            elif name in self.global_args:
                self.args[name] = self.global_args[name]
            if name in self.build_args:
                self.args[name] = Value(redact_setting(name, self.build_args[name]))

    def _on_env(self, instruction: Instruction) -> None:
        # Every pair sees the values from before the instruction.
        pairs = (argument.partition("=") for argument in instruction.arguments)
        self.env.update({name: self._declare(instruction, name, word) for name, _, word in pairs})

    def _on_user(self, instruction: Instruction) -> None:
        self.stage.config.user = self._setting(instruction)

    def _on_workdir(self, instruction: Instruction) -> None:
        given, before = self._setting(instruction), self.stage.config.workdir
        relative = before is not None and not given.value.startswith("/")
        resolved = given.resolved and (before.resolved if before and relative else True)
        self.stage.config.workdir = Setting(self._absolute(given.value), given.line, resolved)

    def _absolute(self, path: str) -> str:
        if re.match(r"\$|[A-Za-z]:", path):  # unresolved, or on Windows
            return path
        workdir = self.stage.config.workdir
        return posixpath.normpath(posixpath.join(workdir.value if workdir else "/", path))

    def _on_expose(self, instruction: Instruction) -> None:
        for value in map(self._expand, instruction.arguments):
            for port in value.text.split():
                if value.resolved:
                    port = port.lower() if "/" in port else f"{port}/tcp"
                self.stage.config.ports.append(
                    Setting(port, instruction.start_line, value.resolved)
                )

    def _on_shell(self, instruction: Instruction) -> None:
        if instruction.form != "exec" or not instruction.arguments:
            line = instruction.start_line
            raise UnreadableFile(f"has a SHELL that is no JSON array on line {line}")
        self.stage.config.shell = instruction.arguments

    def _on_cmd(self, instruction: Instruction) -> None:
        if (entrypoint := self.stage.config.entrypoint) and instruction.form == "exec":
            # Its last option may take the first of these as a value.
            argv = redact_arguments([*entrypoint.argv[-20:], *instruction.arguments])
            instruction.arguments = argv[len(argv) - len(instruction.arguments) :]
        self.stage.config.cmd = self._command(instruction, instruction.arguments)
        self.own_cmd = True

    def _on_entrypoint(self, instruction: Instruction) -> None:
        self.stage.config.entrypoint = self._command(instruction, instruction.arguments)
        if not self.own_cmd:
            self.stage.config.cmd = None

    def _on_healthcheck(self, instruction: Instruction) -> None:
        self.stage.config.healthcheck = self._command(instruction, instruction.arguments[1:])

    def _on_run(self, instruction: Instruction) -> None:
        if command := self._command(instruction, instruction.arguments):
            heredocs = [heredoc.content for heredoc in instruction.heredocs]
            self.stage.runs.append(Run(command, heredocs, self._absolute(".")))

    def _on_copy(self, instruction: Instruction) -> None:
        keyword, line = instruction.keyword, instruction.start_line
        if len(instruction.arguments) < 2:
            raise UnreadableFile(f"has {keyword} without a destination on line {line}")
        *sources, written = (self._expand(word).text for word in instruction.arguments)
        destination = self._absolute(written)
        if written == "." or written.endswith(("/", "/.")):
            destination = destination.rstrip("/") + "/"
        self.stage.copies.append(
            Copy(
                keyword,
                [source for source in sources if not source.startswith("<<")],
                destination,
                origin=instruction.flag("from"),
                checksum=instruction.flag("checksum") is not None,
                inline={heredoc.name: heredoc.content for heredoc in instruction.heredocs},
                line=line,
            )
        )

    _on_add = _on_copy


def hide_secret(pair: str) -> str:
    """`NAME=value` as written in ARG, ENV or LABEL, without the value if that is a secret."""
    name, _, value = pair.partition("=")
    is_hidden = is_secret(name, value.strip("\"'")) and not is_reference(value)
    return f"{name}={REDACTED}" if is_hidden else pair
