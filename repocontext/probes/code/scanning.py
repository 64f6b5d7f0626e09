"""Find calls in source files, ignoring comments and strings."""

import re
from collections.abc import Iterable, Iterator

from repocontext.git.tree import TreeFile
from repocontext.probes.base import decode

_STRINGS = r""""(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_SLASH_COMMENTS = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_TEXT_BLOCK = r'"""(?s:.*?)(?:"""|\Z)'
# A slash opens a regular expression where a value is due. Quotes inside it open no string.
_REGEXP = r"(?:[=(,:\[!&|?]|\breturn)\s*+/(?![/*])(?:\[(?:[^\]\\\n]|\\.)*+\]?|[^/\[\\\n]|\\.)++/?"
_INTERPOLATED = re.compile(r"\$\{[^}]*")
_NOT_CODE = {
    "node": rf"{_SLASH_COMMENTS}|{_REGEXP}|{_STRINGS}|`(?:[^`\\]|\\(?s:.))*+`?",
    "python": rf"#.*|{_TEXT_BLOCK}|'''(?s:.*?)(?:'''|\Z)|{_STRINGS}",
    "go": rf"{_SLASH_COMMENTS}|{_STRINGS}|`[^`]*+`?",
    "java": rf"{_SLASH_COMMENTS}|{_TEXT_BLOCK}|{_STRINGS}",
    "rust": rf"""{_SLASH_COMMENTS}|'\\?"'|r#"(?s:.*?)(?:"#|\Z)|"(?:[^"\\]|\\(?s:.))*+"?""",
}
_ECOSYSTEMS = {
    **dict.fromkeys(("js", "jsx", "cjs", "mjs", "ts", "tsx", "cts", "mts"), "node"),
    **dict.fromkeys(("java", "kt", "scala"), "java"),
    "py": "python",
    "go": "go",
    "rs": "rust",
}
_TEST_FOLDERS = frozenset(
    {"test", "tests", "__tests__", "__mocks__", "spec", "specs", "e2e", "integrationTest"}
)
_TEST_FILE = re.compile(
    r"(test_.*|.*_test|tests?|conftest|.*[.-](test|spec|e2e)|.*[a-z](Tests?|IT))\.\w+"
)


def globs_of(*ecosystems: str) -> tuple[str, ...]:
    return tuple(f"*.{ending}" for ending, name in _ECOSYSTEMS.items() if name in ecosystems)


def with_ecosystems(entries: Iterable[TreeFile]) -> Iterator[tuple[TreeFile, str]]:
    for entry in entries:
        if ecosystem := _ECOSYSTEMS.get(entry.path.rpartition(".")[2]):
            yield entry, ecosystem


def is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return not _TEST_FOLDERS.isdisjoint(folders) or bool(_TEST_FILE.fullmatch(name))


def lines_in_code(pattern: str, content: bytes, ecosystem: str) -> list[int]:
    """The lines where a match of `pattern` begins outside any comment or string."""
    text = decode(content)
    tokens = re.compile(f"(?P<call>{pattern})|{_NOT_CODE[ecosystem]}")
    lines, line, position = [], 1, 0
    for match in _calls(tokens, text, templates=ecosystem == "node"):
        line += text.count("\n", position, match.start())
        position = match.start()
        lines.append(line)
    return sorted(set(lines))


def _calls(tokens: re.Pattern[str], text: str, *, templates: bool) -> Iterator[re.Match[str]]:
    for token in tokens.finditer(text):
        if token["call"]:
            yield token
        elif templates and token[0].startswith("`"):
            for code in _INTERPOLATED.finditer(text, *token.span()):
                yield from (one for one in tokens.finditer(text, *code.span()) if one["call"])
