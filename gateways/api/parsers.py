from collections.abc import Iterable
from typing import IO, Any

import msgspec
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

from gateways.core.errors import InvalidData
from gateways.core.json_pointer import pointer
from gateways.core.json_text import BadJson, decode_request

_decoder = msgspec.json.Decoder()


class StrictJSONParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[bytes], *arguments: Any, **options: Any) -> Any:
        body = stream.read()
        try:
            document = decode_request(_decoder, body)
        except (BadJson, msgspec.ValidationError) as error:
            raise InvalidData({"": str(error)}) from None
        # PostgreSQL cannot store it.
        if b"\\u0000" in body and (place := place_of_nul(document)) is not None:
            raise InvalidData({place: "Must not hold a NUL character."})
        return document


def place_of_nul(value: Any) -> str | None:
    """The JSON Pointer to the first string or member name that holds one."""
    if not isinstance(value, dict | list):
        return "" if isinstance(value, str) and "\0" in value else None
    for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
        place = "" if "\0" in str(step) else place_of_nul(inner)
        if place is not None:
            return pointer(step) + place
    return None


class AlwaysJSON(BaseContentNegotiation):
    """The API has one format, so `curl -d` works without a Content-Type."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
