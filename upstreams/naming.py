"""Namespaces, and the names under which agents see tools."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

from gateways.tool_rules import ToolNames

NAMESPACE_PATTERN = "[a-z0-9]+(?:-[a-z0-9]+)*"
MAX_NAMESPACE_LENGTH = 32
HASH_DIGITS = 6
ILLEGAL = re.compile("[^A-Za-z0-9_-]")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def derive_namespace(name: str) -> str:
    """Empty if the name has no ASCII letter or digit."""
    slug = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    if len(slug) <= MAX_NAMESPACE_LENGTH:
        return slug
    return f"{slug[:25].rstrip('-')}-{digest(slug)[:6]}"


def full_name(namespace: str, original: str) -> str:
    return f"{namespace}__{ILLEGAL.sub('_', original)}"


def tool_names(namespace: str, original: str) -> ToolNames:
    return ToolNames(full_name(namespace, original), original, digest(original)[:HASH_DIGITS])


def exposed_names(namespace: str, originals: Iterable[str], limit: int) -> dict[str, str]:
    """Map each original name to a distinct, legal name, whatever order they come in."""
    prefix = f"{namespace}__"
    plain = {name: full_name(namespace, name) for name in sorted(set(originals))}
    uses = Counter(plain.values())
    exposed = {
        name: candidate
        for name, candidate in plain.items()
        if len(candidate) <= limit and (uses[candidate] == 1 or candidate == prefix + name)
    }
    taken = set(exposed.values())
    for name in plain:
        if name not in exposed:
            exposed[name] = hashed_name(name, plain[name], len(prefix), limit, taken)
            taken.add(exposed[name])
    return exposed


def hashed_name(original: str, plain: str, prefix_length: int, limit: int, taken: set[str]) -> str:
    """Truncate the name and append a hash, which grows until the name is not taken."""
    room = limit - prefix_length
    hashed, digits = digest(original), HASH_DIGITS
    while True:
        # The namespace is never cut, so names cannot clash between Upstreams.
        kept = max(limit - digits - 1, prefix_length)
        candidate = plain[:kept] + f"_{hashed[:digits]}"[-room:]
        if candidate not in taken:
            return candidate
        digits += 1
        if digits > room:
            hashed, digits = digest(hashed), HASH_DIGITS
