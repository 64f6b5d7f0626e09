"""A tool's policy. Its stored JSON and its REST document both follow from these structs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from upstreams.redaction.paths import parse_path

TtlSeconds = Annotated[int, Meta(ge=1, le=86_400)]
RedactionPath = Annotated[str, Meta(max_length=256, extra={"parser": parse_path})]


class PolicyStruct(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A member that was not given stays out of the JSON."""


class CachePolicy(PolicyStruct, frozen=True):
    ttl_seconds: TtlSeconds


class CompressionPolicy(PolicyStruct, frozen=True):
    ttl_seconds: TtlSeconds | None = None
    capture: Literal["NEVER"] | None = None

    def __post_init__(self) -> None:
        if (self.ttl_seconds is None) == (self.capture is None):
            raise ValueError("Give either ttlSeconds or capture.")


class ToolPolicy(PolicyStruct, frozen=True):
    enabled: Annotated[
        bool | None,
        Meta(description="When false, the tool exists for nobody."),
    ] = None
    redact: Annotated[list[RedactionPath], Meta(min_length=1, max_length=64)] = []
    cache: CachePolicy | None = None
    compression: CompressionPolicy | None = None
    allow_absent: Annotated[
        bool | None,
        Meta(description="Accept `enabled` and `redact` though the catalog lacks the tool."),
    ] = None

    @property
    def is_enabled(self) -> bool:
        return self.enabled is not False

    @property
    def forbids_capture(self) -> bool:
        return self.compression is not None and self.compression.capture == "NEVER"

    @property
    def handle_ttl_seconds(self) -> int | None:
        """None leaves it to the server's setting."""
        return self.compression.ttl_seconds if self.compression else None

    def guards(self) -> "ToolPolicy":
        """The members that are kept while the tool is absent, so that it returns guarded."""
        return ToolPolicy(enabled=self.enabled, redact=self.redact, allow_absent=self.allow_absent)

    def without_guards(self) -> "ToolPolicy":
        return replace(self, enabled=None, redact=[], allow_absent=None)


Policies = dict[str, ToolPolicy]  # by the tool's original name
EMPTY_POLICY = ToolPolicy()


def without_empty(policies: Policies) -> Policies:
    return {tool: policy for tool, policy in policies.items() if policy != EMPTY_POLICY}
