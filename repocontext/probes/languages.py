"""Files and bytes per language, by file extension."""

import msgspec

from repocontext.git.tree import SYMLINK
from repocontext.probes.base import Inputs, Probe
from repocontext.probes.facts import Confidence

_ENDINGS = {
    "c": "c h",
    "c#": "cs",
    "c++": "cc cpp cxx hh hpp hxx",
    "clojure": "clj cljc cljs",
    "css": "css less sass scss",
    "dart": "dart",
    "elixir": "ex exs",
    "erlang": "erl hrl",
    "go": "go",
    "groovy": "groovy",
    "haskell": "hs",
    "hcl": "hcl tf",
    "html": "htm html",
    "java": "java",
    "javascript": "cjs js jsx mjs",
    "kotlin": "kt",
    "lua": "lua",
    "objective-c": "m mm",
    "perl": "pl pm",
    "php": "php",
    "powershell": "ps1",
    "protobuf": "proto",
    "python": "py pyi pyx",
    "r": "r",
    "ruby": "rb",
    "rust": "rs",
    "scala": "scala",
    "shell": "bash sh zsh",
    "sql": "sql",
    "svelte": "svelte",
    "swift": "swift",
    "typescript": "cts mts ts tsx",
    "vue": "vue",
    "zig": "zig",
}
_BY_ENDING = {ending: name for name, endings in _ENDINGS.items() for ending in endings.split()}


class Language(msgspec.Struct):
    name: str
    files: int
    bytes: int
    evidence: list[str]
    confidence: Confidence = "high"


class Languages(msgspec.Struct):
    languages: list[Language]


def language_of(path: str) -> str | None:
    _, dot, ending = path.rpartition(".")
    return _BY_ENDING.get(ending.lower()) if dot else None


def _run(inputs: Inputs) -> Languages | None:
    found: dict[str, Language] = {}
    for entry in inputs.entries:
        if entry.problem:
            inputs.warn(f"{entry.path} {entry.problem}.")
        elif entry.mode != SYMLINK and (name := language_of(entry.path)):
            if name not in found:
                found[name] = Language(name, 0, 0, [f"{entry.path}:1"])
            found[name].files += 1
            found[name].bytes += entry.size
    return Languages([found[name] for name in sorted(found)]) if found else None


LANGUAGES = Probe("languages", 1, Languages, _run, globs=("*",))
