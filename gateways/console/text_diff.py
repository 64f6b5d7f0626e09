"""Two versions of a text, side by side."""

from itertools import takewhile
from operator import eq

from gateways.console import ui


def common_prefix_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


def side_by_side(before: str | None, after: str | None) -> list[str]:
    """Two table cells. What lies between the words that both start and end with is marked."""
    old, new = (before or "").split(" "), (after or "").split(" ")
    start = common_prefix_length(old, new)
    end = common_prefix_length(old[start:][::-1], new[start:][::-1])

    def cell(words: list[str], mark: str) -> str:
        stop = len(words) - end
        head = "".join(f"{word} " for word in words[:start])
        tail = "".join(f" {word}" for word in words[stop:])
        marked = ui.tag(mark, "", " ".join(words[start:stop]))
        return ui.tag("code", "mono version", head, marked, tail)

    return [cell(old, "del"), cell(new, "ins")]
