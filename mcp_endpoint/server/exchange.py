"""Answers the JSON-RPC messages of one HTTP request."""

import asyncio
import logging
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from msgspec import UNSET, Raw

from gateways.access import Caller
from gateways.core.errors import Problem, RecordsUnavailable
from gateways.core.inbound.asgi import Headers
from gateways.core.json_text import member
from mcp_endpoint.catalog.snapshot import GatewaySnapshot
from mcp_endpoint.relay import cancellation
from mcp_endpoint.relay.bus import bus
from mcp_endpoint.relay.legacy_questions import deliver_answer
from mcp_endpoint.relay.session_settings import record_roots_change
from mcp_endpoint.request import Reply, Request
from mcp_endpoint.server.methods import find_method
from mcp_endpoint.server.streams import hold_session_stream
from mcp_endpoint.wire import requests
from mcp_endpoint.wire.requests import Message, members_of
from mcp_endpoint.wire.responses import Result, RpcFailure, encoded_result
from mcp_endpoint.wire.sessions import ClientSession, read_session
from upstreams.protocol import versions

logger = logging.getLogger(__name__)

MAX_BATCH_BYTES = 64 * 2**20  # of all its answers together


@dataclass(slots=True)
class HttpAnswer:
    status: int
    messages: list[bytes]
    is_batch: bool = False


@dataclass(slots=True)
class Exchange:
    caller: Caller
    snapshot: GatewaySnapshot
    headers: Headers
    arrived: float
    reply: Reply
    session: ClientSession | None = None
    disconnect_cancels: bool = False

    async def answer(self, body: bytes) -> HttpAnswer:
        try:
            parsed = requests.parse_body(body)
            if isinstance(parsed, list):
                return await self._answer_batch(parsed)
        except RpcFailure as failure:
            return HttpAnswer(failure.status, [failure.encoded(None)])
        return await self._answer_one(parsed)

    async def hold_stream(self) -> HttpAnswer:
        """Answer a legacy client's GET."""
        self.disconnect_cancels = True
        try:
            self._join_session()
            assert self.session is not None
            version = requests.legacy_version(self.headers, self.session)
            if version == versions.MODERN:
                raise requests.invalid_request("This revision has subscriptions/listen instead.")
            request = self._request(version, {}, {})
            await hold_session_stream(request, self.session.nonce)
        except RpcFailure as failure:
            return HttpAnswer(failure.status, [failure.encoded(None)])
        return HttpAnswer(200, [])

    def _request(
        self, version: str, params: dict[str, Raw], meta: dict[str, Raw], request_id: Any = None
    ) -> Request:
        return Request(
            self.caller,
            self.snapshot,
            version,
            version == versions.MODERN,
            params,
            meta,
            self.arrived,
            self.reply,
            self.headers,
            self.session,
            request_id,
        )

    async def _answer_batch(self, batch: list[Message]) -> HttpAnswer:
        self._join_session()
        if requests.legacy_version(self.headers, self.session) != versions.OLDEST:
            raise requests.invalid_request(f"Only revision {versions.OLDEST} has batches.")
        if any(message.method == "initialize" for message in batch):
            raise requests.invalid_request("initialize cannot be part of a batch.")
        remaining_bytes = MAX_BATCH_BYTES

        async def answer_within_limit(position: int, message: Message) -> HttpAnswer:
            nonlocal remaining_bytes
            for _ in range(position):  # one begins in each turn of the loop, so others get theirs
                await asyncio.sleep(0)
            answer = await self._answer_one(message)
            if (size := sum(map(len, answer.messages))) > remaining_bytes:
                return HttpAnswer(200, [batch_too_large().encoded(message.request_id)])
            remaining_bytes -= size
            return answer

        answers = await asyncio.gather(*starmap(answer_within_limit, enumerate(batch)))
        status = 202 if all(answer.status == 202 for answer in answers) else 200
        return HttpAnswer(status, [sent for answer in answers for sent in answer.messages], True)

    async def _answer_one(self, message: Message) -> HttpAnswer:
        try:
            requests.check_envelope(message)
            params = members_of(message.params, "params")
            meta = members_of(params.get("_meta"), "params._meta")
            if message.method != "initialize" and versions.PROTOCOL_VERSION not in meta:
                self._join_session()
            if message.id is UNSET or message.method is None:
                requests.legacy_version(self.headers, self.session)
                await self._handle_notification(message, params)
                return HttpAnswer(202, [])
            version = requests.negotiate_version(
                message.method, params, meta, self.headers, self.session
            )
            request = self._request(version, params, meta, message.id)
            self.disconnect_cancels = modern = request.modern
            if self.session:
                result = await self._run_cancellable(message, request, self.session)
            else:
                result = await find_method(message.method, modern=modern)(request)
            sent = [] if result is None else [encoded_result(message.id, result, modern=modern)]
            return HttpAnswer(200, sent)
        except Exception as error:
            failure = as_rpc_failure(error)
            return HttpAnswer(failure.status, [failure.encoded(message.request_id)])

    async def _run_cancellable(
        self, message: Message, request: Request, session: ClientSession
    ) -> Result | None:
        """None if the client cancelled the request, which then gets no response."""
        task = asyncio.current_task()
        assert task is not None
        key = (session.nonce, message.id)
        cancellation.in_flight[key] = task
        bus.start()
        try:
            return await find_method(message.method, modern=False)(request)
        except asyncio.CancelledError:
            if key in cancellation.in_flight or task.uncancel():
                raise
            return None
        finally:
            cancellation.in_flight.pop(key, None)

    def _join_session(self) -> None:
        """A request without a session is served too: only what spans requests needs one."""
        if session_id := self.headers.get(b"mcp-session-id"):
            self.session = read_session(self.caller.id, self.snapshot.gateway.id, session_id)
            if self.session is None:
                message = "Unknown session; send initialize again."
                raise RpcFailure(versions.INVALID_REQUEST, message, status=404)

    async def _handle_notification(self, message: Message, params: dict[str, Raw]) -> None:
        if (session := self.session) is None:
            return
        if message.method is None:
            await deliver_answer(session, message)
        elif message.method == "notifications/cancelled":
            await cancellation.cancel((session.nonce, member(params, "requestId", int | str)))
        elif message.method == "notifications/roots/list_changed":
            await record_roots_change(self._request(session.protocol_version, params, {}))


def batch_too_large() -> RpcFailure:
    message = (
        f"The request ran, but its batch's answers are over {MAX_BATCH_BYTES >> 20} MiB together. "
        "Send such requests one by one."
    )
    failure = RpcFailure.of_gateway(versions.INTERNAL_ERROR, "batch_too_large", message)
    failure.data["completion"] = "dispatched"
    return failure


def access_ended(body: bytes, problem: Problem) -> HttpAnswer:
    """An error for each request on a stream whose caller has lost access."""
    parsed = requests.parse_body(body) if body else []
    messages = parsed if isinstance(parsed, list) else [parsed]
    failure = RpcFailure.of_gateway(versions.INVALID_REQUEST, "access_ended", problem.detail)
    return HttpAnswer(
        200, [failure.encoded(one.id) for one in messages if one.request_id is not None]
    )


def as_rpc_failure(error: Exception) -> RpcFailure:
    if isinstance(error, RpcFailure):
        return error
    message = "The Gateway's records cannot be read. Retry shortly."
    if not isinstance(error, RecordsUnavailable):
        logger.error("An MCP request failed", exc_info=error)
        message = "The gateway failed; its log has more."
    return RpcFailure.of_gateway(versions.INTERNAL_ERROR, "gateway_unavailable", message)
