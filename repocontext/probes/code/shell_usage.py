"""Code outside tests that starts a shell."""

import re

import re2

from repocontext.probes.base import Hits, Inputs, Probe
from repocontext.probes.code.scanning import globs_of, is_test, lines_in_code, with_ecosystems
from repocontext.probes.facts import Finding, Findings, sorted_findings
from repocontext.probes.projects.probe import PROJECTS, project_finder

_SHELL = r"""["'`](?:(?:/usr)?(?:/local)?/bin/)?(?:ba)?sh["'` ]"""
_MODULE = r"""["'](?:node:)?child_process["']"""
_REQUIRE = rf"(?:require|import)\(\s*{_MODULE}\s*\)"
_CALLS = {
    "node": rf"{_REQUIRE}\)?\s*\.exec(?:Sync)?\b|\bshell\s*:\s*(?:true|{_SHELL})"
    rf"|\b(?:spawn|execFile)(?:Sync)?\(\s*{_SHELL}",
    "python": r"\bshell\s*=\s*True\b|\bos\.(?:system|popen)\s*\(|\bcreate_subprocess_shell\("
    r"|\bsubprocess\.get(?:status)?output\("
    r"|\b(?:run|call|check_call|check_output|Popen|create_subprocess_exec|exec[lv]p?e?|spawn)"
    rf"\(\s*(?:args\s*=\s*)?[\[(]?\s*{_SHELL}",
    "go": r"\b(?:exec\.Command\(|exec\.CommandContext\([^,\n]{1,80},|syscall\.Exec\()"
    rf"\s*{_SHELL}",
    "java": r"(?:\bProcessBuilder|\.exec|\.command)\s*\(\s*"
    r"(?:new\s+String\s*\[\]\s*\{|(?:Arrays\.asList|List\.of|arrayOf|listOf)\()?"
    rf"\s*{_SHELL}",
    "rust": rf"\bCommand::new\(\s*{_SHELL}",
}
# Most files hold none of these, and are never decoded.
_HINTS = {
    "node": re2.compile(rb"child_process"),
    "python": re2.compile(rb"shell\s*=\s*True|system|popen|subprocess|sh[\"' ]"),
    "go": re2.compile(rb"exec\.Command|syscall\.Exec"),
    "java": re2.compile(rb"ProcessBuilder|\.exec\s*\("),
    "rust": re2.compile(rb"Command::new"),
}
_NODE_IMPORT = re2.compile(
    rf"(?:import\s+([\w$\s*,]*)(\{{[^}}]*\}})?\s*from\s*{_MODULE}"
    rf"|(?:([\w$]+)|(\{{[^{{}}]*\}}))\s*=\s*(?:await\s+|\w+\()?{_REQUIRE})"
)


def _run(inputs: Inputs) -> Findings | None:
    if not inputs.entries:
        return None
    project_of = project_finder(inputs)
    findings = [
        Finding(
            "spawns_shell",
            "Code outside tests starts a shell.",
            (f"{path}:{line}",),
            "medium",
            project=project_of(path),
        )
        for path, _, line in inputs.scan(with_ecosystems(inputs.entries), _scan)
        if not is_test(path)
    ]
    inputs.cap_confidence([finding.confidence for finding in findings])
    return Findings(sorted_findings(findings))


def _scan(content: bytes, ecosystem: str) -> Hits:
    if not _HINTS[ecosystem].search(content):
        return []
    calls = [_CALLS[ecosystem]]
    if ecosystem == "node":
        calls += _imported_node_calls(content.decode(errors="replace"))
    elif ecosystem == "python" and re2.search(rb"from os import [^\n]*\bsystem\b", content):
        calls.append(r"(?<![\w.])system\(")
    elif ecosystem == "rust" and (tests := re2.search(rb"#\[cfg\(test\)\]\s*mod \w+ \{", content)):
        content = content[: tests.start()]
    return [("shell", line) for line in lines_in_code("|".join(calls), content, ecosystem)]


def _imported_node_calls(text: str) -> list[str]:
    """Calls through the names that this file gives child_process. A RegExp has `exec` too."""
    calls = set()
    for match in _NODE_IMPORT.finditer(text):
        for module in re.findall(r"[\w$]+", match[1] or match[3] or ""):
            calls.add(rf"(?<![\w$]){re.escape(module)}\s*(?:\.default)?\??\.exec(?:Sync)?\b")
        members = r"[{,]\s*(exec(?:Sync)?)\b(?:\s*(?::|as)\s*([\w$]+))?"
        for name, alias in re.findall(members, match[2] or match[4] or ""):
            local = re.escape(alias or name)
            calls.add(rf"(?<![\w$.]){local}\s*\(|\bpromisify\(\s*{local}\s*\)")
    return sorted(calls)[:20]


SHELL_USAGE = Probe("shell_usage", 2, Findings, _run, globs_of(*_CALLS), depends_on=(PROJECTS,))
