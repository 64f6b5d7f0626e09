"""Tool rules: which of a Gateway's tools a grant admits, by their names."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

GLOB_PIECE = r"[A-Za-z0-9_*?-]|\[!?[A-Za-z0-9_-]+\]"
# A pattern that spells out the hash at the end of a shortened name.
SHORT_FORM = re.compile(r"(?P<start>.*?)_?(?P<hash>[0-9a-f]{6})[0-9a-f]*\*?")


class ToolNames(NamedTuple):
    """The names of a tool that stay the same when its exposed name changes."""

    full: str  # the exposed name before any shortening or suffix
    original: str  # the Upstream's own
    hash: str  # the digits that begin its suffix whenever it has one


@lru_cache(maxsize=1024)
def matcher(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


def can_match_after(glob: str, prefix: str) -> bool:
    """Whether the glob may match some name that starts with the prefix."""
    ends = (piece.end() for piece in re.finditer(GLOB_PIECE, glob))
    return any(fnmatch.fnmatchcase(prefix, glob[:end]) for end in ends)


@lru_cache(maxsize=1024)
def short_forms(globs: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """For globs that spell out a shortened name: by its hash, globs for the full name."""
    found: dict[str, tuple[str, ...]] = {}
    for form in filter(None, map(SHORT_FORM.fullmatch, globs)):
        found[form["hash"]] = (*found.get(form["hash"], ()), f"{form['start']}*")
    return found


def matches_full_name(globs: tuple[str, ...], names: ToolNames) -> bool:
    """Whether a glob matches the full name, or its shortened form under any length limit."""
    starts = short_forms(globs).get(names.hash, ())
    return bool(matcher(globs).match(names.full) or matcher(starts).match(names.full))


def allows(globs: tuple[str, ...], exposed: str, names: ToolNames | None) -> bool:
    """Whether an allow glob matches, other than by an accident of the shortening."""
    if not matcher(globs).match(exposed):
        return False
    return names is None or names.full == exposed or matches_full_name(globs, names)


def denies(globs: tuple[str, ...], exposed: str, names: ToolNames | None) -> bool:
    """Whether a deny glob matches any of the tool's names, so renaming cannot undo a rule."""
    match = matcher(globs).match
    if names is None or not globs:
        return bool(match(exposed))
    unprefixed = names.full.partition("__")[2]
    others = {exposed, names.original, unprefixed}
    return matches_full_name(globs, names) or any(map(match, others))


class Rule(NamedTuple):
    """One grant's `tools`."""

    allow: tuple[str, ...] = ("*",)
    deny: tuple[str, ...] = ()
    read_only: bool = False

    @classmethod
    def of(cls, tools: Mapping[str, Any] | None) -> "Rule":
        tools = tools or {}
        allow, deny = tools.get("allow", ["*"]), tools.get("deny", [])
        return cls(tuple(allow), tuple(deny), tools.get("readOnly", False))

    def admits(self, name: str, *, read_only: bool, known_as: ToolNames | None = None) -> bool:
        if self.read_only and not read_only:
            return False
        return allows(self.allow, name, known_as) and not denies(self.deny, name, known_as)

    def unmatched(self, tools: Mapping[str, ToolNames]) -> list[str]:
        """The globs that match none of these tools, which are given by exposed name."""
        return [
            glob
            for globs, matches in ((self.allow, allows), (self.deny, denies))
            for glob in globs
            if not any(matches((glob,), *tool) for tool in tools.items())
        ]

    def admits_namespace(self, namespace: str) -> bool:
        prefix = f"{namespace}__"
        open_ended = tuple(glob for glob in self.allow if glob.endswith("*"))
        return (
            not self.read_only
            and bool(matcher(open_ended).match(prefix))
            and not any(can_match_after(glob, prefix) for glob in self.deny)
        )


class Rules(frozenset[Rule]):
    """A caller's grants on one Gateway. They add up: what one denies, another may admit."""

    def admits(self, name: str, *, read_only: bool, known_as: ToolNames | None = None) -> bool:
        return any(rule.admits(name, read_only=read_only, known_as=known_as) for rule in self)

    def admits_namespace(self, namespace: str) -> bool:
        """Whether every possible tool of the Upstream is admitted, as its prompts need."""
        return any(rule.admits_namespace(namespace) for rule in self)


# By Gateway id. None admits every tool.
Grants = dict[str, Rules | None]


def merge_grants(grants: Iterable[tuple[str, Mapping[str, Any] | None]]) -> Grants:
    """Group grants, given as Gateway id and `tools`, into rules by Gateway."""
    found: dict[str, set[Rule]] = {}
    for gateway_id, tools in grants:
        found.setdefault(gateway_id, set()).add(Rule.of(tools))
    return {key: None if Rule() in rules else Rules(rules) for key, rules in found.items()}
