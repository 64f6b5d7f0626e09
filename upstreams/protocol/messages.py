"""JSON-RPC messages to and from an Upstream, decoded no deeper than the gateway needs."""

import asyncio
import time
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


class LargeMessages:
    """Spaces out their parsing: a few in a row would hold up every other call."""

    MIN_BYTES = 4 * 2**20
    PAUSE_SECONDS = 0.005

    def __init__(self) -> None:
        self._next_turn = 0.0

    async def parse(self, text: bytes) -> Message:
        await asyncio.sleep(self.PAUSE_SECONDS)  # putting the text together was slow too
        while (wait := self._next_turn - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait)
        try:
            return parse_message(text)
        finally:
            self._next_turn = time.monotonic() + self.PAUSE_SECONDS


_large_messages = LargeMessages()


async def read_message(text: bytes) -> Message:
    if len(text) < LargeMessages.MIN_BYTES:
        return parse_message(text)
    return await _large_messages.parse(text)


def encode(**members: Any) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **members})
