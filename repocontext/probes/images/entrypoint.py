"""How each image starts: its command, user and ports, and whether that takes a shell."""

import posixpath
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from repocontext.dockerfile import shell
from repocontext.dockerfile.files import find_program
from repocontext.dockerfile.stages import Build, Command, Config
from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Confidence, Finding, sorted_findings
from repocontext.probes.images.dockerfiles import DOCKERFILES, image_finding, image_tag


class Start(msgspec.Struct, omit_defaults=True):
    form: Literal["exec", "shell"]
    argv: list[str] | None = None
    command: str | None = None


class Image(msgspec.Struct):
    dockerfile: str
    stage: str | None
    final_base_image: str
    entrypoint: Start | None
    cmd: Start | None
    script: str | None
    user: str | None
    workdir: str | None
    ports: list[str]
    confidence: Confidence
    evidence: list[str]


class Entrypoints(msgspec.Struct):
    images: list[Image]  # the primary one first
    findings: list[Finding]


class _Program(NamedTuple):
    is_shell: bool = False
    shell_script: str | None = None  # as the command names it
    repo_file: str | None = None


def _run(inputs: Inputs) -> Entrypoints | None:
    if (dockerfiles := inputs.require(DOCKERFILES)) is None:
        return None
    images, findings = [], []
    for build in sorted(dockerfiles.dockerfiles, key=_rank):
        program = _program(build, inputs)
        images.append(_image(build, program))
        findings += [*_start_findings(build, program), *_root_findings(build)]
    inputs.cap_confidence([image.confidence for image in images])
    return Entrypoints(images, sorted_findings(findings))


def _rank(build: Build) -> tuple[int, bool, str]:
    return build.path.count("/"), posixpath.basename(build.path).lower() != "dockerfile", build.path


def _effective(config: Config) -> tuple[Command | None, Command | None]:
    ignores_cmd = config.entrypoint is not None and config.entrypoint.form == "shell"
    return config.entrypoint, None if ignores_cmd else config.cmd


def _program(build: Build, inputs: Inputs) -> _Program:
    config = build.stages[build.final].config
    # Docker takes `ENTRYPOINT [""]` for none.
    parts = (part.argv for part in _effective(config) if part and part.argv != [""])
    argv = shell.strip_launchers([word for part in parts for word in part])
    is_shell = shell.is_shell(argv)
    word = shell.shell_operand(argv)[1] if is_shell else next(iter(argv), None)
    if not word:
        return _Program(is_shell)
    origin = find_program(build, word, config.workdir.value if config.workdir else "/", inputs)
    repo_file = origin.path if origin else None
    is_script = (
        is_shell
        or any(name.endswith(".sh") for name in (word, repo_file or ""))
        or (origin is not None and shell.has_shell_shebang(origin.text(inputs)))
    )
    return _Program(is_shell, word if is_script else None, repo_file)


def _image(build: Build, program: _Program) -> Image:
    stage = build.stages[build.final]
    config = stage.config
    entrypoint, cmd = _effective(config)
    settings = [one for one in (config.base_image, config.user, config.workdir) if one]
    settings += config.ports
    starts = [part.line for part in (entrypoint, cmd) if part]
    # The start command's lines come first, as they are what a reader most often wants.
    lines = dict.fromkeys([*sorted(starts), *sorted(one.line for one in settings)])
    return Image(
        dockerfile=build.path,
        stage=stage.name,
        final_base_image=config.base_image.value,
        entrypoint=_start(entrypoint),
        cmd=_start(cmd),
        script=program.repo_file,
        user=config.user.value if config.user else None,
        workdir=config.workdir.value if config.workdir else None,
        ports=sorted({port.value for port in config.ports}, key=_port_order),
        confidence="high" if all(one.resolved for one in settings) else "low",
        evidence=[f"{build.path}:{line}" for line in lines],
    )


def _port_order(port: str) -> tuple[int, str]:
    number = re.match(r"[0-9]{1,5}", port)
    return int(number[0]) if number else 0, port


def _start(command: Command | None) -> Start | None:
    if command is None:
        return None
    if command.form == "exec":
        return Start("exec", argv=command.argv)
    return Start("shell", command=command.argv[-1])


def _start_findings(build: Build, program: _Program) -> Iterator[Finding]:
    stage = build.stages[build.final]
    parts = [part for part in _effective(stage.config) if part]
    lines = [part.line for part in parts]
    if not parts:
        detail = "Neither ENTRYPOINT nor CMD is set, so the base image decides what starts."
        yield image_finding(build, "no_start_command", detail, stage.instructions[0].start_line)
    if shell_form := [part.line for part in parts if part.form == "shell"]:
        detail = "The start command is in shell form, so a shell runs it."
        yield image_finding(build, "shell_form_start", detail, *shell_form)
        yield image_finding(build, "blocking_shell", detail, *shell_form)
    if program.shell_script:
        detail = f"The image starts through the shell script {program.shell_script}."
        yield image_finding(build, "entrypoint_script", detail, *lines)
        yield image_finding(build, "blocking_shell", detail, *lines)
    elif program.is_shell and not shell_form:
        yield image_finding(build, "blocking_shell", "The image starts a shell.", *lines)
    if (healthcheck := stage.config.healthcheck) and healthcheck.form == "shell":
        detail = "HEALTHCHECK is in shell form, so a shell runs it."
        yield image_finding(build, "shell_healthcheck", detail, healthcheck.line)


def _root_findings(build: Build) -> Iterator[Finding]:
    config = build.stages[build.final].config
    base = config.base_image
    if config.user is None and "nonroot" not in image_tag(base.value):
        detail = "No USER is set, so the image runs as its base image's user, usually root."
        yield image_finding(build, "runs_as_root", detail, base.line, confidence="medium")
    elif config.user and config.user.value.partition(":")[0] in ("root", "0"):
        yield image_finding(build, "runs_as_root", "The last USER is root.", config.user.line)


def _find_inputs(inputs: Inputs) -> None:
    dockerfiles = inputs.output(DOCKERFILES).data
    for build in dockerfiles.dockerfiles if dockerfiles else []:
        _program(build, inputs)


ENTRYPOINT = Probe(
    "entrypoint", 2, Entrypoints, _run, depends_on=(DOCKERFILES,), find_inputs=_find_inputs
)
