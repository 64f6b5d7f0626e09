"""Client capabilities. Each capability is a dotted name, such as `elicitation.url`."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from gateways.core.json_text import member, raw

Capabilities = frozenset[str]

NONE: Capabilities = frozenset()
# Those that the gateway can relay, each with its optional parts.
RELAYED = {"elicitation": ("form", "url"), "sampling": ("context", "tools"), "roots": ()}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
MAX_CACHED_BYTES = 2048


def read_capabilities(declared: Raw) -> Capabilities:
    text = bytes(declared)
    return _read_cached(text) if len(text) <= MAX_CACHED_BYTES else _read(text)


def _read(text: bytes) -> Capabilities:
    try:
        declared = msgspec.json.decode(text, type=dict[str, Raw])
    except msgspec.ValidationError:
        return NONE
    names: set[str] = set()
    for name, parts in RELAYED.items():
        if (given := member(declared, name, dict[str, Raw])) is not None:
            names |= {name, *(f"{name}.{part}" for part in parts if part in given)}
    if "elicitation" in names and "elicitation.url" not in names:
        names.add("elicitation.form")  # the only mode before there were modes
    return frozenset(names)


_read_cached = lru_cache(maxsize=256)(_read)


def as_object(capabilities: Capabilities) -> dict[str, Any]:
    return {
        name: {part: {} for part in parts if f"{name}.{part}" in capabilities}
        for name, parts in RELAYED.items()
        if any(one.partition(".")[0] == name for one in capabilities)
    }


@lru_cache(maxsize=256)
def as_json(capabilities: Capabilities) -> Raw:
    declared = as_object(capabilities)
    if "roots" in declared:
        declared["roots"] = {"listChanged": True}
    return raw(declared)


def needed_for(method: str | None, params: dict[str, Raw] | None) -> str | None:
    """The capability that a server's request needs. None if the request is never relayed."""
    if method == "elicitation/create":
        return "elicitation.url" if member(params, "mode", str) == "url" else "elicitation.form"
    if method == "sampling/createMessage":
        return "sampling.tools" if member(params, "tools", list[Raw]) else "sampling"
    return "roots" if method == "roots/list" else None


def is_wanted(level: str | None, lowest: str | None) -> bool:
    if level not in LOG_LEVELS or lowest not in LOG_LEVELS:
        return False
    return LOG_LEVELS.index(level) >= LOG_LEVELS.index(lowest)
