"""JSON as editors save their settings: with comments and trailing commas."""

import json
import re
from collections import Counter
from typing import Any

from gateways.core.json_text import BadJson

STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
COMMENTS = re.compile(rf"{STRING}|(//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z))")
TRAILING_COMMAS = re.compile(rf"{STRING}|(,)(?=\s*+[}}\]])")


class JsonObject(dict[str, Any]):
    """An object. As in the editors, the last of two members of one name counts."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        counts = Counter(name for name, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = [name for name, count in counts.items() if count > 1]


def to_text(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise BadJson("It is not text in UTF-8 or UTF-16; save it as UTF-8.") from None


def plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so every position stays what it was."""

    def blank(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]

    return TRAILING_COMMAS.sub(blank, COMMENTS.sub(blank, text))


def parse(text: str) -> Any:
    if not text.strip():
        raise BadJson("It is empty.")
    try:
        return json.loads(plain_json(text), object_pairs_hook=JsonObject)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        found = ascii(error.doc[error.pos]) if error.pos < len(error.doc) else "the end"
        cause = error.msg.removesuffix(" at")
        raise BadJson(f"It is not JSON at {place}, where it has {found}: {cause}.") from None
    except (RecursionError, ValueError):
        raise BadJson("It is nested too deeply, or holds a number that is too long.") from None
