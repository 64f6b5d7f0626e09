"""A tool's result on its way to the caller."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Raw

from gateways.core.json_text import raw

TRUE = Raw(b"true")
COMPLETE = Raw(b'"complete"')
INPUT_REQUIRED = Raw(b'"input_required"')


def text_content(text: str) -> Raw:
    return raw([{"type": "text", "text": text}])


@dataclass(frozen=True, slots=True)
class Coverage:
    """How much of its source a result holds, from a kind that knows."""

    completeness: Literal["complete", "partial", "unknown"]
    warning: str = ""
    total_items: int | None = None


@dataclass(slots=True)
class ToolResult:
    # Top-level members stay undecoded, so that relaying costs a copy and changes nothing.
    members: dict[str, Raw]
    meta: dict[str, Any] = field(default_factory=dict)
    coverage: Coverage | None = None
    # Collects this and the following pages into one result, for a handle.
    continuation: "Fetch | None" = None

    @classmethod
    def of_json(cls, value: Any) -> "ToolResult":
        """The value as `structuredContent`, and again as text for clients that read only that."""
        encoded = msgspec.json.encode(value)
        return cls({"content": text_content(encoded.decode()), "structuredContent": Raw(encoded)})

    @property
    def is_error(self) -> bool:
        return self.members.get("isError") == TRUE

    @property
    def is_final(self) -> bool:
        """False while the tool waits for the caller's input."""
        return self.members.get("resultType", COMPLETE) == COMPLETE

    @property
    def can_be_held(self) -> bool:
        return self.is_final and not self.is_error

    @property
    def size(self) -> int:
        return sum(map(len, self.members.values()))


Fetch = Callable[[], Awaitable[ToolResult]]
