"""Finds a name used as a label in text that is not JSON, such as YAML, CSV or JSON cut short.

A label has a value after it, or heads a column. A word in a sentence does neither.
"""

import base64
import html
import re
import string
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

MAX_DECODINGS = 8
CONTEXT_CHARACTERS = 48
MAX_WORDS_IN_HEADING = 3
QUALIFIER = f"{string.ascii_letters}{string.digits}_."  # as in users.email

ESCAPE = re.compile(r"\\|%[0-9A-Fa-f]{2}|&#?\w{2,8};")
BACKSLASHES = re.compile(r"\\+(?:u([0-9A-Fa-f]{4})|x([0-9A-Fa-f]{2})|([nrt]))?")
CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
BASE64 = re.compile(r"[\w+/-]{12,}(?:\r?\n[ \t]*[\w+/-]+)*", re.ASCII)
ARCHIVES = (b"\x1f\x8b\x08", b"PK\x03\x04")  # gzip and zip
# The rest of this line, and the next line that is not blank.
NEXT_LINE = re.compile(r"([^\r\n]*)\s*([^\r\n]*)")


class LabelContext(NamedTuple):
    """What comes before and after a label, and what else the text must then hold."""

    before: re.Pattern[str]
    after: re.Pattern[str]
    elsewhere: re.Pattern[str]


def label_context(before: str, after: str, elsewhere: str = "") -> LabelContext:
    return LabelContext(re.compile(rf"(?:{before})\Z"), re.compile(after), re.compile(elsewhere))


QUOTES = r"""["'`*]{0,8}"""
CELL_START = r"""(?:[\t|│┃║] *|  |["']|(?:\A|[\r\n])[ #>]*)"""
SEVERAL_LINES = r"""[\r\n] *\S|["'], ?["']"""  # or a list of them
ROWS = r"\[\s*[\[(]|- +[-\[]|(?:rows|data|values|records|results)\W{0,2}[:=(]|from stdin|\bloc:"
LITERAL = r"""\s*(?:["']|[^\s@\d]{0,64}[@\d])"""
# Code that names a value without holding it: a comparison, a scope or a type.
CODE = r"===? |::\w|: (?:str|string)(?:[,;)\r\n]|\Z)"
LABEL_CONTEXTS = (
    # email: x    "email" = x    [email] => x
    label_context("", rf"{QUOTES}(?:\]{QUOTES})?\s*(?!{CODE})(?::|=|->|→){QUOTES}\s*\S"),
    # email == "x"    (email): x@y
    label_context("", rf"{QUOTES}(?:[\])]?\s*(?:===?|::)|\)\s*(?::|=>?|->|→)){LITERAL}"),
    # ["id", "email"]    name="email"
    label_context(r"""[\[({,:=]\s*[bu]?["']+""", r"""["']+\s*(?:[\])},;/>]|\w+=|\Z)"""),
    # <email>x    <th>email</th>
    label_context(r"<(?:[\w.-]+:)?", r"(?:\s[^<>]{0,200})?>(?:\S|\s+[^<>]{0,200}<)"),
    label_context(r">\s*", r"\s*</"),
    # name: email, beside a value
    label_context(r"""\w["']? *[:=] *""", r" *(?:[\r\n,;&}]|\w+=|\Z)", "value|dtype|#text"),
    # - email    (id, email), beside rows
    label_context(r"[\[(,-] *`?", r"`? *(?:[\])\r\n,]|\Z)", ROWS),
    # A cell between tabs or bars, or in aligned columns
    label_context(CELL_START + QUOTES, rf"{QUOTES}(?: *[\t|│┃║]|  +\S)"),
    label_context(CELL_START + QUOTES, rf"{QUOTES} *[\r\n]\s*\S"),
    # A cell between commas. Prose would have a space after them.
    label_context(rf"[,;]{QUOTES}", rf"{QUOTES}[,;\r\n]", SEVERAL_LINES),
    label_context("", rf"{QUOTES}[,;]\S", SEVERAL_LINES),
    label_context("", rf"{QUOTES}[,;][^\s,;@\d]{{0,64}}[@\d]"),
)


class LabelFinder:
    """A case-insensitive search. `names` and the results are in lower case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(names, key=len, reverse=True)
        self._occurrence = re.compile(
            rf"(?<!\w)(?:{'|'.join(map(re.escape, self._names))})(?!\w)", re.ASCII
        )

    def find(self, text: str) -> list[str]:
        """The first name that is a label here, or all names if the text cannot be decoded."""
        for decodings in range(MAX_DECODINGS):
            name = self._first_label(text.lower())
            if name is None and decodings and "+" in text:  # a form's spaces
                name = self._first_label(text.lower().replace("+", " "))
            if name is not None:
                return [name]
            if ESCAPE.search(text) and (decoded := unescaped(text)) != text:
                text = decoded
                continue
            blobs = [decoded_base64(run) for run in BASE64.findall(text)]
            if any(blob.startswith(ARCHIVES) for blob in blobs):
                break
            if not (text := "\n".join(texts_among(blobs))):
                return []
        return self._names

    def _first_label(self, text: str) -> str | None:
        if not any(map(text.__contains__, self._names)):
            return None
        contexts, line_end = [one for one in LABEL_CONTEXTS if one.elsewhere.search(text)], 0
        for found in self._occurrence.finditer(text):
            start, end = found.span()
            before = text[max(0, start - CONTEXT_CHARACTERS) : start]
            if before.endswith("."):
                before = before.rstrip(QUALIFIER)
            if any(one.after.match(text, end) and one.before.search(before) for one in contexts):
                return found[0]
            if start >= line_end:  # once for each line
                line_start = max(text.rfind("\n", line_end, start) + 1, line_end)
                lines = NEXT_LINE.match(text, line_start)
                assert lines
                line_end = lines.end(1)
                if name := self._heading_in(*lines.groups()):
                    return name
        return None

    def _heading_in(self, line: str, next_line: str) -> str | None:
        """The name in a table's header line whose cells are separated by spaces or by ", "."""
        if not next_line or line.rstrip().endswith((".", "!", "?", ":")):
            return None
        if delimiter := next((mark for mark in ",;" if mark in line), None):
            cells = [cell.strip(" \"'") for cell in line.split(delimiter)]
            are_short = all(len(cell.split()) <= MAX_WORDS_IN_HEADING for cell in cells)
            fits = are_short and delimiter in next_line
        else:
            cells = line.split()
            has_data = re.search(r"(?<![#\d])\d|@|--", next_line)
            fits = bool(has_data) and len(next_line.split()) - len(cells) in (0, 1)
        return next((name for name in self._names if name in cells), None) if fits else None


@lru_cache(maxsize=1024)
def label_finder(names: frozenset[str]) -> LabelFinder:
    return LabelFinder(names)


def unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1] or escape[2]
        return chr(int(code, 16)) if code else CONTROL_CHARACTERS.get(escape[3], "")

    return html.unescape(unquote(BACKSLASHES.sub(character, text)))


def decoded_base64(run: str) -> bytes:
    """Decode standard or URL-safe base64, even if it is truncated."""
    digits = "".join(run.split())
    return base64.urlsafe_b64decode(f"{digits}{'A' * (-len(digits) % 4)}")


def texts_among(blobs: Iterable[bytes]) -> Iterator[str]:
    """The blobs that are mostly UTF-8, which lets Latin-1 and UTF-16 text through."""
    for blob in blobs:
        text = blob.replace(b"\0", b"").decode(errors="replace")
        if text.count("\ufffd") <= len(text) // 8:
            yield text
