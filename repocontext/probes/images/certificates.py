"""Certificates that an image adds to, or uses in place of, its base image's trust store."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from repocontext.dockerfile import shell
from repocontext.dockerfile.files import Origin, find_program, pipelines_of
from repocontext.dockerfile.stages import Build, Copy, Run
from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Finding, Findings, sorted_findings
from repocontext.probes.images.dockerfiles import DOCKERFILES, image_finding

_ENDINGS = (".crt", ".cer", ".pem", ".jks", ".p12")
_VARIABLES = {"NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}
_TRUST_STORE = re.compile(
    r"(/usr(/local)?/share/ca-certificates|/etc/ca-certificates|/etc/ssl/certs"
    r"|/(etc|usr/share)/pki/(ca-trust|ca-trust-source|tls/certs|trust|java)|.*/lib/security/cacerts)"
    r"(/|$)"
)
_STOCK_BUNDLE = re.compile(
    r"(^|/)(ca-certificates\.crt|ca-bundle(\.trust)?\.crt|tls-ca-bundle\.pem)$"
    r"|^/etc/(ssl|pki/tls)/(cert|ca-bundle)\.pem$"
)
_MAX_SCRIPTS = 20  # followed from one RUN


def _run(inputs: Inputs) -> Findings | None:
    if (dockerfiles := inputs.require(DOCKERFILES)) is None:
        return None
    findings = [one for build in dockerfiles.dockerfiles for one in _findings(build, inputs)]
    return Findings(sorted_findings(findings))


def _findings(build: Build, inputs: Inputs) -> Iterator[Finding]:
    for stage in build.chain():
        for copy in filter(_brings_certificate, stage.copies):
            detail = f"{copy.keyword} brings in a certificate or a keystore."
            yield image_finding(build, "custom_certs", detail, copy.line)
        for run in stage.runs:
            yield from _keytool_imports(build, run, inputs)
    variables = {v.name: v for s in build.chain() for v in s.variables if v.keyword == "ENV"}
    for variable in (variables[name] for name in variables.keys() & _VARIABLES):
        if variable.value and not _STOCK_BUNDLE.search(variable.value):
            detail = f"ENV {variable.name} points at other certificates."
            yield image_finding(build, "custom_certs", detail, variable.line)


def _brings_certificate(copy: Copy) -> bool:
    def is_stock(source: str) -> bool:
        whole_store = _TRUST_STORE.fullmatch(source.rstrip("*")) and "/local/" not in source
        return bool(_STOCK_BUNDLE.search(source) or (copy.origin and whole_store))

    names = [*copy.inline, *(source for source in copy.sources if not is_stock(source))]
    return bool(names) and (
        any(name.lower().endswith(_ENDINGS) for name in [*names, copy.destination])
        or bool(_TRUST_STORE.match(copy.destination))
    )


def _keytool_imports(build: Build, run: Run, inputs: Inputs) -> Iterator[Finding]:
    line, detail = run.command.line, "keytool imports a certificate."
    pending: list[tuple[Iterable[shell.Pipeline], str, tuple[str, ...]]]
    pending = [(pipelines_of(run), run.workdir, ())]
    seen: set[Origin] = set()
    while pending:
        pipelines, workdir, evidence = pending.pop()
        for command in (command for pipeline in pipelines for command in pipeline):
            if _imports(command):
                evidence_here = (f"{build.path}:{line}", *evidence)
                yield Finding("custom_certs", detail, evidence_here, dockerfile=build.path)
            elif command[0] == "cd":
                workdir = posixpath.join(workdir, command[-1])
            elif len(seen) < _MAX_SCRIPTS and (word := _script_word(command)):
                origin = find_program(build, word, workdir, inputs, before=line)
                if origin and origin not in seen:
                    seen.add(origin)
                    text = origin.text(inputs)
                    number = text.count("\n", 0, max(text.find("-import"), 0)) + 1
                    place = (f"{origin.path}:{number}",) if origin.path else ()
                    pending.append((shell.pipelines(text), workdir, place))


def _imports(command: shell.Command) -> bool:
    names = [posixpath.basename(word) for word in command]
    is_keytool = names[0] == "keytool" or (names[0] == "find" and "keytool" in names)
    return is_keytool and any(word.startswith("-import") for word in command)


def _script_word(command: shell.Command) -> str | None:
    if shell.is_shell(command):
        return shell.shell_operand(command)[1]
    return next(iter(command[1:]), None) if command[0] in (".", "source") else command[0]


def _find_inputs(inputs: Inputs) -> None:
    dockerfiles = inputs.output(DOCKERFILES).data
    for build in dockerfiles.dockerfiles if dockerfiles else []:
        list(_findings(build, inputs))


CERTIFICATES = Probe(
    "certificates", 2, Findings, _run, depends_on=(DOCKERFILES,), find_inputs=_find_inputs
)
