"""What a worker and the holder of a session say to each other on a pipe."""

from typing import Any, Self

import msgspec
from msgspec import Raw, Struct

from gateways.access import Caller
from mcp_endpoint.relay.pipes import Pipe
from mcp_endpoint.wire.responses import encode
from upstreams.models import Upstream
from upstreams.relay import ClientFeatures, Params

CONNECT = "holder"  # the bus topic on which a worker is asked to enter a pipe


class Tagged(Struct, tag=True):
    pass


class Hello(Tagged):
    """The holder's first message."""

    is_stopping: bool


class Parties(Struct):
    gateway_id: str
    upstream_id: str
    caller_id: str
    credential_id: str
    is_key: bool

    @classmethod
    def of(cls, upstream: Upstream, caller: Caller) -> Self:
        is_key = caller.key is not None
        return cls(upstream.gateway_id, upstream.id, caller.id, caller.credential_id, is_key)


class CallJob(Tagged):
    parties: Parties
    peer: ClientFeatures | None
    method: str
    name: str
    arguments: Raw
    meta: Params
    inputs: Params | None
    wants_progress: bool


class SubscriptionJob(Tagged):
    parties: Parties
    peer: ClientFeatures | None
    uris: frozenset[str]
    account: str


class Notice(Tagged):
    method: str
    params: Params


class Question(Tagged):
    number: int
    method: str
    params: Params


class Withdrawal(Tagged):
    number: int


class Answer(Tagged):
    number: int
    outcome: Params | None = None
    unanswered: str = ""


class Done(Tagged):
    sent: bool = False
    opened_session: bool = False
    was_asked: bool = False
    result: tuple[Params, Params] | None = None
    failure: dict[str, Any] | None = None


class Update(Tagged):
    """Without a URI, it says that the subscription is in place."""

    uri: str | None = None


Message = (
    Hello | CallJob | SubscriptionJob | Notice | Question | Withdrawal | Answer | Done | Update
)

_decoder = msgspec.json.Decoder(Message)


async def send(pipe: Pipe, message: Message) -> None:
    await pipe.send(encode(message))


async def receive(pipe: Pipe) -> Message:
    message: Message = _decoder.decode(await pipe.receive())
    return message
