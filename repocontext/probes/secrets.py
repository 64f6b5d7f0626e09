"""Secrets committed to the repository. Only the rule, the path and the line are kept."""

from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Confidence, Finding, Findings, sorted_findings
from repocontext.probes.projects.probe import PROJECTS, project_finder

_RULES: dict[str, tuple[str, Confidence]] = {
    "private_key": ("A private key is committed.", "high"),
    "token": ("A token with a well-known prefix is committed.", "high"),
    "url_password": ("A URL with a password is committed.", "medium"),
    "secret_name": ("A secret name is given a literal value.", "medium"),
    "command": ("A command is given a literal credential.", "medium"),
}


def _run(inputs: Inputs) -> Findings:
    if inputs.secret_scan.failure:
        raise inputs.secret_scan.failure
    for warning in inputs.secret_scan.warnings:
        inputs.mark_partial(warning)
    project_of = project_finder(inputs)
    findings = []
    for path, rule, line in inputs.secret_scan.hits:
        detail, confidence = _RULES[rule]
        evidence, project = (f"{path}:{line}",), project_of(path)
        findings.append(
            Finding("committed_secret", detail, evidence, confidence, project=project, rule=rule)
        )
    inputs.cap_confidence([finding.confidence for finding in findings])
    return Findings(sorted_findings(findings))


SECRETS = Probe("secrets", 1, Findings, _run, globs=("*",), depends_on=(PROJECTS,))
