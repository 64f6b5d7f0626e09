"""Redaction paths, compiled into one automaton that follows them all in a single pass."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jsonpath_ng import jsonpath
from jsonpath_ng.exceptions import JSONPathError
from jsonpath_ng.parser import parse

SYNTAX = "Use $ followed by names, [*] and .., as in $.users[*].email."
MAX_LABEL_LENGTH = 256
MAX_CACHED_NAMES = 512
# Of a flattened name: user.email, user[email], ('user', 'email'), or an XML attribute's @email.
NAME_SEPARATOR = re.compile(r"""[.\[\]]+|^@|^\('|', '|',?\)$""")

# A bit for each step of each path that may come next, and one after each path's last step.
State = int


class Step(NamedTuple):
    names: tuple[str, ...]  # none for a wildcard
    descends: bool


@lru_cache(maxsize=1024)
def parse_path(text: str) -> tuple[Step, ...]:
    """Raises ValueError for anything but `$` followed by names, wildcards and `..`."""
    try:
        (root, _), *rest = selectors_of(parse(text))
    except JSONPathError:
        raise ValueError("Not a JSONPath. Quote unusual names, as in $['a name'].") from None
    supported = all(isinstance(node, jsonpath.Fields | jsonpath.Wildcard) for node, _ in rest)
    if not (isinstance(root, jsonpath.Root) and rest and supported):
        raise ValueError(SYNTAX)
    return tuple(Step(tuple(getattr(node, "fields", ())), descends) for node, descends in rest)


def selectors_of(node: Any, *, descends: bool = False) -> Iterator[tuple[Any, bool]]:
    """The leaves of a parsed path from left to right, and whether `..` precedes each."""
    if isinstance(node, jsonpath.Child | jsonpath.Descendants):
        yield from selectors_of(node.left, descends=descends)
        yield from selectors_of(node.right, descends=isinstance(node, jsonpath.Descendants))
    else:
        yield node, descends


class Paths:
    """A value is selected if its state has a bit of `final`. Below state 0, nothing is."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.root = self.final = self._wildcards = self._descents = self._named = 0
        self._steps_by_name: dict[str, State] = defaultdict(int)
        # For each path: its last name with the steps that lead to it, the wildcards after it,
        # and its final bit.
        self._endings: dict[str, tuple[tuple[str, ...], State, State, State]] = {}
        bit = 1
        for text in dict.fromkeys(texts):
            self.root |= bit
            first, leading = bit, 0
            last_names: tuple[str, ...] = ()
            for names, descends in parse_path(text):
                self._descents |= bit if descends else 0
                for name in names:
                    self._steps_by_name[name.lower()] |= bit
                if names:
                    self._named |= bit
                    last_names, leading = names, 2 * bit - first
                else:
                    self._wildcards |= bit
                bit <<= 1
            self._endings[text] = last_names, leading, bit - first - leading, bit
            self.final |= bit
            bit <<= 1
        self.names = frozenset(
            name for text in texts for step in parse_path(text) for name in step.names
        )
        self._steps_by_member: dict[str, tuple[State, list[State]]] = {}
        self._by_lower_case: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_lower_case[name.lower()].append(name)

    def member(self, state: State, name: str) -> State:
        """The state of an object's member. `user.email` also counts as `email` within `user`."""
        steps, parts = self._steps_by_member.get(name) or self._steps_for(name)
        following = (state & steps) << 1 | state & self._descents
        if parts:
            for steps in parts:
                state = (state & steps) << 1 | state & (self._descents | self.final)
            following |= state
        return following

    def _steps_for(self, name: str) -> tuple[State, list[State]]:
        """The steps that a member's name takes in any case, and those that each part takes."""
        whole = name.lower()
        parts = list(filter(None, NAME_SEPARATOR.split(whole)))
        if parts == [whole] or self._steps_by_name.keys().isdisjoint(parts):
            parts = []
        first, *rest = (
            self._steps_by_name.get(one, 0) | self._wildcards for one in [whole, *parts]
        )
        if len(name) <= MAX_LABEL_LENGTH:
            if len(self._steps_by_member) >= MAX_CACHED_NAMES:
                self._steps_by_member.clear()
            self._steps_by_member[name] = first, rest
        return first, rest

    def item(self, state: State) -> State:
        """The state of a list's items. A named step passes through the list to each item."""
        return (state & self._wildcards) << 1 | state & (self._descents | self._named)

    def value_or_item(self, state: State) -> State:
        """The state of a value that may stand for a list with one item."""
        return state | self.item(state) & ~self.final

    def names_for(self, label: Any) -> Sequence[str]:
        """The paths' names that a column's label may mean, such as `email` for `u.EMAIL`."""
        if not isinstance(label, str) or len(label) > MAX_LABEL_LENGTH:
            return ()
        label = label.strip().lower()
        last_part = label.rpartition(".")[2].rpartition("/")[2]
        return self._by_lower_case.get(label) or self._by_lower_case.get(last_part, ())

    def last_names(self, state: State) -> dict[str | None, State]:
        """The names that paths from this state end with, each with those paths' final bits.

        They are in lower case. None stands for any name: only wildcards are left.
        """
        found: dict[str | None, State] = defaultdict(int)
        for names, leading, trailing, final in self._endings.values():
            if state & trailing:
                found[None] |= final
            for name in names if state & leading else ():
                found[name.lower()] |= final
        return found

    def texts_of(self, state: State) -> list[str]:
        """The paths whose final bits are set."""
        return [text for text, (*_, final) in self._endings.items() if state & final]


@lru_cache(maxsize=1024)
def compile_paths(texts: tuple[str, ...]) -> Paths:
    return Paths(texts)
