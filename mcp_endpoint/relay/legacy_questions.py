"""Relays an Upstream's questions to a legacy client: a request on its stream, answered by POST."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw

from gateways.core.concurrency import spawn
from gateways.core.errors import ToolFailure
from gateways.core.json_text import member, raw
from mcp_endpoint.relay.bus import WORKER_ID, bus
from mcp_endpoint.relay.notifications import client_wants, notify_client, notify_session_stream
from mcp_endpoint.request import Request
from mcp_endpoint.wire.requests import Message
from mcp_endpoint.wire.sessions import ClientSession
from upstreams.protocol.messages import encode
from upstreams.relay import ClientFeatures, Outcome, Params, Relay, ResultSharing, Unanswered

RedactQuestion = Callable[[Params], Awaitable[Params]]  # raises ToolFailure


class StreamRelay(Relay):
    """Relays over the request's event stream. `request` is None once the call is over."""

    def __init__(
        self,
        request: Request,
        peer: ClientFeatures,
        sharing: ResultSharing,
        redact: RedactQuestion | None,
    ) -> None:
        super().__init__(peer, sharing)
        self.request: Request | None = request
        self._redact = redact

    async def notify(self, method: str, params: Params) -> None:
        if self.request is None:
            await notify_session_stream(self.peer, method, params)
        elif client_wants(self.peer, method, params):
            self.sharing.stop()
            await notify_client(self.request, self.peer, method, params)

    async def _ask(self, method: str, params: Params) -> Outcome:
        await bus.ready()
        if self.request and self._redact:
            try:
                params = await self._redact(params)
            except ToolFailure:
                raise Unanswered("The question cannot be redacted, so it is withheld.") from None
        if self.request is None or self.request.reply.disconnected or not self.peer.session:
            raise Unanswered("The client cannot be asked now.")
        # The id names this worker, so that whichever one gets the answer can send it here.
        question_id = f"{bus.worker}-{secrets.token_hex(8)}"
        if member(params, "mode", str) == "url":
            params = {"elicitationId": raw(question_id), **params}  # the modern era has none
        with bus.inbox(answer_topic(self.peer.session, question_id)) as answers:
            await self.request.reply.push(encode(id=question_id, method=method, params=params))
            try:
                return msgspec.json.decode(await answers.get(), type=dict[str, Raw])
            except asyncio.CancelledError:
                spawn(self._withdraw(question_id))
                raise

    async def _withdraw(self, question_id: str) -> None:
        if self.request:
            notice = encode(method="notifications/cancelled", params={"requestId": question_id})
            await self.request.reply.push(notice)


def answer_topic(session: str, question_id: str) -> str:
    """Only the session that was asked can answer."""
    return f"answer {session} {question_id}"


async def deliver_answer(session: ClientSession, answer: Message) -> None:
    worker = str(answer.id).partition("-")[0]
    if not WORKER_ID.fullmatch(worker):
        return
    outcome = {"error": answer.error} if answer.error else {"result": answer.result}
    await bus.send_for_client(worker, answer_topic(session.nonce, answer.id), bytes(raw(outcome)))
