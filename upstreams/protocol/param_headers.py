"""Headers that repeat parts of a modern request: `Mcp-Name` and `Mcp-Param-*`.

The SDK's rules are used, and imported only when a name or a tool needs them.
"""

from typing import Any

import msgspec
from msgspec import Raw

MARK = b'"x-mcp-header"'


def encode_value(value: str) -> str:
    if value.isascii() and value.isprintable() and value == value.strip() and value[:2] != "=?":
        return value
    from mcp.shared.inbound import encode_header_value

    return encode_header_value(value)


def decode_value(value: str) -> str | None:
    if not value.startswith("=?"):
        return value
    from mcp.shared.inbound import decode_header_value

    return decode_header_value(value)


class HeaderMarks:
    """The properties that an input schema marks with `x-mcp-header`."""

    def __init__(self, input_schema: Raw) -> None:
        from mcp.shared import inbound

        self._rules = inbound
        self._schema = msgspec.json.decode(input_schema)
        self._headers = inbound.x_mcp_header_map(self._schema)

    @classmethod
    def of(cls, input_schema: Raw) -> "HeaderMarks | None":
        return cls(input_schema) if MARK in bytes(input_schema) else None

    def fault(self) -> str | None:
        return self._rules.find_invalid_x_mcp_header(self._schema)

    def headers(self, arguments: Raw) -> dict[str, str]:
        return self._rules.mcp_param_headers(self._headers, _values(arguments))

    def mismatch(self, arguments: Raw, headers: dict[str, str]) -> str | None:
        refusal = self._rules.validate_mcp_param_headers(self._schema, _values(arguments), headers)
        return refusal.message if refusal else None


def _values(arguments: Raw) -> Any:
    return msgspec.json.Decoder(float_hook=float).decode(arguments)
