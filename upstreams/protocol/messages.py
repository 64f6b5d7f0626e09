"""JSON-RPC messages to and from an Upstream, decoded no deeper than the gateway needs."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateways.core import json_text


class RpcError(Struct):
    code: int
    message: str = ""
    data: Any = None


class Message(Struct):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: dict[str, Raw] | None = None
    error: RpcError | None = None


class InvalidMessage(Exception):
    """The Upstream sent something that is not the JSON-RPC it should be."""


_decoder = msgspec.json.Decoder(Message)


def parse_message(text: bytes) -> Message:
    try:
        return json_text.decode(_decoder, text)
    except (json_text.BadJson, msgspec.ValidationError) as error:
        raise InvalidMessage(str(error)) from None


def encode(**members: Any) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **members})
